"""Read a stream of text as if it were all there.

Each reading method is a generator that yields when it needs more text. So a syntax is written as
plain sequential code, and what it reads can't depend on how the text was split.
"""

from collections.abc import Callable, Generator
from functools import cache
from typing import TypeVar

import regex

from modelyard.output.layout import initial, pattern
from modelyard.output.markers import Markers

T = TypeVar("T")
Steps = Generator[None, None, T]
Sink = Callable[[str], object]

_LOOKAHEAD = 512
"""The longest markup that is matched in one go. It bounds both the wait and the rescanning."""


class Scanner:
    def __init__(self, offset: int = 0) -> None:
        self.ended = False
        self.cut = False
        """Whether a limit ended the text, rather than the model."""
        self._text = ""
        self._at = 0
        self._base = offset
        self._tape: list[str] | None = None
        self._taped_from = 0
        self._seeking: Callable[[str], object] | None = None
        """Set while `until` waits, with nothing held back."""

    @property
    def offset(self) -> int:
        return self._base + self._at

    def feed(self, text: str) -> None:
        at = self._at
        if self._tape is not None:
            self._tape.append(self._text[self._taped_from : at])
            self._taped_from = 0
        self._text = self._text[at:] + text
        self._base += at
        self._at, self._seeking = 0, None

    def bypass(self, text: str) -> int | None:
        """Count text as read if `until` would only pass it on, and give the offset of its end."""
        if self._seeking is None or self._seeking(text):
            return None
        self._base += len(text)
        return self._base + self._at

    def until(self, markers: Markers, sink: Sink) -> Steps[str]:
        """Stream text to `sink`, then read and return the first marker. Empty at the end."""
        while True:
            text, start = self._text, self._at
            end, marker = markers.find(text, start, self.ended)
            if end > start:
                self._at = end
                sink(text[start:end])
            if marker or self.ended:
                self._at += len(marker)
                return marker
            if end == len(text) and self._tape is None:
                self._seeking = markers.next_initial
            yield

    def take(self, markers: Markers) -> Steps[tuple[str, str]]:
        """All the text before the first marker, and that marker."""
        parts: list[str] = []
        marker = yield from self.until(markers, parts.append)
        return "".join(parts), marker

    def match(self, source: str) -> Steps[regex.Match[str] | None]:
        """Read a match, if one is next. No match of the pattern may be the start of another."""
        expected = _compile(source)
        while True:
            limit = self._at + _LOOKAHEAD
            growing = not self.ended and len(self._text) < limit
            found = expected.match(self._text, self._at, limit, partial=growing)
            if found is None:
                return None
            if not found.partial:
                self._at = found.end()
                return found
            yield

    def accept(self, *layouts: str) -> Steps[regex.Match[str] | None]:
        """Read the first of these layouts that is next."""
        for layout in layouts:
            if self._at < len(self._text) and not self._text.startswith(initial(layout), self._at):
                continue
            if found := (yield from self.match(pattern(layout))):
                return found
        return None

    def sees(self, *layouts: str) -> Steps[bool]:
        if found := (yield from self.accept(*layouts)):
            self.unread(found[0])
        return found is not None

    def skip(self, characters: str = " \t\r\n") -> Steps[str]:
        """Read a run of these characters, and return the next one, unread. Empty at the end."""
        while True:
            text = self._text
            while self._at < len(text) and text[self._at] in characters:
                self._at += 1
            if self._at < len(text) or self.ended:
                return text[self._at : self._at + 1]
            yield

    def unread(self, text: str) -> None:
        """Step back over the text that was read last."""
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            self._base = self.offset - len(text)
            self._text, self._at = text + self._text[self._at :], 0

    def record(self) -> None:
        """Keep what is read from now on, in case it has to go back as text."""
        self._tape, self._taped_from = [], self._at

    def recorded(self) -> str:
        """Stop recording."""
        tape, self._tape = self._tape, None
        return "" if tape is None else "".join(tape) + self._text[self._taped_from : self._at]


@cache
def _compile(source: str) -> regex.Pattern[str]:
    """The standard library can't tell a failed match from one that needs more text."""
    return regex.compile(source)
