"""What a request takes from stored responses, and the errors for what is not there."""

from dataclasses import dataclass

from modelyard.request.errors import NotFound
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON

_WHY = "It was not stored, is another key's, was deleted, or has expired."


class PreviousResponseNotFound(InvalidRequest):
    code = "previous_response_not_found"

    def __init__(self, response_id: str) -> None:
        super().__init__(
            f"Previous response with id '{response_id[:100]}' not found. {_WHY} "
            "Send the whole conversation in `input`.",
            param="previous_response_id",
        )


def response_not_found(response_id: str) -> NotFound:
    return NotFound(f"Response with id '{response_id[:100]}' not found. {_WHY}")


def item_not_found(item_id: str) -> NotFound:
    advice = "Send the item itself, as clients do with `store: false`."
    return NotFound(f"Item with id '{item_id[:100]}' not found. {_WHY} {advice}", param="input")


@dataclass(frozen=True, slots=True)
class References:
    """What a body refers to. What is malformed is left for the decoder to refuse."""

    previous: str | None
    required: dict[int, str]
    """Item ids, by their place in `input`."""
    optional: dict[int, str]
    """Those of reasoning items without their text, which may be another provider's."""

    @classmethod
    def find(cls, body: JSON) -> "References | None":
        previous, items = body.get("previous_response_id"), body.get("input")
        found = cls(previous if isinstance(previous, str) else None, {}, {})
        for place, item in enumerate(items if isinstance(items, list) else ()):
            if isinstance(item, dict) and isinstance(item_id := item.get("id"), str):
                if is_reference(item):
                    found.required[place] = item_id
                elif _is_hollow_reasoning(item):
                    found.optional[place] = item_id
        return found if found.previous or found.required or found.optional else None


def is_reference(item: JSON) -> bool:
    """Whether the item only names a stored one. A reference's `type` may be left out, or null."""
    if kind := item.get("type"):
        return bool(kind == "item_reference")
    return "id" in item and item.keys() <= {"id", "type"}


def _is_hollow_reasoning(item: JSON) -> bool:
    texts = ("content", "encrypted_content", "summary")
    return item.get("type") == "reasoning" and not any(map(item.get, texts))
