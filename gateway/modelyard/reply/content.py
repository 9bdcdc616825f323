"""The text that a client sees: cut at a stop string, with the logprobs of its own tokens."""

from collections import deque

from modelyard.reply.stops import StopMatcher
from modelyard_adapters.contract import Piece
from modelyard_adapters.events import Logprob, Text


class Content:
    """Makes `Text` events of a reply's text spans, with stop strings and logprobs applied.

    A token's logprob goes with the first text that it overlaps, so those of markup go with none.
    """

    def __init__(self, stops: StopMatcher) -> None:
        self.stops = stops
        self._tokens: deque[tuple[int, int, Logprob]] = deque()
        """The start and end in the raw text of each token whose logprob is still to be sent."""
        self._noted = self._end = 0

    def note(self, piece: Piece) -> None:
        """Remember where in the raw text the next piece's tokens lie."""
        start = self._noted
        self._noted += len(piece.text)
        token_bytes = b"".join(logprob.token for logprob in piece.logprobs)
        tokens_match_text = token_bytes and token_bytes == piece.text.encode()
        for logprob in piece.logprobs:
            if not tokens_match_text:  # Each token is then taken to cover the whole piece.
                self._tokens.append((start, start + max(len(piece.text), 1), logprob))
                continue
            # Bytes of the form 10xxxxxx continue a character that an earlier byte began.
            end = start + sum(byte & 0xC0 != 0x80 for byte in logprob.token)
            self._tokens.append((min(start, end - 1), end, logprob))
            start = end

    def write(self, text: str, end: int, final: bool = False) -> Text | None:
        """What can be shown, now that there is `text`, which ends at `end` in the raw text."""
        self._end = end
        if not (self._tokens or self.stops.strings):
            return Text(text) if text else None
        start = end - len(text) - len(self.stops.held)
        if not (shown := self.stops.feed(text, final)):
            return None
        logprobs = []
        while self._tokens and self._tokens[0][0] < start + len(shown):
            _, token_end, logprob = self._tokens.popleft()
            if token_end > start:
                logprobs.append(logprob)
        return Text(shown, tuple(logprobs))

    def flush(self) -> Text | None:
        return self.write("", self._end, final=True)

    def trailing_logprobs(self) -> Text | None:
        """The last tokens, if they made no text: hidden ones, or the start of a character."""
        logprobs = tuple(logprob for start, _, logprob in self._tokens if start == self._end)
        return Text("", logprobs) if logprobs else None

    def restart(self) -> None:
        """Offsets count from zero again."""
        self._tokens.clear()
        self._noted = self._end = 0
