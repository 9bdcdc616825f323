"""Escape the control tokens in a client's text, so that they reach the model as plain text.

Before rendering, a nonce (a random number) is put inside each such token, so the template can't
take it for its own. Afterwards the nonce shows which of the prompt's tokens were the client's.
"""

import re
import secrets
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import orjson

from modelyard.prompt.tools import read_arguments
from modelyard_adapters.contract import Segment, Verbatim
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.messages import join
from modelyard_adapters.tasks import Chat, Message, Tool, ToolCall


def client_text(chat: Chat) -> str:
    """All that the client wrote, as the template may print it."""
    texts = []
    for message in chat.messages:
        content = message.content
        if not isinstance(content, str):
            content = "".join(part for part in content if isinstance(part, str))
        texts.append(content)
        if message.reasoning or message.name or message.call_id:
            texts += (message.reasoning, message.name or "", message.call_id or "")
        for call in message.calls:
            # JSON can spell a token with escapes, as Go's encoder does with every `<`.
            plain = "\\" not in call.arguments
            arguments = call.arguments if plain else _strings(read_arguments(call.arguments))
            texts += (call.id, call.name, arguments)
    if chat.tools or chat.template_kwargs or chat.reasoning_effort:
        tools = [(tool.name, tool.description, tool.parameters) for tool in chat.tools]
        texts.append(_strings((tools, chat.template_kwargs, chat.reasoning_effort)))
    return "\n".join(texts)


def _strings(value: object) -> str:
    """A value's strings and keys, among punctuation. This is far quicker than walking it."""
    try:
        return orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS).decode().replace('\\"', '"')
    except orjson.JSONEncodeError as error:
        problem = f"A tool, a call or a template argument is not plain JSON: {error}."
        raise InvalidRequest(problem) from None


class Escaper:
    """Escapes some control tokens in one chat, and finds them again in its prompt."""

    def __init__(self, controls: Collection[str]) -> None:
        # Digits alone come through `upper`, `tojson` and the like unchanged.
        self.nonce = str(10**20 + secrets.randbits(64))
        longest_first = sorted(controls, key=len, reverse=True)
        self._tokens = re.compile("|".join(map(re.escape, longest_first)))
        escaped = "|".join(re.escape(self._with_nonce(token)) for token in longest_first)
        self._escaped_tokens = re.compile(f"({escaped})")

    def escape(self, chat: Chat) -> Chat:
        escape = self._escape
        return replace(
            chat,
            messages=tuple(map(self._escape_message, chat.messages)),
            tools=tuple(
                Tool(escape(tool.name), escape(tool.description), escape(tool.parameters))
                for tool in chat.tools
            ),
            reasoning_effort=escape(chat.reasoning_effort),
            template_kwargs=escape(chat.template_kwargs),
        )

    def segments(self, prompt: str) -> tuple[Segment, ...]:
        """The prompt without the nonce, with each escaped token as a `Verbatim` segment."""
        segments: list[Segment] = []
        for index, piece in enumerate(self._escaped_tokens.split(prompt)):
            is_token = index % 2 == 1
            if text := piece.replace(self.nonce, ""):
                segments.append(Verbatim(text) if is_token else text)
        return tuple(segments)

    def offset(self, prompt: str, place: int) -> int:
        """Where a place in the prompt is, once the nonce is gone."""
        return place - prompt.count(self.nonce, 0, place) * len(self.nonce)

    def _with_nonce(self, token: str) -> str:
        return token[0] + self.nonce + token[1:]

    def _escape_message(self, message: Message) -> Message:
        escape = self._escape
        calls = tuple(
            ToolCall(escape(call.id), escape(call.name), self._escape_arguments(call.arguments))
            for call in message.calls
        )
        return Message(
            message.role,
            escape(join([message.content])),  # A token may be split over neighbouring parts.
            reasoning=escape(message.reasoning),
            calls=calls,
            call_id=escape(message.call_id),
            name=escape(message.name),
        )

    def _escape_arguments(self, text: str) -> str:
        arguments = read_arguments(text)
        escaped = self._escape(arguments)
        return self._escape(text) if escaped == arguments else orjson.dumps(escaped).decode()

    def _escape(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._tokens.sub(lambda match: self._with_nonce(match[0]), value)
        if isinstance(value, dict):
            return {self._escape(key): self._escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._escape, value))
        return value
