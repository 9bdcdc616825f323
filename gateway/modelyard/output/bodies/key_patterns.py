"""Match keys against a tool's `patternProperties`, without holding up the event loop."""

from contextlib import suppress

from modelyard.schemas.patterns import Pattern
from modelyard_adapters.regexes import Irregular

MAX_PATTERNS = 32
MAX_WEIGHT = 500
MAX_SECONDS = 0.01


class KeyPatterns:
    """The patterns of one tool's schema, which nothing has checked unless the tool is strict.

    They only hint at a value's type. So one that is invalid or costly matches nothing, and after
    one has run out of time, none is tried again.
    """

    def __init__(self) -> None:
        self._compiled: dict[str, Pattern | None] = {}
        self._has_timed_out = False

    def matches(self, source: str, key: str) -> bool:
        if self._has_timed_out or not (pattern := self._compile(source)):
            return False
        try:
            return pattern.search(key, MAX_SECONDS)
        except TimeoutError:
            self._has_timed_out = True
            return False

    def _compile(self, source: str) -> Pattern | None:
        if source not in self._compiled and len(self._compiled) < MAX_PATTERNS:
            self._compiled[source] = None
            with suppress(Irregular):
                self._compiled[source] = Pattern(source, MAX_WEIGHT)
        return self._compiled.get(source)
