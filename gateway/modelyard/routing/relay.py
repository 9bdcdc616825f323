"""One choice's events from a chat adapter."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import fields
from typing import cast

from modelyard.request.events import HeldEvents
from modelyard.routing.failover import PING, Failover, Stream
from modelyard.routing.replica import Replica
from modelyard_adapters.contract import ChatAdapter
from modelyard_adapters.events import Event, Finish, Usage
from modelyard_adapters.optional import refuse_undeclared
from modelyard_adapters.tasks import Task


def relay(failover: Failover, task: Task, usage: Usage) -> AsyncGenerator[Event, None]:
    """The events of an upstream's reply, from another replica if the first fails.

    An upstream can't go on from another's events, so the next one has to start over. That is
    possible until the client has been sent any, which for a reply that isn't streamed is the end.
    """
    return (_stream if failover.context.streamed else _hold)(failover, task, usage)


async def _stream(failover: Failover, task: Task, usage: Usage) -> AsyncGenerator[Event, None]:
    async def begin(replica: Replica) -> Stream[Event]:
        return _ask(replica, task)

    async with aclosing(failover.stream(begin, resumable=False)) as events:
        async for event in events:
            if event != PING:
                _count(event, usage)
                yield event


async def _hold(failover: Failover, task: Task, usage: Usage) -> AsyncGenerator[Event, None]:
    """The events, usage and time of first token of the one attempt that reached its end."""
    context = failover.context
    held = HeldEvents()
    first_token = 0.0

    async def begin(replica: Replica) -> Stream[Event]:
        held.clear()
        usage.completion_tokens = 0
        return _ask(replica, task)

    async with aclosing(failover.stream(begin, resumable=True)) as events:
        async for event in events:
            if event == PING:
                continue
            if not held:
                first_token = context.elapsed
            _count(event, usage)
            held.append(event)
            if isinstance(event, Finish):
                break
    if held:
        # Another of the request's choices may have begun earlier.
        context.first_token = min(first_token, context.first_token or first_token)
        context.queued = min(context.queued, context.first_token)
    for event in held:
        yield event


def _ask(replica: Replica, task: Task) -> Stream[Event]:
    refuse_undeclared(task, replica.info)
    return cast(ChatAdapter, replica.adapter).answer(task)


def _count(event: Event, usage: Usage) -> None:
    if isinstance(event, Finish):
        for field in fields(Usage):
            setattr(usage, field.name, getattr(event.usage, field.name))
    else:
        usage.completion_tokens += 1  # an estimate, which counts if the stream breaks
