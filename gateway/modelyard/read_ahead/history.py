"""The history that a conversation's next request is likely to bring."""

from collections.abc import Sequence
from dataclasses import replace

from modelyard.request.events import CollectedReply
from modelyard.request.turn import Turn
from modelyard_adapters.messages import forwards_result
from modelyard_adapters.tasks import Chat, Message


def next_chat(turn: Turn, unknown: str) -> Chat:
    """The chat with its reply, and then results or a user's message that say `unknown`.

    The reply keeps its reasoning if this client has sent back that of earlier replies like it.
    """
    sent = CollectedReply(turn.events)
    reply = Message("assistant", sent.text, sent.reasoning, sent.calls)
    past, loop = _split_at_last_question(turn.chat.messages)
    if reply.calls:
        following = [Message("tool", unknown, call_id=call.id) for call in reply.calls]
        precedents = _replies(loop) or _replies(past)
    else:
        following = [Message("user", unknown)]
        precedents = [message for message in _replies(past) if not message.calls] or _replies(loop)
        # Some clients themselves drop a tool loop's reasoning, once the loop is over.
        if not _sends_reasoning([message for message in past if message.calls]):
            loop = [replace(message, reasoning="") for message in loop]
    if not _sends_reasoning(precedents):
        reply = replace(reply, reasoning="")
    return replace(turn.chat, messages=(*past, *loop, reply, *following), tool_choice="auto")


def _sends_reasoning(precedents: Sequence[Message]) -> bool:
    """Whether a client sends reasoning back, to judge by these earlier replies.

    With none to go by it is taken to, since that guess overwrites the least of the cache.
    """
    return not precedents or any(message.reasoning for message in precedents)


def _replies(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role == "assistant"]


def _split_at_last_question(
    messages: Sequence[Message],
) -> tuple[Sequence[Message], Sequence[Message]]:
    """The messages up to the user's last, and the tool loop since."""
    for index in reversed(range(len(messages))):
        if messages[index].role == "user" and not forwards_result(messages, index):
            return messages[: index + 1], messages[index + 1 :]
    return (), messages
