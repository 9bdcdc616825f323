"""Items as they are stored, and as they are sent back to a client."""

from typing import Any

from modelyard_adapters.tasks import JSON


def without_logprobs(item: JSON) -> JSON:
    """An output item as part of a history, which logprobs would soon make too large to read."""
    if item["type"] != "message":
        return item
    return item | {"content": [part | {"logprobs": ()} for part in item["content"]]}


def item_list(items: list[JSON], has_more: bool) -> JSON:
    return {
        "object": "list",
        "data": [_in_full(item) for item in items],
        "first_id": items[0]["id"] if items else None,
        "last_id": items[-1]["id"] if items else None,
        "has_more": has_more,
    }


def _in_full(item: JSON) -> JSON:
    """An input item with the fields that a client may leave out, but expects to read."""
    item = item | {
        "type": item.get("type") or "message",
        "status": item.get("status") or "completed",
    }
    if item["type"] == "message":
        role = item.get("role", "user")
        return item | {"role": role, "content": parts_in_full(item.get("content"), role)}
    if item["type"] == "reasoning":
        return item | {"summary": item.get("summary") or []}
    return item


def parts_in_full(content: Any, role: str) -> list[JSON]:
    """A message's content as a list of parts, each with all its fields."""
    parts = content if isinstance(content, list) else [{"text": content or ""}]
    typed = ({"type": "output_text" if role == "assistant" else "input_text"} | p for p in parts)
    return [_part(part) for part in typed]


def _part(part: JSON) -> JSON:
    match part["type"]:
        case "output_text":
            return {"annotations": []} | part
        case "input_image":
            return {"detail": "auto"} | part
    return part
