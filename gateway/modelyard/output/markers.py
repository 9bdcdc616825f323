"""Find fixed strings in text that is still growing."""

import re
from collections.abc import Iterable
from functools import cache


class Markers:
    def __init__(self, strings: Iterable[str]) -> None:
        self._by_initial: dict[str, list[str]] = {}
        for string in sorted(filter(None, strings), key=len, reverse=True):
            self._by_initial.setdefault(string[0], []).append(string)
        self.next_initial = re.compile("|".join(map(re.escape, self._by_initial)) or "(?!)").search

    def find(self, text: str, start: int, final: bool) -> tuple[int, str]:
        """Where the plain text from `start` ends, and the earliest, longest marker there.

        The marker is empty if there is none, or if more text could still change the answer.
        """
        while initial := self.next_initial(text, start):
            at = initial.start()
            for string in self._by_initial[initial[0]]:
                if text.startswith(string, at):
                    return at, string
                if not final and len(text) - at < len(string) and string.startswith(text[at:]):
                    return at, ""
            start = at + 1
        return len(text), ""


@cache
def markers(*strings: str) -> Markers:
    """Shared by all replies, so only for a format's own strings."""
    return Markers(strings)
