"""Split a model's raw text into reasoning, text and tool calls."""

from collections.abc import Mapping

from modelyard.output.calls.finder import CallFinder
from modelyard.output.format import OutputFormat
from modelyard.output.markers import markers
from modelyard.output.prose import Prose
from modelyard.output.scanner import Scanner, Steps
from modelyard.output.spans import EMPTY_KINDS, Kind, Span
from modelyard_adapters.tasks import Tool


class Parser:
    """Reads one phase of a reply, a piece of text at a time.

    Any split of the same text gives the same spans, once neighbours of a kind are joined.
    """

    def __init__(self, format: OutputFormat, tools: Mapping[str, Tool], prefix: str = "") -> None:
        """`prefix` is markup that the prompt wrote. Offsets count from its end."""
        self.in_reasoning = False
        self._format = format
        self._scanner = Scanner(offset=-len(prefix))
        self._calls = CallFinder(format.calls, tools, self._scanner) if tools else None
        self._prose = Prose(self._scanner, self._emit, self._calls)
        self._has_text = False
        self._spans: list[Span] = []
        self._steps = self._read_reply()
        if prefix:
            self._spans = self.feed(prefix)

    def feed(self, text: str) -> list[Span]:
        kind = self._prose.streaming
        if kind and text:
            # Most tokens can't begin a marker, and so need not wake the reading methods.
            end = self._scanner.bypass(text)
            if end:
                return [Span(kind, text, end)]
        self._scanner.feed(text)
        next(self._steps, None)
        spans, self._spans = self._spans, []
        return spans

    def close(self, cut: bool = False) -> list[Span]:
        """The text is over: `cut` by a limit, or ended by the model."""
        self._scanner.ended, self._scanner.cut = True, cut
        return self.feed("")

    def _emit(self, kind: Kind, text: str) -> None:
        if text or kind in EMPTY_KINDS:
            self._spans.append(Span(kind, text, self._scanner.offset))

    def _read_reply(self) -> Steps[None]:
        """Each turn of the loop reads one part: reasoning, a marker, a run of calls, or text."""
        scanner, format = self._scanner, self._format
        reasoning, answer = format.reasoning_markers, format.answer
        framing = tuple(filter(None, (format.turn, *reasoning.close, *answer.close)))
        after_markup = False
        may_reason = True
        while True:
            space, next_character = yield from scanner.read_space()
            if after_markup:
                space = _indent(space) if next_character else ""
            if not next_character:
                self._emit("text", space)
                return

            after_text, after_markup = self._has_text and not after_markup, True
            if may_reason and (yield from scanner.accept(*reasoning.open)):
                yield from self._read_reasoning()
            elif (yield from scanner.accept(*answer.open)):
                yield from scanner.skip("\n")
                if not (yield from self._read_fenced_calls()):
                    after_markup = yield from self._read_text()
            elif not (yield from scanner.accept(*framing)):
                start = scanner.offset
                if (yield from self._read_fenced_calls()) or (
                    yield from self._read_calls(after_text)
                ):
                    continue
                # No call begins here, so whatever was read in search of one is text.
                self._emit("text", space + scanner.text_since(start))
                after_markup = yield from self._read_text()
                # From now on a reasoning tag is text, unless the format marks its answers too.
                may_reason = bool(answer.open)

    def _read_calls(self, after_text: bool) -> Steps[bool]:
        if self._calls is None:
            return False
        return (yield from self._calls.read(self._emit, after_text))

    def _read_fenced_calls(self) -> Steps[bool]:
        """Read the rest of the reply, if it has no text, and is nothing but calls in fences."""
        if self._calls is None or self._has_text:
            return False
        return (yield from self._calls.read_fenced(self._emit))

    def _read_text(self) -> Steps[bool]:
        """Read text as far as a possible call, which gives False, or else through its end."""
        triggers = self._calls.triggers if self._calls else ()
        self._has_text = True
        marker = yield from self._prose.read("text", self._format.answer.close, triggers)
        if marker.strip() in triggers:
            self._scanner.unread(marker)
            return False
        return True

    def _read_reasoning(self) -> Steps[None]:
        closers = self._format.reasoning_markers.close
        triggers = self._format.next_parts(tools=self._calls is not None)
        self.in_reasoning = True
        yield from self._scanner.skip("\n")
        marker = yield from self._prose.read("reasoning", closers, triggers)
        if marker.strip() in triggers:
            self._scanner.unread(marker)
            # A call that the model only considers must not be run. One that it ends on was meant.
            is_closed = yield from self._scanner.comes(markers(*map(str.strip, closers)))
            if is_closed or self._scanner.cut:
                marker = yield from self._prose.read("reasoning", closers, ())
        self.in_reasoning = False
        if marker:
            self._emit("reasoning_end", "")


class Unparsed:
    """Stands in for a parser where all the text is of one kind."""

    in_reasoning = False

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._end = 0

    def feed(self, text: str) -> list[Span]:
        self._end += len(text)
        return [Span(self._kind, text, self._end)] if text else []

    def close(self, cut: bool = False) -> list[Span]:
        return []


def _indent(space: str) -> str:
    """Of the whitespace after markup, line breaks are framing, but an indent is the text's own."""
    return space.rpartition("\n")[2] if "\n" in space else ""
