"""vLLM, through `/v1/completions` with token ids."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter

from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import EngineError, InvalidRequest, Unsupported
from modelyard_adapters.remote.failures import broke_off, is_not_found
from modelyard_adapters.tasks import JSON
from modelyard_adapters.token_server.adapter import TokenServer
from modelyard_adapters.token_server.api import SCORE_SECONDS, Api, Served, parse_scores
from modelyard_adapters.token_server.rescoring import rescored
from modelyard_adapters.token_server.runs import Run, Score, Step, write_sampling
from modelyard_adapters.token_server.settings import TokenServerSettings

_ROUTE = "/v1/completions"
_MAX_TEMPERATURE = 2
_MOST_BIASES = 1024
"""Only vLLM's GPU worker checks this, and an error there ends the server."""
_MOST_STOP_TOKENS = 100
"""It takes 128. With `min_tokens`, that worker counts the model's end tokens among them."""


class VllmSettings(TokenServerSettings):
    def replicas(self) -> Mapping[str, Adapter]:
        return {url: TokenServer(url, self, VllmApi) for url in self.url}


class VllmApi(Api):
    name = "vLLM"
    owner = "vllm"

    async def describe(self, listed: JSON) -> Served:
        return Served(listed["root"], listed["max_model_len"], await self._generates())

    def stream(self, run: Run) -> AsyncGenerator[Step]:
        if not run.grammar or (alternatives := run.sampling.logprobs) is None:
            return self._generate(run)
        unscored = replace(run, sampling=replace(run.sampling, logprobs=None))
        return rescored(self._generate(unscored), partial(self._score_output, run, alternatives))

    async def score(self, ids: list[int], alternatives: int) -> Iterator[Score]:
        body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "prompt_logprobs": alternatives}
        body["model"] = self.model
        reply = await self._remote.read(_ROUTE, body, wait=SCORE_SECONDS)
        return _read_prompt_scores(reply, ids, alternatives)

    async def detokenize(self, ids: list[int]) -> str:
        return str((await self._remote.call("/detokenize", {"tokens": ids}))["prompt"])

    async def _generate(self, run: Run) -> AsyncGenerator[Step]:
        alternatives = run.sampling.logprobs
        last: Step | None = None
        async with await self._remote.stream(_ROUTE, self._write(run)) as events:
            async for event in events:
                for choice in event["choices"]:
                    step = _read_choice(choice, alternatives)
                    if step.finish:
                        last = step  # It waits for the usage, which is sent at once.
                    else:
                        yield step
                if last and (usage := event.get("usage")):
                    details = usage.get("prompt_tokens_details") or {}
                    last.cached_tokens = details.get("cached_tokens") or 0
        if last:
            yield last

    async def _score_output(
        self, run: Run, alternatives: int, before: list[int], step: Step
    ) -> list[Score]:
        """Score a step's tokens by asking for each again, as the only token that is allowed.

        An output's own log probabilities come after a grammar's mask, and scoring it as a prompt
        would bypass the prefix cache.
        """

        async def score(at: int) -> Score:
            body = {
                "model": self.model,
                "prompt": [*run.ids, *before, *step.ids[:at]],
                "allowed_token_ids": [step.ids[at]],
                "max_tokens": 1,
                "temperature": 0,
                "logprobs": alternatives,
                "return_tokens_as_token_ids": True,
            }
            (choice,) = (await self._remote.call(_ROUTE, body, wait=SCORE_SECONDS))["choices"]
            return _read_score(step.ids[at], choice["logprobs"]["top_logprobs"][0], alternatives)

        return await asyncio.gather(*map(score, range(len(step.ids))))

    def _write(self, run: Run) -> JSON:
        _refuse_unsupported(run)
        sampling = run.sampling
        body = write_sampling(run) | {
            "model": self.model,
            "prompt": run.ids,
            "max_tokens": run.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
        }
        if sampling.stop_token_ids:  # The gateway itself ends the reply at any of the others.
            body["stop_token_ids"] = sampling.stop_token_ids[:_MOST_STOP_TOKENS]
        if sampling.seed is not None:
            body["seed"] = sampling.seed % 2**63  # -1 would mean none.
        if sampling.min_tokens:
            body["min_tokens"] = sampling.min_tokens
        if sampling.logprobs is not None:
            body |= {"logprobs": sampling.logprobs, "return_tokens_as_token_ids": True}
        if run.grammar:
            body["structured_outputs"] = {"grammar": run.grammar}
        return body

    async def _generates(self) -> bool:
        """Whether the model writes text. A server has only the routes that its model can serve."""
        try:
            await self._remote.call(_ROUTE, {})
        except InvalidRequest as error:
            return not isinstance(error, Unsupported)
        except EngineError as error:
            if not is_not_found(error):
                raise
        return False


def _refuse_unsupported(run: Run) -> None:
    sampling = run.sampling
    if run.images:
        raise Unsupported(
            "image_url",
            "vLLM's completions route takes no images; serve this model with the openai "
            "adapter to send them, or set its kind to text to have them left out",
        )
    if (sampling.temperature or 0) > _MAX_TEMPERATURE:
        raise Unsupported("temperature", f"vLLM takes up to {_MAX_TEMPERATURE}")
    if len(sampling.logit_bias or ()) > _MOST_BIASES:
        raise Unsupported("logit_bias", f"vLLM takes up to {_MOST_BIASES} tokens")
    if sampling.min_tokens and len(sampling.stop_token_ids or ()) > _MOST_STOP_TOKENS:
        raise Unsupported("min_tokens", f"vLLM holds back up to {_MOST_STOP_TOKENS} stop tokens")


def _read_choice(choice: JSON, alternatives: int | None) -> Step:
    ids, finish = choice["token_ids"], choice.get("finish_reason")
    if finish not in (None, "stop", "length"):
        raise broke_off(f"the finish reason was {finish}")
    if alternatives is None or not ids:
        return Step(ids, finish=finish)
    tops = zip(ids, choice["logprobs"]["top_logprobs"], strict=True)
    return Step(ids, [_read_score(token, known, alternatives) for token, known in tops], finish)


def _read_prompt_scores(reply: bytearray, ids: list[int], alternatives: int) -> Iterator[Score]:
    (choice,) = parse_scores(reply)["choices"]
    for token, known in zip(ids[1:], choice["prompt_logprobs"][1:], strict=True):
        logprobs = {name: entry["logprob"] for name, entry in known.items()}
        known.clear()  # To free them all at the end would hold the GIL.
        yield _read_score(token, logprobs, alternatives)


def _read_score(token: int, known: dict[str, float], alternatives: int) -> Score:
    """A token's score. vLLM includes it among the `known` ones, however unlikely it was."""
    logprobs = {int(name.removeprefix("token_id:")): value for name, value in known.items()}
    likeliest = sorted(logprobs.items(), key=itemgetter(1), reverse=True)
    return Score(token, logprobs[token], likeliest[:alternatives])
