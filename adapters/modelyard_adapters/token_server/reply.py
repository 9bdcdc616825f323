"""One job's outputs. It takes one run on the server, or several that each go on from the last."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from modelyard_adapters.contract import End, Job, Output, Piece, Start
from modelyard_adapters.errors import ContextExceeded
from modelyard_adapters.events import Logprob
from modelyard_adapters.gbnf.grammars import is_constrained
from modelyard_adapters.remote.failures import broke_off
from modelyard_adapters.remote.sampling import discouraged
from modelyard_adapters.token_server.api import Api
from modelyard_adapters.token_server.detokenizer import Detokenizer, read_score
from modelyard_adapters.token_server.runs import Run, Score
from modelyard_adapters.token_server.shared import SharedState

if TYPE_CHECKING:
    from modelyard_adapters.token_server.files import ModelFiles


class Reply:
    """Writes one job's outputs.

    A further run follows when one reaches the server's `longest_run`, or when a constrained job has
    written its `min_tokens` and may now end.
    """

    def __init__(
        self,
        job: Job,
        prompt: list[int],
        room: int,
        api: Api,
        files: ModelFiles,
        shared: SharedState,
    ) -> None:
        """`room` is how many tokens the context has left after the prompt."""
        self._job = job
        self._prompt = prompt
        self._api = api
        self._files = files
        self._shared = shared
        self._tokenizer = tokenizer = files.tokenizer
        asked = job.sampling.max_tokens
        self._most = room if asked is None else min(asked, room)
        self._least = job.sampling.min_tokens or 0
        self._stop_tokens = frozenset(job.sampling.stop_token_ids or ())
        markers = {tokenizer.controls.get(marker) for marker in job.markers}
        self._hidden_ends = (files.end_tokens - markers) | self._stop_tokens
        # A control token satisfies a grammar by its spelling, so there the text must show it.
        controls = frozenset() if is_constrained(job) else tokenizer.control_ids - markers
        self._hidden = self._hidden_ends | controls
        self._prompt_logprobs: tuple[Logprob, ...] = ()
        self._start: Start | None = None
        self._ids: list[int] = []
        self._texts: list[str] = []

    async def outputs(self) -> AsyncGenerator[Output]:
        if self._job.score_prompt:
            scores = await self._api.score(self._prompt, self._job.sampling.logprobs or 0)
            self._prompt_logprobs = await self._shared.threads.run(self._read_scores, scores)
        if not self._most:
            yield Start(len(self._prompt), 0, self._prompt_logprobs)
            yield self._at_limit()
            return
        output: Output | None = None
        try:
            while not isinstance(output, End):
                async with aclosing(self._run()) as outputs:
                    async for output in outputs:
                        yield output
        except ContextExceeded:
            if not self._start:
                raise
            yield self._at_limit()  # Images took more of the context than their ids told.

    async def _run(self) -> AsyncGenerator[Output]:
        """The outputs of the next run. They have no `End` if another has to follow."""
        before = len(self._ids)
        # The servers' own `min_tokens` would leave a finished grammar no token at all.
        holds_back = is_constrained(self._job) and before < self._least
        run = await self._plan(holds_back)
        detokenizer, made = Detokenizer(self._tokenizer, self._hidden), 0
        async with aclosing(self._api.stream(run)) as steps:
            async for step in steps:
                if not self._start and (step.ids or step.finish):
                    prompt_tokens = step.prompt_tokens or len(self._prompt)
                    self._start = Start(prompt_tokens, step.cached_tokens, self._prompt_logprobs)
                    yield self._start
                finish, given = step.finish, len(self._ids)
                for token, score in zip_longest(step.ids, step.scores):
                    made += 1
                    if piece := detokenizer.add(
                        token, None if token in self._hidden_ends else score
                    ):
                        yield self._note(piece)
                    if token in self._stop_tokens:  # A server may go on past one.
                        finish = "stop"
                        break
                if not finish:
                    if len(self._ids) == given:
                        yield Piece("", 0)
                    elif holds_back and len(self._ids) >= self._least:
                        return
                    continue
                is_only_paused = finish == "length" and made == run.max_tokens < self._most - before
                if is_only_paused and len(self._ids) > before:
                    return  # The next run makes the tokens of a broken character again.
                if piece := detokenizer.flush():
                    yield self._note(piece)
                end = End("stop") if finish == "stop" else self._at_limit()
                yield end if before else replace(end, cached_tokens=step.cached_tokens)
                return
        raise broke_off()

    async def _plan(self, holds_back: bool) -> Run:
        job, made = self._job, len(self._ids)
        if holds_back:
            job = discouraged(job, self._files.end_tokens | self._stop_tokens)
        most = min(self._most - made, self._api.longest_run or self._most)
        least = min(self._least - made, most)
        sampling = replace(job.sampling, min_tokens=least if least > 0 else None)
        grammar = ""
        if is_constrained(job):
            sampling = replace(sampling, min_tokens=None, ignore_eos=None)
            begun = job.begun + "".join(self._texts)
            grammar = await self._shared.grammars.write(replace(job, begun=begun))
        return Run(
            self._prompt + self._ids, job.prompt.images, sampling, most, grammar, self._files
        )

    def _note(self, piece: Piece) -> Piece:
        self._ids += piece.ids
        self._texts.append(piece.text)
        return piece

    def _at_limit(self) -> End:
        return End("length", truncated=len(self._ids) != self._job.sampling.max_tokens)

    def _read_scores(self, scores: Iterator[Score]) -> tuple[Logprob, ...]:
        first = Logprob(self._tokenizer.token_bytes[self._prompt[0]], None)
        return first, *(read_score(score, self._tokenizer) for score in scores)
