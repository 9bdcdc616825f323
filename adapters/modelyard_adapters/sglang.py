"""SGLang, through `/generate` with token ids."""

from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from functools import partial

from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import ModelyardError, Unsupported
from modelyard_adapters.remote.client import PROBE_SECONDS
from modelyard_adapters.remote.failures import broke_off
from modelyard_adapters.tasks import JSON, Image
from modelyard_adapters.token_server.adapter import TokenServer
from modelyard_adapters.token_server.api import SCORE_SECONDS, Api, Served, parse_scores
from modelyard_adapters.token_server.rescoring import rescored
from modelyard_adapters.token_server.runs import Run, Score, Step, write_sampling
from modelyard_adapters.token_server.settings import TokenServerSettings

LONGEST_RUN = 2048
"""Each chunk repeats the whole output, so one long request would cost the square of its length."""
_ROUTE = "/generate"
_MAX_REPEAT_PENALTY = 2
_MODEL_DEFAULTS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")


class SglangSettings(TokenServerSettings):
    def replicas(self) -> Mapping[str, Adapter]:
        return {url: TokenServer(url, self, SglangApi) for url in self.url}


class SglangApi(Api):
    name = "SGLang"
    owner = "sglang"
    _sends_deltas = False
    _ignores_seeds = False

    async def identify(self, listed: JSON) -> list[object]:
        """Add the tokenizer's path, since SGLang lists a model only by its served name."""
        model = await self._remote.call("/model_info", wait=PROBE_SECONDS)
        return [*await super().identify(listed), model["tokenizer_path"]]

    async def describe(self, listed: JSON) -> Served:
        model = await self._remote.call("/model_info")
        server = await self._remote.call("/server_info")
        self._sends_deltas = bool(server.get("incremental_streaming_output"))
        # Without a prefix cache, each new run would compute the whole prompt again.
        in_one_run = self._sends_deltas or server.get("disable_radix_cache")
        self.longest_run = None if in_one_run else LONGEST_RUN
        is_deterministic = server.get("enable_deterministic_inference")
        self._ignores_seeds = bool(server.get("speculative_algorithm")) and not is_deterministic
        return Served(
            source=model["tokenizer_path"],
            # It is a few tokens under the model's context, or less if the KV cache is small.
            context_length=server["max_req_input_len"],
            generates=model["is_generation"],
            slots=server.get("max_running_requests"),
            sees=model["has_image_understanding"],
        )

    def stream(self, run: Run) -> AsyncGenerator[Step]:
        if self._ignores_seeds and run.sampling.seed is not None and run.sampling.temperature != 0:
            reason = "with speculation, SGLang needs --enable-deterministic-inference for it"
            raise Unsupported("seed", reason)
        if run.sampling.logprobs is None:
            return self._generate(run)
        return rescored(self._generate(run), partial(self._score_output, run))

    async def score(self, ids: list[int], alternatives: int) -> Iterator[Score]:
        return await self._score_after(0, ids, (), alternatives)

    async def detokenize(self, ids: list[int]) -> str:
        body = {"tokens": ids, "skip_special_tokens": False}
        return str((await self._remote.call("/detokenize", body))["text"])

    async def _generate(self, run: Run) -> AsyncGenerator[Step]:
        body = self._write_input(run.ids, run.images)
        body |= {"sampling_params": _write_sampling(run), "stream": True}
        count = 0
        async with await self._remote.stream(_ROUTE, body) as events:
            async for event in events:
                meta = event["meta_info"]
                finish = meta["finish_reason"] or {}
                if finish.get("type") == "abort":
                    raise self._read_abort(finish)
                ids = event["output_ids"] if self._sends_deltas else event["output_ids"][count:]
                step = Step(ids, (), finish.get("type"), meta["prompt_tokens"])
                step.cached_tokens = meta.get("cached_tokens") or 0
                count += len(ids)
                if count > run.max_tokens or (count == run.max_tokens and not finish):
                    step.ids, step.finish = ids[: len(ids) - (count - run.max_tokens)], "length"
                yield step
                if step.finish:
                    return

    async def _score_output(self, run: Run, before: list[int], step: Step) -> list[Score]:
        """Score a step's tokens as the end of a prompt.

        An output's own log probabilities come after the temperature, bias and mask. A prompt's
        don't, and only its scored end has to be computed.
        """
        ids, place = [*run.ids, *before, *step.ids], step.prompt_tokens + len(before) - 1
        scores = list(await self._score_after(place, ids, run.images, run.sampling.logprobs or 0))
        if [score.token for score in scores] != step.ids:
            raise Unsupported("logprobs", "beside images, SGLang split this reply in another way")
        return scores

    async def _score_after(
        self, place: int, ids: list[int], images: Sequence[Image], alternatives: int
    ) -> Iterator[Score]:
        """The scores of the tokens after the one at this place."""
        body = self._write_input(ids, images) | {
            "sampling_params": {"max_new_tokens": 0},
            "return_logprob": True,
            "logprob_start_len": place,
            "top_logprobs_num": alternatives,
        }
        return _read_scores(await self._remote.read(_ROUTE, body, wait=SCORE_SECONDS), alternatives)

    def _write_input(self, ids: list[int], images: Sequence[Image]) -> JSON:
        body: JSON = {"input_ids": ids}
        if images:
            body["image_data"] = [image.url for image in images]
        if self._lora:
            body["lora_path"] = self._lora
        return body

    def _read_abort(self, finish: JSON) -> ModelyardError:
        """The error for an aborted request. With no status, the server itself ended it."""
        if status := finish.get("status_code"):
            return self._remote.refusal(status, finish)
        return broke_off(finish.get("message"))


def _read_scores(reply: bytearray, alternatives: int) -> Iterator[Score]:
    meta = parse_scores(reply)["meta_info"]
    chosen = meta["input_token_logprobs"][1:]
    tops = meta["input_top_logprobs"][1:] if alternatives else [[]] * len(chosen)
    for (logprob, token, _), top in zip(chosen, tops, strict=True):
        yield Score(token, logprob, [(other, its) for its, other, _ in top])
        top.clear()  # To free them all at the end would hold the GIL.


def _write_sampling(run: Run) -> JSON:
    sampling = run.sampling
    if (sampling.repeat_penalty or 0) > _MAX_REPEAT_PENALTY:
        raise Unsupported("repeat_penalty", f"SGLang takes up to {_MAX_REPEAT_PENALTY}")
    # Its chat route follows the model's generation config, as vLLM does, but this one doesn't.
    config = run.files.generation_config
    fields = {name: config[name] for name in _MODEL_DEFAULTS if config.get(name)}
    fields |= write_sampling(run)
    # It refuses a limit that doesn't fit. How much room images leave is known only afterwards.
    fields["max_new_tokens"] = None if run.images else run.max_tokens
    if sampling.seed is not None:
        fields["sampling_seed"] = sampling.seed % 2**63
    if sampling.min_tokens:
        fields["min_new_tokens"] = sampling.min_tokens
    if run.grammar:
        fields["ebnf"] = run.grammar
    return fields
