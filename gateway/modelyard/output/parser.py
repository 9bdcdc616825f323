"""Split a model's raw text into reasoning, text and tool calls."""

from collections.abc import Mapping
from functools import partial

from modelyard.output.calls import CallReader
from modelyard.output.format import Format
from modelyard.output.markers import Markers, markers
from modelyard.output.scanner import Scanner, Steps
from modelyard.output.spans import Kind, Span
from modelyard_adapters.tasks import Tool


class Parser:
    """Any split of the same text gives the same spans, once neighbours of a kind are joined."""

    def __init__(self, format: Format, tools: Mapping[str, Tool], begun: str = "") -> None:
        """`begun` is markup that the prompt wrote. Offsets count from its end."""
        self.thinking = False
        self._format = format
        self._scanner = Scanner(offset=-len(begun))
        self._calls = CallReader(format.calls, tools, self._scanner, self._emit) if tools else None
        self._triggers = format.calls.triggers if tools else ()
        self._never_closed = False
        self._prose: Kind | None = None
        """What is being passed on, as far as a marker."""
        self._spans: list[Span] = []
        self._steps = self._read()
        if begun:
            self._spans = self.feed(begun)

    def feed(self, text: str) -> list[Span]:
        if self._prose and text and (end := self._scanner.bypass(text)):
            return [Span(self._prose, text, end)]  # most tokens, which can't begin a marker
        self._scanner.feed(text)
        next(self._steps, None)
        spans, self._spans = self._spans, []
        return spans

    def close(self, cut: bool = False) -> list[Span]:
        """The text is over: `cut` by a limit, or ended by the model."""
        self._scanner.ended, self._scanner.cut = True, cut
        return self.feed("")

    def _emit(self, kind: Kind, text: str) -> None:
        if text or kind in ("thought", "called", "fault"):
            self._spans.append(Span(kind, text, self._scanner.offset))

    def _read(self) -> Steps[None]:
        scanner, format = self._scanner, self._format
        thoughts, answer = format.thoughts, format.answer
        framing = tuple(filter(None, (format.turn, *thoughts.close, *answer.close)))
        after_markup = answered = False
        while True:
            scanner.record()
            more = yield from scanner.skip()
            space = scanner.recorded()
            if after_markup:  # the line breaks are framing, but an indent is the text's own
                space = space.rpartition("\n")[2] if more and "\n" in space else ""
            if not more:
                self._emit("text", space)
                return
            after_markup = True
            if (not answered or answer.open) and (yield from scanner.accept(*thoughts.open)):
                yield from self._think()
            elif (yield from scanner.accept(*answer.open)):
                yield from scanner.skip("\n")
                after_markup = yield from self._answer()
            elif not (yield from scanner.accept(*framing)):
                scanner.record()
                if not (self._calls and (yield from self._calls.read())):
                    self._emit("text", space + scanner.recorded())
                    after_markup, answered = (yield from self._answer()), True

    def _answer(self) -> Steps[bool]:
        """Read text, as far as a call or a closing marker. True in the second case."""
        mark = yield from self._pass_on("text", *self._format.answer.close, *self._triggers)
        if mark.strip() in self._triggers:
            self._scanner.unread(mark)
            return False
        return True

    def _think(self) -> Steps[None]:
        scanner, closers = self._scanner, self._format.thoughts.close
        self.thinking = True
        yield from scanner.skip("\n")
        mark = yield from self._pass_on("reasoning", *closers, *self._triggers)
        if mark.strip() in self._triggers and self._never_closed:
            scanner.unread(mark)
        elif mark.strip() in self._triggers:
            # A call that the model only drafts must not be run; one that it ends on was meant.
            rest, closer = yield from scanner.take(_with_line_breaks(*closers))
            scanner.unread(mark + rest + closer)
            self._never_closed = not closer and not scanner.cut
            if not self._never_closed:
                yield from self._pass_on("reasoning", *closers)
                mark = closer
        self.thinking = False
        if mark:
            self._emit("thought", "")

    def _pass_on(self, kind: Kind, *ends: str) -> Steps[str]:
        self._prose = kind
        mark = yield from self._scanner.until(_with_line_breaks(*ends), partial(self._emit, kind))
        self._prose = None
        return mark


class Unparsed:
    """Stands in for a parser where all the text is of one kind."""

    thinking = False

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._end = 0

    def feed(self, text: str) -> list[Span]:
        self._end += len(text)
        return [Span(self._kind, text, self._end)] if text else []

    def close(self, cut: bool = False) -> list[Span]:
        return []


def _with_line_breaks(*strings: str) -> Markers:
    return markers(*(gap + string.strip() for string in strings for gap in ("", "\n", "\n\n")))
