"""The adapter for one running llama-server."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import cast

from modelyard_adapters.calls import Call, Embeddings, Kind, R, Rerank, Scores
from modelyard_adapters.contract import Job, ModelCard, ModelInfo, Output, Prompt, PromptAdapter
from modelyard_adapters.errors import (
    EngineDown,
    EngineError,
    InvalidRequest,
    ModelyardError,
    Unsupported,
)
from modelyard_adapters.llama_cpp.completion import read_outputs, write_request
from modelyard_adapters.llama_cpp.constraints import Constraints
from modelyard_adapters.llama_cpp.continuation import with_min_tokens
from modelyard_adapters.llama_cpp.sharing import SharedContext
from modelyard_adapters.llama_cpp.slots import Slots
from modelyard_adapters.llama_cpp.vocabulary import IMAGE_MARKER, Mixed, Vocabulary
from modelyard_adapters.remote.client import PROBE_SECONDS, Events, Remote
from modelyard_adapters.remote.failures import PARSE_ERRORS, expecting, probing, restarted
from modelyard_adapters.remote.retrieval import RemoteReranker, fetch_embeddings
from modelyard_adapters.remote.sampling import discouraged
from modelyard_adapters.spellings import find_fill_tokens
from modelyard_adapters.tasks import JSON

START_SECONDS = 900
"""How long a server may take to load its model."""
_TEMPLATES = {"default": "chat_template", "tool_use": "chat_template_tool_use"}
_FILL_IN_TOKENS = 3
_RERANKED_CHARACTERS = 2**20
"""More than any reranker reads of one text, and few enough to search without a stall."""
_METRIC = re.compile(r"^llamacpp:(\w+) ([\d.]+(?:e[-+]\d+)?)$", re.M)


class LlamaCpp(PromptAdapter):
    """The adapter for a llama-server that is already running.

    A job passes through `SharedContext.run`, then `_run`, which adds `min_tokens`, and then
    `_request`, which sends it. Each of the first two may split it into several requests.
    """

    _vocabulary: Vocabulary
    _constraints: Constraints
    _slots: Slots
    _sharing: SharedContext
    _reranker: RemoteReranker
    _props: JSON
    _meta: JSON

    def __init__(self, remote: Remote, slots: int | None = None) -> None:
        self._remote = remote
        self._slot_count = slots

    async def load(self) -> ModelInfo:
        with expecting("a llama-server", "a llama-server's root, without /v1"):
            self._props = props = await self._remote.call("/props", wait=PROBE_SECONDS)
            if props.get("role") == "router":
                detail = "it is in router mode; name one of its models in model, beside url"
                raise EngineDown("The engine serves several models.", detail=detail)
            templates = {name: props[key] for name, key in _TEMPLATES.items() if props.get(key)}
            tokens = {name: props.get(name, "") for name in ("bos_token", "eos_token")}
            kind = await self._find_kind()
            source = "\n".join([*templates.values(), *tokens.values()])
            self._meta = await self._read_meta()
            self._vocabulary = await Vocabulary.learn(
                self._remote, props, source, self._meta.get("n_vocab"), vision=kind == "vision"
            )
            self._slots = Slots(self._remote)
            self._reranker = RemoteReranker(self._remote, "/v1/rerank")
            self._constraints = Constraints(self._remote, self._vocabulary)
            context_length = props["default_generation_settings"]["n_ctx"]
            self._sharing = SharedContext(context_length, self._run, self.tokenize)
            return ModelInfo(
                slots=self._slot_count or props["total_slots"],
                context_length=context_length or None,
                kind=kind,
                templates=templates,
                special_tokens=tokens,
                image_marker=IMAGE_MARKER if kind == "vision" else None,
                optional_fields=frozenset(
                    {"pattern", "min_tokens", "stop_token_ids", "checkpoints"}
                ),
                caches_by_slot=True,
            )

    async def close(self) -> None:
        await self._remote.close()

    async def read_card(self) -> ModelCard:
        return ModelCard(
            format="gguf",
            size=self._meta.get("size"),
            parameters=self._meta.get("n_params"),
            embedding_length=self._meta.get("n_embd"),
            fills_in=find_fill_tokens(self._vocabulary.controls.__contains__) is not None,
        )

    async def probe(self) -> Mapping[str, float]:
        statistics = await self._read_statistics(await self._current_props())
        return statistics | self._sharing.statistics()

    async def _read_statistics(self, props: JSON) -> dict[str, float]:
        # These wait for the server's current step, so their silence is no sign of ill health.
        with suppress(ModelyardError, *PARSE_ERRORS):
            if props.get("is_sleeping"):
                return {}
            if props.get("endpoint_metrics"):
                page = (await self._remote.read("/metrics", wait=1)).decode()
                return {name: float(value) for name, value in _METRIC.findall(page)}
            if props.get("endpoint_slots"):
                return {"requests_processing": await self._slots.busy(wait=1)}
        return {}

    @asynccontextmanager
    async def generate(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        if job.score_prompt:
            raise Unsupported("echo", "llama.cpp gives no log probabilities for a prompt")
        self._vocabulary.check(job.sampling.logit_bias or (), "logit_bias")
        if stop_tokens := job.sampling.stop_token_ids:
            job = await self._allow_stop_tokens(job, stop_tokens)
        async with aclosing(self._sharing.run(job)) as outputs:
            yield outputs

    @asynccontextmanager
    async def _run(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        if not (least := job.sampling.min_tokens):
            async with self._request(job) as outputs:
                yield outputs
            return
        if not (end_tokens := await self._constraints.end_tokens()):
            raise Unsupported("min_tokens", "this llama-server doesn't name its end tokens")
        async with aclosing(with_min_tokens(least, job, end_tokens, self._request)) as outputs:
            yield outputs

    async def _allow_stop_tokens(self, job: Job, stop_tokens: Collection[int]) -> Job:
        """Check the stop tokens, and keep `ignore_eos` from banning an end token among them."""
        await self._vocabulary.check_stop_tokens(stop_tokens)
        if not job.sampling.ignore_eos:
            return job
        end_tokens = await self._constraints.end_tokens()
        if end_tokens.isdisjoint(stop_tokens):
            return job
        job = discouraged(job, end_tokens.difference(stop_tokens))
        return replace(job, sampling=replace(job.sampling, ignore_eos=False))

    @asynccontextmanager
    async def _request(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        body = write_request(job)
        body["prompt"] = await self._encode(job)
        await self._slots.wait_for(job.prompt)
        body = await self._constraints.apply(job, body)
        with self._slots.hold(job.prompt) as ended:
            if job.suffix is None:
                events, min_prompt_tokens = await self._remote.stream("/completion", body), 0
            else:
                events, min_prompt_tokens = await self._infill(job.prompt, job.suffix, body)
            outputs = read_outputs(events, job.sampling, min_prompt_tokens, ended.set)
            async with events, aclosing(outputs):
                yield outputs

    async def tokenize(self, prompt: Prompt) -> list[int]:
        encoded = await self._vocabulary.encode(prompt.segments)
        return await self._vocabulary.tokenize(encoded, add_special=True)

    async def detokenize(self, ids: Sequence[int]) -> str:
        return await self._vocabulary.detokenize(ids)

    async def find_controls(self, text: str) -> Collection[str]:
        return self._vocabulary.spellings.find(text)

    async def perform(self, call: Call[R]) -> R:
        if isinstance(call, Rerank):
            return cast(R, await self._rerank(call))
        return await super().perform(call)

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        for item in inputs:
            if not isinstance(item, str):
                self._vocabulary.check(item, "input")
        return await fetch_embeddings(self._remote, "/v1/embeddings", inputs)

    async def _rerank(self, call: Rerank) -> Scores:
        # The server puts the texts into a language model's prompt, and then finds control tokens.
        texts = (text[:_RERANKED_CHARACTERS] for text in (call.query, *call.documents))
        harmless = map(self._vocabulary.break_controls, texts)
        query, *documents = await asyncio.to_thread(list, harmless)
        if most := call.max_tokens_per_doc:
            documents = [await self._vocabulary.cut(document, most) for document in documents]
        return await self._reranker.rerank(query, documents, {})

    async def _infill(self, prompt: Prompt, suffix: str, body: JSON) -> tuple[Events, int]:
        """The events, and how many tokens the whole prompt has at least."""
        before = await self._vocabulary.tokenize(await self._vocabulary.encode(prompt.segments))
        after = await self._vocabulary.tokenize(suffix)
        parts = {"prompt": "", "input_prefix": before, "input_suffix": after}
        try:
            events = await self._remote.stream("/infill", body | parts)
        except Unsupported:
            raise Unsupported("suffix", "this model has no fill-in tokens") from None
        return events, len(before) + len(after) + _FILL_IN_TOKENS

    async def _encode(self, job: Job) -> str | Mixed | JSON:
        prompt = job.prompt
        if prompt.images:
            if not _has_vision(self._props):
                raise Unsupported("image_url", "this model takes no images")
            # The marker changes whenever the server starts, which may be since the last probe.
            marker = (await self._current_props()).get("media_marker", IMAGE_MARKER)
            return self._vocabulary.encode_with_images(prompt, marker)
        encoded = await self._vocabulary.encode(prompt.segments)
        if not encoded and self._vocabulary.bos is None and job.suffix is None:
            raise InvalidRequest("The prompt is empty.", param="prompt")
        return encoded

    async def _current_props(self) -> JSON:
        """The server's `/props`, which must describe the model that was loaded.

        Unlike `/health`, this route checks the key, and shows if another model took the address.
        """
        with probing():
            props: JSON = await self._remote.call("/props", wait=PROBE_SECONDS)
            changed = _identity(props) != _identity(self._props)
        if changed:
            raise restarted()
        return props

    async def _read_meta(self) -> JSON:
        """The model's sizes. They are unknown behind a proxy that keeps `/v1/models` for itself."""
        try:
            return dict((await self._remote.call("/v1/models"))["data"][0]["meta"])
        except EngineError as error:
            if error.retryable:
                raise
        except PARSE_ERRORS:
            pass
        return {}

    async def _find_kind(self) -> Kind:
        if _has_vision(self._props):
            return "vision"
        if not await self._asks_for("/v1/embeddings", "input"):
            return "text"
        return "rerank" if await self._asks_for("/v1/rerank", "query") else "embedding"

    async def _asks_for(self, path: str, field: str) -> bool:
        """Whether the server has a route. If so, it names the field that an empty body lacks."""
        try:
            await self._remote.call(path, {})
        except ModelyardError as error:
            if error.retryable:
                raise
            return f'"{field}"' in error.message
        return False


def _has_vision(props: JSON) -> bool:
    return bool(props.get("modalities", {}).get("vision"))


def _identity(props: JSON) -> object:
    context = props["default_generation_settings"]["n_ctx"]
    return context, [props.get(key) for key in ("model_path", "total_slots", "chat_template")]
