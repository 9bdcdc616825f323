"""Reminders: the instructions that an agent adds in the middle of a tool loop.

Some templates take one for a new user turn. They then drop all of the loop's reasoning, or move
the tools, and the engine's cache is lost. For them a reminder becomes part of the result before it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from modelyard_adapters.messages import INSTRUCTION_ROLES, Content, join
from modelyard_adapters.tasks import Chat, Message, Role

_OPEN, _CLOSE = "<system-reminder>", "</system-reminder>"


def fold_reminders(chat: Chat, roles: Collection[Role]) -> Chat:
    """The chat with each reminder in one of these roles joined to the message before it."""
    if not roles or not any(message.role == "tool" for message in chat.messages):
        return chat
    groups: list[list[Message]] = []
    in_loop = False
    for message in _results_first(chat.messages, roles):
        is_reminder = in_loop and _is_reminder(message)
        if is_reminder and message.role in roles:
            groups[-1].append(message)
        else:
            groups.append([message])
        in_loop = is_reminder or message.role == "tool"
    return replace(chat, messages=tuple(map(_fold, groups)))


def _results_first(messages: Sequence[Message], roles: Collection[Role]) -> Iterator[Message]:
    """Move the reminders that come between a call and its result to after that result."""
    held: list[Message] = []
    after_call = False
    for message in messages:
        if after_call and message.role in roles and _is_reminder(message):
            held.append(message)
            continue
        yield from (message, *held) if message.role == "tool" else (*held, message)
        held = []
        after_call = bool(message.calls)
    yield from held


def _is_reminder(message: Message) -> bool:
    """Whether it is an instruction, or a user's message that is all in Claude Code's tags."""
    return message.role in INSTRUCTION_ROLES or (
        message.role == "user" and _is_tagged(message.content)
    )


def _is_tagged(content: Content) -> bool:
    if not isinstance(content, str) or not content.rstrip().endswith(_CLOSE):
        return False
    *blocks, _ = content.split(_CLOSE)
    return all(block.lstrip().startswith(_OPEN) for block in blocks)


def _fold(group: Sequence[Message]) -> Message:
    """One message with the reminders after it, in tags that show where its own text ends."""
    first, *reminders = group
    if not reminders:
        return first
    texts = [reminder.content for reminder in reminders if reminder.content]
    tagged = [text if _is_tagged(text) else join((_OPEN, text, _CLOSE), "\n") for text in texts]
    return replace(first, content=join((first.content, *tagged)))
