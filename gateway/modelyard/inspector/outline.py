"""A prompt, with just enough of its messages and tools to compare them and to find them in it."""

import json
import marshal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from modelyard.inspector.redaction import Redactor, mask
from modelyard_adapters.contract import Prompt, Verbatim
from modelyard_adapters.messages import content_parts
from modelyard_adapters.tasks import Chat, Completion, Image, Message, Tool

_HEAD = 48
_TAIL = 16
_IMAGE_SAMPLE = 4096


class Part(NamedTuple):
    """A message or a tool."""

    is_tool: bool
    number: int
    """Its position among the messages, or among the tools."""
    name: str
    """A message's role, or a tool's name."""
    head: str
    """The start of a message's text, or of a tool's description."""
    tail: str
    """The end of a message's text, which shows whether the template has written all of it."""
    length: int
    digest: int
    images: int
    """A digest of a message's images alone, or 0."""


@dataclass(frozen=True, slots=True)
class Outline:
    """A prompt's text, and its messages and tools as parts."""

    text: str
    is_prompt: bool
    """False for an upstream, which renders its own prompt. The text then stands in for it."""
    is_whole: bool
    verbatim: tuple[tuple[int, int], ...]
    """Where the client's text spells a control token, which the model gets as plain text."""
    packed_parts: bytes
    """The parts as bytes. As objects, a full capture's would slow the garbage collector."""

    @property
    def parts(self) -> list[Part]:
        return list(map(Part._make, marshal.loads(self.packed_parts)))

    @property
    def size(self) -> int:
        return sys.getsizeof(self.text) + len(self.packed_parts) + 128 * len(self.verbatim)


def make_outline(
    input: Chat | Completion, prompt: Prompt | None, redactor: Redactor
) -> Outline | None:
    """The outline of an input, or None for a prompt of token ids."""
    parts: list[Part] = []
    if isinstance(input, Chat):
        text = prompt.text if prompt else _write_out(input)
        parts += map(_tool_part, range(len(input.tools)), input.tools)
        parts += map(_message_part, range(len(input.messages)), input.messages)
    elif isinstance(input.prompt, str):
        text = input.prompt
    else:
        return None
    kept = redactor.text(text)
    return Outline(
        kept,
        is_prompt=prompt is not None or isinstance(input, Completion),
        is_whole=len(kept) == len(text),
        verbatim=tuple(_verbatim(prompt)) if prompt and len(kept) == len(text) else (),
        packed_parts=marshal.dumps(list(map(tuple, parts))),
    )


def _tool_part(number: int, tool: Tool) -> Part:
    written = _write_tool(tool)
    return Part(True, number, tool.name, _head(tool.description or ""), "", 0, hash(written), 0)


def _message_part(number: int, message: Message) -> Part:
    text = _text_of(message).strip()
    images = [_sample(part) for part in content_parts(message.content) if isinstance(part, Image)]
    digest = hash((message.role, text, message.reasoning, message.calls, message.call_id, *images))
    head = _head(text) or (message.calls[0].name[:_HEAD] if message.calls else "")
    seen = hash(tuple(images)) if images else 0
    return Part(
        False,
        number,
        message.role,
        head,
        mask(text[-2 * _HEAD :])[-_TAIL:],
        len(text),
        digest,
        seen,
    )


def _head(text: str) -> str:
    """The start of a text, by which it is found in a prompt. It ends before any JSON escape."""
    head = mask(text.lstrip()[: 2 * _HEAD])[:_HEAD]
    return head.partition("\n")[0].partition('"')[0].rstrip() or head.partition("\n")[0]


def _sample(image: Image) -> int:
    """A digest that costs the same for an image of any size."""
    url = image.url
    return hash((len(url), url[:: len(url) // _IMAGE_SAMPLE + 1]))


def _text_of(message: Message) -> str:
    return "".join(part for part in content_parts(message.content) if isinstance(part, str))


def _write_tool(tool: Tool) -> str:
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return json.dumps(fields, ensure_ascii=False)


def _write_out(chat: Chat) -> str:
    """A chat as text, for an upstream. Tools come first, as they do in most templates."""
    lines = list(map(_write_tool, chat.tools))
    for message in chat.messages:
        calls = (f"{call.name}({call.arguments})" for call in message.calls)
        lines += filter(None, (f"{message.role}:", message.reasoning, _text_of(message), *calls))
    return "".join(f"{line}\n" for line in lines)


def _verbatim(prompt: Prompt) -> Iterator[tuple[int, int]]:
    offset = 0
    for segment in prompt.segments:
        if isinstance(segment, Verbatim):
            yield offset, (offset := offset + len(segment.text))
        elif isinstance(segment, str):
            offset += len(segment)
