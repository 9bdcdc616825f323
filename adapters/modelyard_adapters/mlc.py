"""Local models on MLC LLM. Experimental: written from its source, never run on it."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from modelyard_adapters.contract import (
    End,
    Job,
    ModelCard,
    ModelInfo,
    Output,
    Piece,
    Prompt,
    PromptAdapter,
    Start,
)
from modelyard_adapters.errors import (
    ContextExceeded,
    EngineDown,
    EngineError,
    InvalidRequest,
    ModelyardError,
    Unsupported,
)
from modelyard_adapters.isolation.settings import DeviceSettings
from modelyard_adapters.local.adapter import until_end
from modelyard_adapters.local.card import expected_info
from modelyard_adapters.local.failures import as_load_failure, unloadable, unloaded
from modelyard_adapters.local.hub import download, downloaded_since, read_json
from modelyard_adapters.settings import Source
from modelyard_adapters.tasks import JSON

PROBE_SECONDS = 30


class MlcSettings(DeviceSettings):
    replica_name = "mlc"

    model: Source
    """Weights in MLC's format: a folder, or a hub id with or without `HF://`."""
    model_lib: Source | None = None
    """The compiled model. Without it, MLC compiles one at the first load."""
    mode: Literal["local", "interactive", "server"] = "local"
    engine_config: dict[str, Any] = Field(default_factory=dict)

    def adapter_on(self, device: str) -> PromptAdapter:
        return MlcAdapter(self, device)

    def download_files(self) -> list[Path]:
        return [_fetch(self.model)]

    def downloaded_since(self, moment: float) -> int | None:
        return downloaded_since(moment, self.model.removeprefix("HF://"))


