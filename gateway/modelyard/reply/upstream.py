"""Hold an upstream that parses its own output to the same guarantees."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from modelyard.reply.calls import CallLog
from modelyard.reply.guarantees import Guarantees, InvalidOutput
from modelyard.request.events import Emit
from modelyard_adapters.events import CallArguments, CallStart, Event, Finish, Text
from modelyard_adapters.remote.failures import broke_off


async def verify(guarantees: Guarantees, events: AsyncGenerator[Event, None], emit: Emit) -> Finish:
    """Emit the same events, less any calls beyond the limit. A broken guarantee is an error."""
    verifier = _Verifier(guarantees)
    async with aclosing(events):
        async for event in events:
            for verified in await verifier.take(event):
                if isinstance(verified, Finish):
                    return verified
                await emit(verified)
    raise broke_off()


class _Verifier:
    """Checks an upstream's events one by one, and gives those that may be passed on."""

    def __init__(self, guarantees: Guarantees) -> None:
        self._guarantees = guarantees
        self._log = CallLog()
        self._answer: list[str] = []

    async def take(self, event: Event) -> list[Event]:
        call = self._log.current
        if isinstance(event, CallArguments):
            return call.add(event.text) if call else []
        if isinstance(event, Finish) and event.reason in ("length", "content_filter"):
            return [event]
        events = self._log.close()
        if call:
            await self._guarantees.check_call(call.name, call.arguments)
        if isinstance(event, CallStart):
            return events + self._begin(event)
        if isinstance(event, Finish):
            return [*events, await self._finish(event)]
        if isinstance(event, Text) and self._guarantees.answer:
            self._answer.append(event.text)
        return [*events, event]

    def _begin(self, start: CallStart) -> list[Event]:
        if self._log.count == self._guarantees.max_calls:
            if self._guarantees.max_calls == 0:  # Past any other limit, it is no fault.
                self._log.faults += 1
            return []
        if not self._guarantees.allows(start.name):
            raise InvalidOutput("The model called a tool that it was not allowed to.")
        return self._log.open(start.name, start.id).send()

    async def _finish(self, finish: Finish) -> Finish:
        faults = max(finish.faults, self._log.faults)
        if self._log.count:
            return replace(finish, reason="tool_calls", faults=faults)
        if self._guarantees.must_call:
            raise InvalidOutput("The model called no tool, although tool_choice requires one.")
        await self._guarantees.check_answer("".join(self._answer))
        return replace(finish, reason="stop", faults=faults)
