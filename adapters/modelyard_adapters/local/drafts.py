"""Where drafts come from: the places in which a sequence's last tokens have occurred before."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass

from modelyard_adapters.local.sequence import Sequence

LONGEST_MATCH = 32
BYTES_IN_A_TOKEN = 16
"""Few tokens are longer, so this much text gives as many tokens as are asked for."""
PREDICTED_START = 8
"""A reply that begins as the prediction does is taken to have matched this many tokens."""


class Source(ABC):
    """Tokens or text in which a sequence's last tokens are looked for."""

    @abstractmethod
    def find(self, tokens: list[int]) -> int | None:
        """Where the last occurrence of these tokens ends, if something follows it."""

    @abstractmethod
    def read(self, place: int, count: int) -> list[int]:
        """The tokens from that place on."""


@dataclass(frozen=True, slots=True)
class Match:
    """A place in a source where a sequence's last `length` tokens end."""

    source: Source
    place: int
    length: int
    predicted: bool
    """Whether its source is the request's `prediction`."""

    def continuation(self, count: int) -> list[int]:
        return self.source.read(self.place, count)


class Context(Source):
    """The prompt and the output. Each token is a character, so that `rfind` does the search."""

    def __init__(self, sequence: Sequence) -> None:
        self._tokens = sequence.tokens
        self._text = ""

    def find(self, tokens: list[int]) -> int | None:
        self._text += _as_characters(self._tokens[len(self._text) :])
        start = self._text.rfind(_as_characters(tokens), 0, -1)
        return start + len(tokens) if start >= 0 else None

    def read(self, place: int, count: int) -> list[int]:
        return self._tokens[place : place + count]


class Text(Source):
    """Text that is tokenized only where it is read."""

    def __init__(self, sequence: Sequence, text: str) -> None:
        self._tokenizer = sequence.tokenizer
        self._vocabulary = sequence.vocabulary
        self._data = text.encode(errors="replace")

    def find(self, tokens: list[int]) -> int | None:
        wanted = self._spell(tokens)
        start = self._data.rfind(wanted, 0, -1) if wanted else -1
        return start + len(wanted) if start >= 0 else None

    def read(self, place: int, count: int) -> list[int]:
        text = self._data[place : place + count * BYTES_IN_A_TOKEN].decode(errors="ignore")
        return self._tokenizer.encode_midway(text)[:count]

    def find_at_start(self, tokens: list[int]) -> int | None:
        wanted = self._spell(tokens)
        return len(wanted) if self._data.startswith(wanted) else None

    def _spell(self, tokens: list[int]) -> bytes:
        spellings = self._tokenizer.token_bytes
        return b"".join(spellings[token] for token in tokens if token in self._vocabulary)


class Sources:
    """All that one sequence can draft from: its prediction, its context and its escaped prompt."""

    def __init__(self, sequence: Sequence) -> None:
        self._sequence = sequence
        prediction = sequence.job.prediction
        self._predictions: list[Text] = []
        if prediction:
            self._predictions = [Text(sequence, text) for text in (prediction, _escape(prediction))]
        # A file from the prompt usually comes back as a JSON string, in a call's arguments.
        escaped = Text(sequence, _escape(sequence.job.prompt.text))
        self._sources = [*self._predictions, Context(sequence), escaped]

    def longest_match(self, shortest: int) -> Match | None:
        """The best match of at least so many last tokens. Of equal ones, the first source wins."""
        if self._predictions and self._sequence.output_length < PREDICTED_START:
            output = self._sequence.tokens[self._sequence.prompt_length :]
            if (place := self._predictions[0].find_at_start(output)) is not None:
                return Match(self._predictions[0], place, PREDICTED_START, predicted=True)
        best = None
        for source in self._sources:
            length = best.length * 2 if best else shortest
            while length <= min(LONGEST_MATCH * 2, len(self._sequence.tokens)):
                place = source.find(self._sequence.tokens[-length:])
                if place is None:
                    break
                best = Match(source, place, length, source in self._predictions)
                length *= 2
        return best


def _as_characters(tokens: list[int]) -> str:
    """One character for each token. Some models give an image's token a negative id."""
    return "".join(map(chr, map(abs, tokens)))


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
