"""The count of what one read put in the engine's cache, and of what the next request took."""

from modelyard.read_ahead.backoff import Backoff
from modelyard.telemetry.metrics import Metrics
from modelyard_adapters.contract import Start


class Tally:
    """The token counts of one read.

    It waits for a request that may never come, so it keeps a hash of the prompt and not its text.
    """

    def __init__(self, model: str, metrics: Metrics, backoff: Backoff) -> None:
        self._read = metrics.read_ahead.labels(model, "read")
        self._used = metrics.read_ahead.labels(model, "used")
        self._backoff = backoff
        self._length = self._hash = 0
        # These are places in the prompt, in tokens.
        self._began: int | None = None
        self._reached = self._goal = 0

    def note_start(self, text: str, start: Start) -> None:
        """The engine has begun on a prompt. An earlier try may have left it some of that."""
        if self._began is None:
            self._began = self._reached = start.cached_tokens
            self._backoff.note_read()
        self._length, self._hash, self._goal = len(text), hash(text), start.prompt_tokens
        self._advance(start.cached_tokens)

    def note_end(self) -> None:
        self._advance(self._goal)

    def settle(self, text: str, cached_tokens: int) -> None:
        """Count the use that was made of it by the conversation's next prompt."""
        if self._began is None or hash(text[: self._length]) != self._hash:
            return
        reused = min(cached_tokens, self._goal)
        self._advance(reused)  # Only now is it known how far a cancelled read had come.
        used = max(reused - self._began, 0)
        self._used.inc(used)
        if cached_tokens and 2 * used >= self._reached - self._began:
            self._backoff.note_use()

    def _advance(self, place: int) -> None:
        if place > self._reached:
            self._read.inc(place - self._reached)
            self._reached = place
