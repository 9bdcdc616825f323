"""Fill the gaps in a history that has been cut or reordered, as an agent's is by a compaction."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from modelyard.prompt.template.quirks import Quirks
from modelyard.prompt.tools import RESULT_CLOSE, RESULT_OPEN, results_as_user
from modelyard_adapters.messages import split_opening
from modelyard_adapters.tasks import Chat, Message, ToolCall


def fill_gaps(chat: Chat, quirks: Quirks) -> Sequence[Message]:
    """The chat's messages, with results paired to calls and a user's turn added, if need be."""
    messages: Sequence[Message] = chat.messages
    if quirks.paired_results:
        messages = list(_pair_results(messages))
    head, rest = split_opening(messages)
    lacks_user = quirks.needs_user and not any(map(_is_users_own, rest))
    loses_system = quirks.no_bare_system and not rest
    loses_call = quirks.no_opening_call and chat.tools and rest and rest[0].calls
    if lacks_user or loses_system or loses_call:
        # The turn goes first, since templates drop the reasoning that precedes a user's turn.
        return [*head, Message("user"), *rest]
    return messages


def _is_users_own(message: Message) -> bool:
    """Whether it is a user's message and not just tool results, which Qwen doesn't count."""
    text = message.content.strip() if isinstance(message.content, str) else ""
    only_results = text.startswith(RESULT_OPEN) and text.endswith(RESULT_CLOSE)
    return message.role == "user" and not only_results


def _pair_results(messages: Sequence[Message]) -> Iterator[Message]:
    calls: list[ToolCall] = []
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        yield from _answers(calls, run) if role == "tool" else run
        calls = [call for message in run for call in message.calls] if run[-1].calls else []


def _answers(calls: Sequence[ToolCall], results: Sequence[Message]) -> list[Message]:
    """The results, each with the id of one of the calls.

    A result with an unknown id answers the next open call. With none left, it is user text.
    """
    called = {call.id for call in calls}
    answered = {result.call_id for result in results}
    still_open = deque(call.id for call in calls if call.id not in answered)
    paired, orphans = [], []
    for result in results:
        if result.call_id in called:
            paired.append(result)
        elif still_open:
            paired.append(replace(result, call_id=still_open.popleft()))
        else:
            orphans.append(result)
    return paired + results_as_user(orphans)
