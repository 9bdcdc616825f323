"""Token ids as pieces of text."""

from __future__ import annotations

import codecs
from collections.abc import Collection
from typing import TYPE_CHECKING

from modelyard_adapters.contract import Piece
from modelyard_adapters.events import IMPOSSIBLE, Logprob
from modelyard_adapters.token_server.runs import Score

if TYPE_CHECKING:
    from modelyard_adapters.local.tokenizer import Tokenizer


class Detokenizer:
    """Turns a stream of token ids into pieces.

    It holds tokens back until their characters are whole, so a reply can go on after any piece.
    """

    def __init__(self, tokenizer: Tokenizer, hidden: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._hidden = hidden
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._text = ""
        self._ids: list[int] = []
        self._logprobs: list[Logprob] = []

    def add(self, token: int, score: Score | None) -> Piece | None:
        """The piece that this token completes, if any."""
        self._ids.append(token)
        if token not in self._hidden:
            self._text += self._decoder.decode(self._tokenizer.token_bytes[token])
        if score:
            self._logprobs.append(read_score(score, self._tokenizer))
        unfinished, _ = self._decoder.getstate()
        return None if unfinished else self._take()

    def flush(self) -> Piece | None:
        """What is held, with U+FFFD for its broken character."""
        self._text += self._decoder.decode(b"", final=True)
        return self._take() if self._ids else None

    def _take(self) -> Piece:
        piece = Piece(self._text, len(self._ids), tuple(self._logprobs), tuple(self._ids))
        self._text, self._ids, self._logprobs = "", [], []
        return piece


def read_score(score: Score, tokenizer: Tokenizer) -> Logprob:
    """A score as a `Logprob`. A server writes minus infinity as a null or a vast number."""

    def finite(logprob: float | None) -> float:
        return IMPOSSIBLE if logprob is None else max(logprob, IMPOSSIBLE)

    spellings = tokenizer.token_bytes
    top = tuple(Logprob(spellings[token], finite(logprob)) for token, logprob in score.top)
    return Logprob(spellings[score.token], finite(score.logprob), top)
