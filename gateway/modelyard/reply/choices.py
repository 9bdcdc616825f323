"""Run a request's choices together, and collect their events into whole replies."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby

from modelyard.request.events import HeldEvents
from modelyard_adapters.events import CallArguments, Event, Reasoning, Text

Send = Callable[[int, Event], Awaitable[None]]
"""Takes each event with the index of its choice. Until it returns, no more output is read."""
Choice = Callable[[], Awaitable[None]]

LOGPROBS_PER_TURN = 64


def interleave(choices: Sequence[Choice], at_once: int) -> Awaitable[None]:
    """Run the choices, `at_once` at a time. More than the model's slots would time out in line."""
    return choices[0]() if len(choices) == 1 else _merge(choices, at_once)


async def _merge(choices: Sequence[Choice], at_once: int) -> None:
    pending = iter(choices)
    workers: list[asyncio.Task[None]] = []
    failures: list[Exception] = []

    def stop() -> None:
        for worker in workers:
            worker.cancel()

    async def work() -> None:
        try:
            for choice in pending:
                await choice()
        except Exception as error:
            failures.append(error)
            stop()  # at once: another choice's first event would cost the failure its status

    try:
        while not failures and len(workers) < min(len(choices), max(at_once, 1)):
            workers.append(asyncio.create_task(work()))
            await asyncio.sleep(0)  # a hundred starts in one turn would stall other streams
        await asyncio.wait(workers)
    except asyncio.CancelledError:
        stop()
        await asyncio.wait(workers)
        raise
    if failures:
        raise failures[0]


def paced(send: Send) -> Send:
    """A `send` that passes logprobs on in small batches, and lets other streams run between.

    A logprob takes as long to encode as dozens of tokens. Those of an echoed prompt all come at
    once, and so do those of a reply that was held back.
    """

    async def send_in_turns(index: int, event: Event) -> None:
        if not (isinstance(event, Text) and event.logprobs):
            await send(index, event)
            return
        for start in range(0, len(event.logprobs), LOGPROBS_PER_TURN):
            logprobs = event.logprobs[start : start + LOGPROBS_PER_TURN]
            await send(index, Text("" if start else event.text, logprobs))
            await asyncio.sleep(0)

    return send_in_turns


class Collector:
    """Keeps the events of each choice, to be joined into whole replies or sent later."""

    def __init__(self) -> None:
        self._choices: dict[int, HeldEvents] = defaultdict(HeldEvents)

    async def send(self, index: int, event: Event) -> None:
        self._choices[index].append(event)

    async def pass_on(self, send: Send) -> None:
        for index, events in self._choices.items():
            if index:
                await asyncio.sleep(0)  # a hundred replies in one turn would stall other streams
            for event in events:
                await send(index, event)

    def joined(self) -> list[list[Event]]:
        """Each choice's events, with every run of text, reasoning or arguments joined into one."""
        return [
            [event for _, run in groupby(events, type) for event in _join(list(run))]
            for _, events in sorted(self._choices.items())
        ]


def _join(run: list[Event]) -> list[Event]:
    text = "".join(e.text for e in run if isinstance(e, Text | Reasoning | CallArguments))
    match run[0]:
        case Text():
            return [Text(text, tuple(p for e in run if isinstance(e, Text) for p in e.logprobs))]
        case Reasoning() | CallArguments() as first:
            return [type(first)(text)]
    return run
