"""The `messages` of Ollama's chat, whose calls and results may have no ids."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from modelyard.protocols.base import Wire
from modelyard.protocols.parts import data_url, image_part
from modelyard.protocols.tools import Call
from modelyard.request.parts import Part, compose
from modelyard_adapters.tasks import Message, ToolCall

Images = Annotated[list[str], Field(fail_fast=True)]
Role = Annotated[
    Literal["system", "developer", "user", "assistant", "tool", "thinking"],
    BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
]


class WireMessage(Wire):
    role: Role
    content: str | None = None
    thinking: str | None = None
    images: Images | None = None
    tool_calls: Annotated[list[Call], Field(fail_fast=True)] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None

    def calls(self, position: int) -> tuple[ToolCall, ...]:
        """Its calls. A missing id is made from the call's place, so it is the same next turn."""
        return tuple(
            call.function.call(call.id or f"call_{position}_{number}")
            for number, call in enumerate(self.tool_calls or ())
        )


def with_images(text: str | None, images: Sequence[str] | None) -> list[Part]:
    """A message's parts, with the images first as in Ollama. An image is never taken for a link."""
    parts = [image_part(data_url(data)) for data in images or ()]
    return [*parts, text] if text else parts


def read_messages(wires: Sequence[WireMessage]) -> Iterator[Message]:
    unanswered = _Unanswered(())
    thought = ""
    for position, wire in enumerate(wires):
        parts = with_images(wire.content, wire.images)
        if wire.role == "thinking":  # Continue sends a reply's reasoning as a message before it.
            thought += wire.content or ""
            continue
        if wire.role == "assistant":
            calls = wire.calls(position)
            unanswered = _Unanswered(calls)
            yield compose("assistant", parts, reasoning=wire.thinking or thought, calls=calls)
        elif wire.role == "tool":
            call_id = unanswered.answer(wire) or wire.tool_call_id or f"call_{position}"
            yield compose("tool", parts, call_id=call_id, name=wire.tool_name or None)
        else:
            yield compose(wire.role, parts)
        thought = ""


class _Unanswered:
    """The calls of the latest assistant message that have no result yet."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._ids = dict.fromkeys(call.id for call in calls)
        self._in_order = iter([call.id for call in calls])
        by_name: dict[str | None, list[str]] = {}
        for call in calls:
            by_name.setdefault(call.name, []).append(call.id)
        self._by_name = {name: iter(ids) for name, ids in by_name.items()}

    def answer(self, result: WireMessage) -> str | None:
        """The id of the call that a result answers: by its id, else by its tool, else the next."""
        for ids in ([result.tool_call_id], self._by_name.get(result.tool_name, ()), self._in_order):
            for id in ids:
                if id in self._ids:
                    del self._ids[id]
                    return id
        return None
