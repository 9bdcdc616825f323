"""How a choice's events are passed on, and how they are kept."""

import marshal
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from modelyard_adapters.events import (
    CallArguments,
    CallStart,
    Event,
    Finish,
    Logprob,
    Reasoning,
    Text,
)
from modelyard_adapters.tasks import Task, ToolCall

Emit = Callable[[Event], Awaitable[None]]
"""Takes each event of one choice."""
Write = Callable[[Task, Emit], Awaitable[Finish]]
"""Writes one choice, and counts its tokens in the choice's usage."""


def without_logprobs(event: Event) -> Event:
    return Text(event.text) if isinstance(event, Text) and event.logprobs else event


class CollectedReply:
    """The text, reasoning and calls that one choice's events add up to."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[tuple[CallStart, list[str]]] = []
        """Each with the pieces of its arguments."""
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if isinstance(event, Text):
            self._text.append(event.text)
        elif isinstance(event, Reasoning):
            self._reasoning.append(event.text)
        elif isinstance(event, CallStart):
            self._calls.append((event, []))
        elif isinstance(event, CallArguments):
            _, arguments = self._calls[-1]
            arguments.append(event.text)

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(call.id, call.name, "".join(parts)) for call, parts in self._calls)


class HeldEvents:
    """A list of events that are held back, since another try may yet replace them.

    Text with logprobs is kept as bytes. As objects, each token's logprobs number dozens, and the
    garbage collector would stall every stream while it searched a million of them.
    """

    def __init__(self) -> None:
        self._events: list[Event | bytes] = []

    def __len__(self) -> int:
        return len(self._events)

    def __iter__(self) -> Iterator[Event]:
        return (_unpack(held) if isinstance(held, bytes) else held for held in self._events)

    def append(self, event: Event) -> None:
        self._events.append(_pack(event) if isinstance(event, Text) and event.logprobs else event)

    def clear(self) -> None:
        self._events.clear()


def _pack(event: Text) -> bytes:
    return marshal.dumps((event.text, list(map(_flatten, event.logprobs))))


def _unpack(packed: bytes) -> Text:
    text, rows = marshal.loads(packed)
    return Text(text, tuple(map(_restore, rows)))


def _flatten(entry: Logprob) -> Any:
    # marshal would write NumPy's floats as bytes.
    logprob = None if entry.logprob is None else float(entry.logprob)
    return entry.token, logprob, list(map(_flatten, entry.top))


def _restore(row: Any) -> Logprob:
    token, logprob, top = row
    return Logprob(token, logprob, tuple(map(_restore, top)))
