"""What differs between the servers."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from modelyard_adapters.remote.client import Remote
from modelyard_adapters.tasks import JSON
from modelyard_adapters.token_server.runs import Run, Score, Step

SCORE_SECONDS = 600
"""How long a server may take over a whole prompt."""


@dataclass(frozen=True, slots=True)
class Served:
    """What a server says of its model."""

    source: str
    """The hub id or folder that it took the tokenizer from."""
    context_length: int
    generates: bool
    slots: int | None = None
    sees: bool | None = None
    """None if it doesn't say."""


class Api(ABC):
    """One server's own routes. A reply of another shape may raise any of `PARSE_ERRORS`."""

    name: ClassVar[str]
    owner: ClassVar[str]
    """What it writes as `owned_by`, in its list of models."""
    longest_run: int | None = None
    """The most tokens to ask for at once, if each costs more than the one before."""

    def __init__(self, remote: Remote, model: str, lora: str | None) -> None:
        """`model` is the server's name for the base model."""
        self._remote = remote
        self.model = lora or model
        """What OpenAI's routes are to be asked for."""
        self._lora = lora

    @abstractmethod
    async def describe(self, listed: JSON) -> Served:
        """`listed` is the model's entry in `/v1/models`."""

    async def identify(self, listed: JSON) -> list[object]:
        """What changes when the server is started with another model. It is asked at each probe."""
        return [listed.get(key) for key in ("id", "root", "max_model_len")]

    @abstractmethod
    def stream(self, run: Run) -> AsyncGenerator[Step]:
        """The steps of a run, of which the last has a `finish`. Closing it aborts the run."""

    @abstractmethod
    async def score(self, ids: list[int], alternatives: int) -> Iterator[Score]:
        """The scores of all of a prompt's tokens but the first.

        The server's reply is parsed only when the result is iterated, so that a thread can do it.
        """

    @abstractmethod
    async def detokenize(self, ids: list[int]) -> str:
        """The server's own text for these ids, control tokens included."""


def parse_scores(reply: bytearray) -> Any:
    """Parse a reply that scores a prompt, which may have a hundred megabytes.

    A JSON parser holds the GIL until it ends, and so would stall the event loop even from a thread.
    Here it calls a Python function for each float, and other threads get their turns there.
    """
    return json.loads(reply, parse_float=lambda digits: float(digits))
