"""Turn a chat's messages into the dictionaries that one template can read.

A message is rewritten from itself and those before it alone, so a longer history extends a
shorter one, and the engine's cache is hit.
"""

import hashlib
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal

from modelyard.prompt.template.quirks import Quirks
from modelyard.prompt.tools import read_arguments, results_as_user
from modelyard_adapters.messages import INSTRUCTION_ROLES, join, split_opening
from modelyard_adapters.tasks import JSON, Message, ToolCall


def write_history(messages: Sequence[Message], quirks: Quirks) -> list[JSON]:
    messages = _place_instructions(messages, quirks)
    if quirks.single_calls:
        messages = list(_one_call_at_a_time(messages))
    if quirks.no_results:
        messages = results_as_user(messages)
    if quirks.alternates:
        messages = _alternate(messages, quirks.no_preface)
    if quirks.null_content:
        messages = list(_calls_apart(messages))
    names: dict[str | None, str] = {}
    return [_write_message(message, quirks, names) for message in messages]


def _place_instructions(messages: Sequence[Message], quirks: Quirks) -> list[Message]:
    """Give each system or developer message a role that the template shows in that place."""
    head, rest = split_opening(messages)
    head = [_recast(message, no_developer=quirks.no_developer, no_system=False) for message in head]
    if len(head) > 1 and quirks.no_late_system:
        head = [_merge(head)]
    if quirks.no_system or (quirks.drops_system and not _is_plain_chat(rest)):
        head = [_recast(message, no_developer=True, no_system=True) for message in head]
    placed = head
    for message in rest:
        if message.role in INSTRUCTION_ROLES:
            message = _recast(message, quirks.no_late_developer, quirks.no_late_system)
        placed.append(message)
    return placed


def _is_plain_chat(turns: Sequence[Message]) -> bool:
    """Whether the user spoke last, in a chat without tool results.

    In an agent's session the last speaker keeps changing. To move the system message each time
    would break the cache.
    """
    return all(turn.role != "tool" for turn in turns) and (not turns or turns[-1].role == "user")


def _recast(message: Message, no_developer: bool, no_system: bool) -> Message:
    """Fall back from the developer role to the system role, and from that to the user's."""
    if message.role == "developer" and not no_developer:
        return message
    return Message("user" if no_system else "system", message.content, name=message.name)


def _one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """Put each of a message's calls in a turn of its own, just before its result."""
    waiting: dict[str | None, deque[ToolCall]] = {}  # By id, which some clients repeat.
    preface = Message("assistant")  # The message's text and reasoning go with its first turn.

    def turn(call: ToolCall) -> Message:
        nonlocal preface
        message = replace(preface, calls=(call,))
        preface = Message("assistant")
        return message

    def unanswered() -> list[Message]:
        turns = [turn(call) for calls in waiting.values() for call in calls]
        waiting.clear()
        return turns

    for message in messages:
        if message.role != "tool":
            yield from unanswered()
        elif calls := waiting.get(message.call_id):
            yield turn(calls.popleft())
        if len(message.calls) > 1:
            preface = message
            for call in message.calls:
                waiting.setdefault(call.id, deque()).append(call)
        else:
            yield message
    yield from unanswered()


def _alternate(messages: Sequence[Message], calls_apart: bool) -> list[Message]:
    """Merge neighbours of one role, and put an empty turn where the other role is missing."""
    turns: list[Message] = []
    due: Literal["user", "assistant"] = "user"
    for (role, _), group in groupby(messages, lambda m: (m.role, calls_apart and bool(m.calls))):
        run = list(group)
        if role not in ("user", "assistant"):
            turns += run
            continue
        turn = _merge(run)
        # Mistral's templates leave calls and results out of the count.
        if not turn.calls:
            if role != due:
                turns.append(Message(due))
            due = "user" if role == "assistant" else "assistant"
        turns.append(turn)
    return turns


def _calls_apart(messages: Sequence[Message]) -> Iterator[Message]:
    for message in messages:
        if message.calls and message.content:
            yield replace(message, calls=())
            yield Message("assistant", calls=message.calls)
        else:
            yield message


def _merge(run: Sequence[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    return Message(
        run[0].role,
        join([message.content for message in run]),
        "\n\n".join(message.reasoning for message in run if message.reasoning),
        tuple(call for message in run for call in message.calls),
    )


def _write_message(message: Message, quirks: Quirks, names: dict[str | None, str]) -> JSON:
    """One message as the dictionary that the template reads.

    `names` gathers the tool behind each call id, since templates label results with it.
    """
    content, reasoning = message.content, message.reasoning
    if quirks.reasoning_or_content and message.calls and reasoning:
        content, reasoning = "", str(join((reasoning, content)))
    if quirks.no_empty_turn and message.role == "assistant" and not message.calls:
        content = content or " "
    written: JSON = {"role": message.role, "content": content}
    reasoning_is_part = bool(reasoning) and not quirks.reasoning_field
    if quirks.parts or reasoning_is_part or not isinstance(content, str):
        parts = (content,) if isinstance(content, str) else content
        written["content"] = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in parts
        ]
    if reasoning or (quirks.always_reasoning and message.role == "assistant"):
        if quirks.reasoning_field:
            written[quirks.reasoning_field] = reasoning
        else:
            written["content"].insert(0, {"type": "thinking", "thinking": reasoning})
    if message.name and not (message.calls and quirks.no_caller_name):
        written["name"] = message.name
    if message.calls:
        names.update((call.id, call.name) for call in message.calls)
        written["tool_calls"] = [_write_call(call, quirks) for call in message.calls]
        if quirks.null_content:
            written["content"] = None
    if message.role == "tool":
        written["tool_call_id"] = _write_id(message.call_id or "", quirks)
        written.setdefault("name", names.get(message.call_id, ""))
    return written


def _write_call(call: ToolCall, quirks: Quirks) -> JSON:
    text = call.arguments or "{}"
    arguments = text if quirks.text_arguments else read_arguments(text)
    function = {"name": call.name, "arguments": arguments}
    return {"id": _write_id(call.id, quirks), "type": "function", "function": function}


def _write_id(call_id: str, quirks: Quirks) -> str:
    if not quirks.short_ids or re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
