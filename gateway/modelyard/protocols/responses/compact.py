"""`/v1/responses/compact`, whose reply is a shorter `input` to go on from."""

import orjson

from modelyard.protocols.responses.exchange import ResponsesExchange
from modelyard.protocols.responses.items import parts_in_full
from modelyard.protocols.responses.request import COMPACTION_TRIGGER, as_items, ends_in_trigger
from modelyard.request import RequestContext
from modelyard_adapters.tasks import JSON

ASSUMED_CONTEXT = 131_072
"""Tokens, for an upstream that doesn't tell."""
IMAGE_BYTES = 4096
"""The text that takes about as many tokens as an image."""


class CompactExchange(ResponsesExchange):
    """A response to the same input with a compaction trigger added, in another shape."""

    paths = ("/v1/responses/compact",)

    def __init__(
        self, body: JSON, context: RequestContext, earlier: list[JSON] | None = None
    ) -> None:
        items = as_items(body.get("input"))
        if items is None and body.get("previous_response_id"):
            items = []
        if isinstance(items, list) and not ends_in_trigger(items):
            items = [*items, {"type": COMPACTION_TRIGGER}]
        # It is not stored, since its reply has all that a client needs to go on.
        fixed = {"input": items, "stream": False, "store": False}
        super().__init__(body | fixed, context, earlier)

    def whole(self) -> JSON:
        response = super().whole()
        return {
            "id": response["id"],
            "object": "response.compaction",
            "created_at": response["created_at"],
            "output": [*self._user_messages(), *response["output"]],
            "usage": response["usage"],
        }

    def _user_messages(self) -> list[JSON]:
        """The user's latest messages, up to about an eighth of the context."""
        bytes_left = (self._context.context_length or ASSUMED_CONTEXT) // 2
        kept = []
        for index, item in reversed(list(enumerate(self.input_items))):
            if (item.get("type") or "message", item.get("role", "user")) != ("message", "user"):
                continue
            # Files are left to the summary, since their size doesn't tell how much text they hold.
            content = parts_in_full(item.get("content"), "user")
            parts = [part for part in content if part["type"] != "input_file"]
            if parts and (size := sum(map(_size, parts))) <= bytes_left:
                bytes_left -= size
                message = {"type": "message", "role": "user", "status": "completed"}
                name = item.get("id") or f"msg_{self._id}{index:04x}"
                kept.append(message | {"id": name, "content": parts})
        return kept[::-1]


def _size(part: JSON) -> int:
    return IMAGE_BYTES if part["type"] == "input_image" else len(orjson.dumps(part))
