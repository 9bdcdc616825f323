"""Pass on text or reasoning, in which markup that Markdown quotes is only text."""

from functools import partial

from modelyard.output.calls.finder import CallFinder
from modelyard.output.markers import markers
from modelyard.output.scanner import Scanner, Steps, discard
from modelyard.output.spans import Emit, Kind

_QUOTES = ("`", "~~~")
_LINE_ENDS_HERE = r"(?=[ \t\r]*+\n)"
_REST_OF_FENCE = r"(?=[^`\n<]*+[\n<])"
"""A fence has no more than a language after it. Backticks that close on their line are inline."""


class Prose:
    """Streams prose, and keeps track of the backticks or the fence that it is within.

    Quoted text streams like any other. Only from a marker on is it held, until the quote is seen
    to close, since one that never closes hides nothing.
    """

    def __init__(self, scanner: Scanner, emit: Emit, calls: CallFinder | None) -> None:
        self.streaming: Kind | None = None
        """The kind of prose that is being passed on, while the next marker is awaited."""
        self._scanner = scanner
        self._emit = emit
        self._calls = calls
        self._quote = ""
        """The backticks or tildes that opened the quote, while one is open."""
        self._is_fence = False
        self._quote_start = 0
        self._unclosed_until = 0
        """How far a look ahead found no end to a fence. It is not repeated for later ones."""

    def read(self, kind: Kind, closers: tuple[str, ...], triggers: tuple[str, ...]) -> Steps[str]:
        """Emit prose as far as a closer or a trigger, and return that. Empty if none comes."""
        scanner, emit = self._scanner, partial(self._emit, kind)
        ends = _with_line_breaks(*closers, *triggers)
        quotes = _QUOTES if ends else ()  # With no markup to hide, quotes don't matter.
        outside, inline = markers(*ends, *quotes), markers(*ends, *quotes, "\n")
        self._quote = ""
        while True:
            self.streaming = kind
            is_inline = self._quote and not self._is_fence
            marker = yield from scanner.stream_until(inline if is_inline else outside, emit)
            self.streaming = None
            start = scanner.offset - len(marker)
            if marker in _QUOTES:
                yield from self._read_quote(marker)
            elif marker == "\n":
                self._quote = ""
            elif not (marker and self._quote):
                return marker
            elif not (yield from self._read_quoted(marker, closers, triggers)):
                scanner.rewind(start + len(marker))
                return marker
            emit(scanner.text_since(start))

    def _read_quote(self, marker: str) -> Steps[None]:
        """Read a run of backticks or tildes, which may open a quote, or close the open one."""
        run = yield from self._read_run(marker)
        if not self._quote:
            self._is_fence = len(run) >= 3 and bool(
                (yield from self._scanner.match(_REST_OF_FENCE))
            )
            self._quote = run if self._is_fence or marker == "`" else ""
            self._quote_start = self._scanner.offset
        elif (yield from self._closes(run)):
            self._quote = ""

    def _read_run(self, marker: str) -> Steps[str]:
        start = self._scanner.offset - len(marker)
        yield from self._scanner.skip(marker[0])
        return self._scanner.text_since(start)

    def _closes(self, run: str) -> Steps[bool]:
        if not self._is_fence:
            return run == self._quote
        if not run.startswith(self._quote):
            return False
        if (yield from self._scanner.match(_LINE_ENDS_HERE)):
            return True
        return self._scanner.ended and not (
            yield from self._scanner.look_ahead(self._scanner.skip())
        )

    def _read_quoted(
        self, marker: str, closers: tuple[str, ...], triggers: tuple[str, ...]
    ) -> Steps[bool]:
        """Read on from a marker in a quote, as far as is known to be text. False if it isn't."""
        scanner = self._scanner
        after_marker = scanner.offset
        is_trigger = marker.strip() in triggers
        if marker.startswith("\n") and not self._is_fence:
            return False  # Backticks that are still open at the end of their line are no quote.
        if is_trigger and self._calls:
            scanner.unread(marker.strip())
            if not (yield from scanner.look_ahead(self._calls.skip())):
                yield from scanner.accept(marker.strip())
                return True  # No call begins here, so it is text whether or not the quote closes.
        is_first = after_marker - len(marker) == self._quote_start
        if not (yield from self._find_end(triggers, may_span_lines=is_first)):
            scanner.advance(max(0, after_marker - scanner.offset))  # Or it would be found again.
            return is_trigger and scanner.cut  # A limit may have cut the quote's end off.
        if is_trigger or scanner.offset - len(self._quote) == after_marker:
            is_quoted = True
        else:
            # The quote may only seem to close, in the next part. If not, a real closer follows.
            is_quoted = yield from scanner.comes(markers(*map(str.strip, closers)))
        self._quote = ""
        return is_quoted

    def _find_end(self, triggers: tuple[str, ...], may_span_lines: bool) -> Steps[bool]:
        """Read through the end of the quote, which is never within a call's arguments."""
        scanner = self._scanner
        if 0 < scanner.offset < self._unclosed_until:
            return False
        limit = "" if self._is_fence else "\n\n" if may_span_lines else "\n"
        stops = markers(*_QUOTES, limit, *triggers)
        while (marker := (yield from scanner.stream_until(stops, discard))) not in ("", limit):
            if marker in _QUOTES:
                run = yield from self._read_run(marker)
                if (yield from self._closes(run)):
                    return True
                if self._is_fence and run == self._quote:
                    break  # Another fence opens, so this one was left open.
            elif self._calls:
                scanner.unread(marker)
                start = scanner.offset
                if (yield from self._calls.skip()) != "whole":
                    scanner.rewind(start)
                    yield from scanner.accept(marker)
        self._unclosed_until = scanner.offset
        return False


def _with_line_breaks(*strings: str) -> list[str]:
    """These markers, each with up to two line breaks before it, which are framing too."""
    return [gap + string.strip() for string in strings for gap in ("", "\n", "\n\n")]
