"""A chat's messages, in the roles and places where an upstream takes them."""

from collections.abc import Sequence
from dataclasses import replace

from modelyard_adapters.messages import (
    INSTRUCTION_ROLES,
    Content,
    content_parts,
    find_just_sent,
    join_parts,
    split_opening,
)
from modelyard_adapters.tasks import Image, Message

IMAGE_NOTE = "[An image was left out: this model can't read it.]"


def arrange(messages: Sequence[Message], *, one_system: bool) -> list[Message]:
    """Move the images of tool results to a user message, the only place where all take them.

    With `one_system`, the opening instructions become one system message and later ones become
    user text, since many templates refuse a system message in any other place.
    """
    arranged: list[Message] = []
    # What becomes user text waits here, so that it never parts a call from its results.
    waiting: list[Content] = []
    opening, rest = split_opening(messages)
    if one_system and opening:
        merged = replace(opening[0], role="system", content=_join([m.content for m in opening]))
        arranged.append(_move_images(merged, waiting))
        messages = rest
    for message in messages:
        if message.role == "tool":
            arranged.append(_move_images(message, waiting))
        elif one_system and message.role in INSTRUCTION_ROLES:
            waiting.append(message.content)
        elif message.role == "user" and waiting:
            arranged.append(replace(message, content=_join([*waiting, message.content])))
            waiting.clear()
        else:
            _add_user_text(arranged, waiting)
            arranged.append(message)
    _add_user_text(arranged, waiting)
    return arranged


def count_images(messages: Sequence[Message]) -> int:
    parts = (part for message in messages for part in content_parts(message.content))
    return sum(isinstance(part, Image) for part in parts)


def limit_images(messages: Sequence[Message], limit: int) -> tuple[Message, ...]:
    """Put a note in the place of the oldest images, until only `limit` are left.

    Those that the user has just sent always stay: they are what the user is asking about.
    """
    excess = count_images(messages) - limit
    just_sent = find_just_sent(messages)
    limited = []
    for position, message in enumerate(messages):
        if excess > 0 and position != just_sent and not isinstance(message.content, str):
            parts = list(message.content)
            for index, part in enumerate(parts):
                if excess > 0 and isinstance(part, Image):
                    parts[index] = IMAGE_NOTE
                    excess -= 1
            message = replace(message, content=_join([tuple(parts)]))
        limited.append(message)
    return tuple(limited)


def with_user_turn(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The messages, with an empty user turn after the opening instructions if they have none."""
    if any(message.role == "user" for message in messages):
        return tuple(messages)
    opening, rest = split_opening(messages)
    return (*opening, Message("user"), *rest)


def _move_images(message: Message, waiting: list[Content]) -> Message:
    """The message as text. Its images join `waiting`, with numbers that say where each was."""
    if isinstance(message.content, str):
        return message
    source = "a tool result" if message.role == "tool" else "the system message"
    texts = []
    for part in message.content:
        if isinstance(part, Image):
            number = sum(not isinstance(content, str) for content in waiting) + 1
            waiting.append((f"Image {number}, from {source}:", part))
            part = f"[Image {number} is in the next user message.]"
        texts.append(part)
    return replace(message, content="\n".join(texts))


def _add_user_text(arranged: list[Message], waiting: list[Content]) -> None:
    """Empty `waiting` into a user message. Some templates refuse two of those in a row."""
    content = _join(waiting)
    waiting.clear()
    if not content:
        return
    if arranged and arranged[-1].role == "user":
        arranged[-1] = replace(arranged[-1], content=_join([arranged[-1].content, content]))
    else:
        arranged.append(Message("user", content))


def _join(contents: Sequence[Content]) -> Content:
    """The contents as one, with a blank line between texts."""
    parts = (part for content in contents for part in content_parts(content) if part)
    return join_parts(parts, "\n\n")