class MlcAdapter(PromptAdapter):
    """One replica on MLC's own engine, which schedules and batches for itself."""

    def __init__(self, settings: MlcSettings, device: str) -> None:
        self._settings = settings
        self._device = device
        self._loaded: _Model | None = None
        self._readers: set[asyncio.Task[None]] = set()

    async def load(self) -> ModelInfo:
        await self.close()
        with as_load_failure():
            self._loaded = await asyncio.to_thread(_Model, self._settings, self._device)
        return self._loaded.info

    async def close(self) -> None:
        model, self._loaded = self._loaded, None
        # A terminated engine leaves its streams open for ever.
        for reader in self._readers:
            reader.cancel()
        if model:
            await asyncio.gather(*self._readers, return_exceptions=True)
            await asyncio.to_thread(model.engine.terminate)

    async def probe(self) -> Mapping[str, float]:
        engine = self._model.engine
        try:
            # The query waits in the engine's own loop, so it shows whether that has died.
            async with asyncio.timeout(PROBE_SECONDS):
                metrics = (await engine.metrics()).metrics
        except Exception as error:
            raise EngineDown("The model does not answer.", detail=repr(error)) from None
        return {name: value for name, value in metrics.items() if isinstance(value, int | float)}

    async def weigh(self) -> int:
        def size() -> int:
            return sum(shard.stat().st_size for shard in _fetch(self._settings.model).glob("*.bin"))

        return await asyncio.to_thread(size)

    async def read_card(self) -> ModelCard:
        return await asyncio.to_thread(_read_card, self._settings)

    @asynccontextmanager
    async def generate(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        _refuse_what_mlc_lacks(job)
        ids = await self.tokenize(job.prompt)
        model = self._model
        outputs: asyncio.Queue[Output | ModelyardError] = asyncio.Queue()
        reader = asyncio.create_task(_relay(model.stream(job, ids), outputs))
        self._readers.add(reader)
        reader.add_done_callback(lambda _: outputs.put_nowait(unloaded()))
        try:
            yield until_end(outputs)
        finally:
            # MLC aborts a request when its reader is cancelled. Its `abort` would hang the reader.
            reader.cancel()
            self._readers.discard(reader)

    async def tokenize(self, prompt: Prompt) -> list[int]:
        if prompt.images:
            raise Unsupported("image_url", "MLC's completions take only text")
        return await asyncio.to_thread(self._model.tokenizer.encode, prompt.segments)

    async def detokenize(self, ids: Sequence[int]) -> str:
        return await asyncio.to_thread(self._model.tokenizer.decode, ids)

    async def find_controls(self, text: str) -> Collection[str]:
        return self._model.tokenizer.find_controls(text)

    @property
    def _model(self) -> _Model:
        if not self._loaded:
            raise unloaded()
        return self._loaded


class _Model:
    """A running engine. Making one blocks."""

    def __init__(self, settings: MlcSettings, device: str) -> None:
        try:
            from mlc_llm.serve import AsyncMLCEngine, EngineConfig
        except ImportError as error:
            raise unloadable(f"{error}; install MLC LLM as https://llm.mlc.ai/docs says") from None
        from modelyard_adapters.local.tokenizer import Tokenizer, load_tokenizer, read_templates

        folder = _fetch(settings.model)
        config = json.loads((folder / "mlc-chat-config.json").read_bytes())
        original = load_tokenizer(folder)
        self.tokenizer = Tokenizer(original, config["vocab_size"])
        self.engine = AsyncMLCEngine(
            str(folder),
            device,
            model_lib=settings.model_lib,
            mode=settings.mode,
            engine_config=EngineConfig(**{"verbose": False, **settings.engine_config}),
        )
        self._context_length: int = self.engine.max_input_sequence_length
        self._end_tokens = self._stop_only_at_tokens(original.eos_token)
        self.info = ModelInfo(
            slots=self.engine.engine_config.max_num_sequence,
            context_length=self._context_length,
            templates=read_templates(original),
            special_tokens=self.tokenizer.special_tokens,
        )

    def _stop_only_at_tokens(self, eos: str | None) -> set[str]:
        """Leave MLC's template only its end tokens, and return how those are spelled.

        MLC would add the template's stop strings to every request, but the gateway matches those.
        """
        template, controls = self.engine.conv_template, self.tokenizer.controls
        named = {controls[text] for text in (eos, *template.stop_str) if text in controls}
        template.stop_token_ids = sorted(named.union(template.stop_token_ids))
        template.stop_str = []
        return {text for text, token in controls.items() if token in template.stop_token_ids}

    async def stream(self, job: Job, ids: list[int]) -> AsyncIterator[Output]:
        max_tokens, room = job.sampling.max_tokens, self._room_after(ids)
        self.tokenizer.check(job.sampling.logit_bias or (), "logit_bias")
        if max_tokens == 0:
            yield Start(len(ids))
            yield End("length")
            return
        end_markers = self._end_tokens.intersection(job.markers)
        chunks = await self.engine.completions.create(
            prompt=ids,
            max_tokens=min(max_tokens or room, room),
            # The text never holds the end token, but its log probability names it.
            logprobs=0 if end_markers else None,
            **_arguments(job),
        )
        started, counted, reason = False, 0, None
        async for chunk in chunks:
            if not started:
                started = True
                yield Start(len(ids))
            for choice in chunk.choices:
                text, reason = self._visible(choice.text, job), choice.finish_reason
                if reason == "stop" and choice.logprobs:
                    text += "".join(end_markers.intersection(choice.logprobs.tokens[-1:]))
                # A chunk doesn't say how many tokens it holds, so the usage settles the rest.
                tokens = 1 if text else 0
                counted += tokens
                yield Piece(text, tokens)
            if chunk.usage and reason in ("stop", "length"):
                yield Piece("", max(chunk.usage.completion_tokens - counted, 0))
                limited_by_context = max_tokens is None or max_tokens > room
                yield End(reason, truncated=reason == "length" and limited_by_context)
                return
        raise EngineDown("The model broke off.", detail=f"finish_reason: {reason}")

    def _room_after(self, ids: list[int]) -> int:
        if not ids:
            raise InvalidRequest("The prompt is empty.", param="prompt")
        if len(ids) >= self._context_length:
            raise ContextExceeded(len(ids), self._context_length - 1)
        return self._context_length - len(ids)

    def _visible(self, text: str, job: Job) -> str:
        """The text without the control tokens that MLC spells out, unless a schema wrote them."""
        if job.schema is None:
            for control in self.tokenizer.find_controls(text).difference(job.markers):
                text = text.replace(control, "")
        return text


def _read_card(settings: MlcSettings) -> ModelCard:
    folder = _fetch(settings.model, ["*config.json", "special_tokens_map.json", "*.jinja"])
    config = read_json(folder / "mlc-chat-config.json")
    context = settings.engine_config.get("max_single_sequence_length")
    context = context or max(config.get("context_window_size", 0), 0)  # -1 if it has a window
    return ModelCard(
        expected_info(folder, "text", context or None),
        format="mlc",
        architecture=config.get("model_type", ""),
        quantization=config.get("quantization", ""),
    )


def _fetch(source: str, only: list[str] | None = None) -> Path:
    return Path(source) if Path(source).is_dir() else download(source.removeprefix("HF://"), only)


def _refuse_what_mlc_lacks(job: Job) -> None:
    sampling = job.sampling
    sampling.refuse("top_k", "min_p", "mirostat", reason="MLC doesn't have it")
    if sampling.repeat_penalty not in (None, 1):
        raise Unsupported("repeat_penalty", "MLC's requests don't take it")
    for name in ("presence_penalty", "frequency_penalty"):
        if abs(getattr(sampling, name) or 0) > 2:
            raise Unsupported(name, "MLC takes -2 to 2")
    if job.score_prompt:
        raise Unsupported("echo", "MLC doesn't score a prompt")
    if sampling.logprobs is not None:
        raise Unsupported("logprobs", "MLC's come after the temperature, bias and mask")
    if job.suffix is not None:
        raise Unsupported("suffix", "MLC doesn't fill in the middle")
    if job.begun:
        raise Unsupported("response_format", "MLC can't take up a schema in its middle")


def _arguments(job: Job) -> JSON:
    sampling = job.sampling
    schema = {"type": "json_object", "schema": json.dumps(job.schema, ensure_ascii=False)}
    return {
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "logit_bias": dict(sampling.logit_bias or {}),
        "seed": None if sampling.seed is None else sampling.seed % 2**31,
        "response_format": None if job.schema is None else schema,
        "extra_body": {"debug_config": {"ignore_eos": bool(sampling.ignore_eos)}},
    }


async def _relay(
    stream: AsyncIterator[Output], outputs: asyncio.Queue[Output | ModelyardError]
) -> None:
    try:
        async for output in stream:
            outputs.put_nowait(output)
    except ModelyardError as error:
        outputs.put_nowait(error)
    except Exception as error:
        outputs.put_nowait(EngineError("The model failed on this request.", detail=repr(error)))
