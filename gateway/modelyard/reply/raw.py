"""A reply's raw text. The model writes it in phases, between which its end may be edited."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from modelyard.output.parser import Parser, Unparsed
from modelyard.output.spans import Span
from modelyard.reply.content import Content
from modelyard.reply.stops import LateStopMatcher, StopMatcher
from modelyard.request.events import Emit
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import End, Job, Piece, Start
from modelyard_adapters.errors import ContextExceeded
from modelyard_adapters.events import Finish
from modelyard_adapters.tasks import JSON

Reader = Parser | Unparsed
Constraint = JSON | str
"""A JSON schema or a regular expression, in the form that engines take."""

MAX_CLOSINGS = 3
"""How often a model that reopens its thinking, with the budget spent, is let go on freely."""
PROMPT_END = 200
"""How much of a prompt's end is searched for the markers that it leaves open."""


class RawReply:
    """Runs each phase on the engine, after the text that was kept from earlier ones."""

    def __init__(
        self,
        generation: Generation,
        job: Job,
        emit: Emit,
        stops: tuple[str, ...],
        ends: tuple[str, ...],
        closer: str,
    ) -> None:
        """`stops` are the client's, and apply to content. `ends` end the turn wherever they are.

        `closer` ends the model's reasoning, and is written for it when its budget is spent.
        """
        self.text = ""
        """What the next phase goes on from. A phase's own text joins it through `keep`."""
        self.emit = emit
        self.start: Start | None = None
        self.over_budget = False
        """Whether the latest phase ended because we closed the model's reasoning."""
        self._end = End("stop")
        self._generation = generation
        self._budget = job.sampling.thinking_token_budget
        if self._budget is not None:
            job = replace(job, sampling=replace(job.sampling, thinking_token_budget=None))
        self._job = job
        self._ends = ends
        self._closer = closer
        self._written: list[str] = []
        self.content = Content(self._matcher(stops))

    @property
    def cut(self) -> bool:
        """Whether the latest phase has run into a limit."""
        return self._end.reason == "length"

    @property
    def ended(self) -> bool:
        """Whether no other phase may follow."""
        return self.cut or self.content.stops.found is not None

    @property
    def max_tokens(self) -> int | None:
        return self._job.sampling.max_tokens

    @property
    def written(self) -> str:
        """The text of the latest phase."""
        return "".join(self._written)

    def keep(self, end: int | None = None) -> None:
        """Keep the latest phase's text, or only as far as a span's end."""
        text = self.text + self.written
        self.text = text if end is None else text[: len(self.text) + end]

    def check(self, constraint: Constraint) -> None:
        """Raise if the engine has no such kind of constraint, before any phase has run."""
        if isinstance(constraint, str):
            self._generation.check(self._job_under(constraint))

    async def run(
        self, reader: Reader, constraint: Constraint | None = None
    ) -> AsyncGenerator[Span, None]:
        """Run one phase, under a constraint if one is given. The caller may leave at any span."""
        usage, content = self._generation.usage, self.content
        job = self._job if constraint is None else self._job_under(constraint)
        ends = self._matcher(self._ends) if self._ends and constraint is None else None
        scored = job.sampling.logprobs is not None
        written = self._written = []
        self._end, self.over_budget = End("stop"), False
        content.restart()
        if self.start and usage.completion_tokens == self.max_tokens:
            self._end = End("length")
            return
        if self._must_close(reader, 0):
            for span in self._close_reasoning(reader):
                yield span
            return
        must_close, parsed = False, 0
        try:
            async with aclosing(self._generation.stream(job, self.text)) as outputs:
                async for output in outputs:
                    if isinstance(output, Piece):
                        if scored:
                            content.note(output)
                        text = output.text
                        written.append(text)
                        was_in_reasoning = reader.in_reasoning
                        spans = reader.feed(ends.feed(text) if ends else text)
                        if was_in_reasoning or reader.in_reasoning:
                            usage.reasoning_tokens += output.tokens
                            parsed = spans[-1].end if spans else parsed
                            must_close = self._must_close(reader, parsed)
                        for span in spans:
                            yield span
                        if must_close or (ends and ends.found):
                            break
                    elif isinstance(output, Start):
                        self.start = output
                    else:
                        self._end = output
        except ContextExceeded:
            if self.start is None:
                raise
            self._end = End("length", truncated=True)  # the reply has filled the context
        held = reader.feed(ends.feed("", final=True)) if ends else []
        last = self._close_reasoning(reader) if must_close else reader.close(self.cut)
        for span in held + last:
            yield span

    async def finish(self, called: bool = False) -> Finish:
        """Emit the text that was held back, and return the reply's last event."""
        if last := self.content.flush():
            await self.emit(last)
        usage, stop = self._generation.usage, self.content.stops.found
        if stop is not None or not self.cut:
            return Finish("tool_calls" if called else "stop", usage, stop)
        if trailing_logprobs := self.content.trailing_logprobs():
            await self.emit(trailing_logprobs)
        return Finish("length", usage, truncated=self._end.truncated)

    def _job_under(self, constraint: Constraint) -> Job:
        """A stop token could only cut a constrained text short, and JSON ends where it is whole."""
        sampling = replace(self._job.sampling, stop_token_ids=None)
        if isinstance(constraint, str):
            return replace(self._job, sampling=sampling, pattern=constraint)
        return replace(self._job, sampling=replace(sampling, min_tokens=None), schema=constraint)

    def _matcher(self, strings: tuple[str, ...]) -> StopMatcher:
        if min_tokens := self._job.sampling.min_tokens:
            return LateStopMatcher(strings, min_tokens, self._generation.usage)
        return StopMatcher(strings)

    def _must_close(self, reader: Reader, parsed: int) -> bool:
        """Whether the model thinks on past its budget. The reader holds all after `parsed`."""
        if self._budget is None or self._generation.usage.reasoning_tokens < self._budget:
            return False
        # A closing marker that is held, in case it is only quoted, may have begun the answer.
        return reader.in_reasoning and self._closer.strip() not in self.written[parsed:]

    def _close_reasoning(self, reader: Reader) -> list[Span]:
        """End the phase with the closing marker, as if the model had written it."""
        self.over_budget = True
        rest = _rest_of(self._closer, self.written)
        self._written.append(rest)
        self.content.note(Piece(rest, 0))
        return reader.feed(rest) + reader.close()


def _rest_of(marker: str, text: str) -> str:
    """What is left to write of a marker, which the text may have begun."""
    for whole in (marker, marker.lstrip()):
        for size in range(len(whole), 0, -1):
            if text.endswith(whole[:size]):
                return whole[size:]
    return marker
