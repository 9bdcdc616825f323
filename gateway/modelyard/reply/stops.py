"""Find stop strings in text that is still arriving."""

from modelyard.output.markers import Markers
from modelyard_adapters.events import Usage


class StopMatcher:
    """Passes text on as far as the earliest stop string, holding what may be the start of one."""

    def __init__(self, strings: tuple[str, ...]) -> None:
        self.strings = strings
        self.found: str | None = None
        self.held = ""
        self._markers = Markers(strings) if strings else None

    def feed(self, text: str, final: bool = False) -> str:
        if self._markers is None:
            return text
        if self.found:
            return ""
        text = self.held + text
        end, stop = self._markers.find(text, 0, final)
        self.found, self.held = stop or None, text[end:]
        return text[:end]


class LateStopMatcher(StopMatcher):
    """A matcher whose stop strings count only once the reply is longer than `min_tokens`.

    As on vLLM, a stop string counts if it ends after the minimum, wherever it begins.
    """

    def __init__(self, strings: tuple[str, ...], min_tokens: int, usage: Usage) -> None:
        super().__init__(strings)
        self._min_tokens = min_tokens
        self._usage = usage

    def feed(self, text: str, final: bool = False) -> str:
        if self._usage.completion_tokens > self._min_tokens:
            return super().feed(text, final)
        shown = super().feed(text, final)
        while self.found:
            # It came too early. Another may begin inside it, so only one character is let through.
            first, self.held, self.found = self.held[0], self.held[1:], None
            shown += first + super().feed("", final)
        return shown
