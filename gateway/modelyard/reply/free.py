"""A phase in which the model writes as it likes, for as long as that keeps the guarantees."""

from collections.abc import Mapping
from contextlib import aclosing

from modelyard.output.bodies.json_text import Json
from modelyard.output.format import OutputFormat
from modelyard.output.parser import Parser
from modelyard.output.spans import Span
from modelyard.reply.calls import Call, CallLog
from modelyard.reply.guarantees import Guarantees
from modelyard.reply.raw import RawReply
from modelyard_adapters.events import Event, Reasoning
from modelyard_adapters.tasks import Tool

_MAX_PREAMBLE = 300
"""How many characters of prose a call may follow, before the model is made to answer in JSON."""


class FreePhase:
    """Parses unconstrained text into events, and stops where a guarantee needs a constraint.

    If it ends with a call still open in the log, that call is owed constrained arguments.
    """

    def __init__(
        self,
        raw: RawReply,
        log: CallLog,
        guarantees: Guarantees,
        format: OutputFormat,
        tools: Mapping[str, Tool],
        prefix: str,
    ) -> None:
        self.parser = Parser(format, tools, prefix)
        self.emitted_text = False
        self.refused = False
        """Whether the model began a call that it may not make."""
        self._raw = raw
        self._log = log
        self._guarantees = guarantees
        self._format = format
        self._tools = tools
        self._preamble_left = min(_MAX_PREAMBLE, raw.max_tokens or _MAX_PREAMBLE)
        self._reasoning_end = 0 if self.parser.in_reasoning else None
        self._name_end: int | None = None
        """Where, in this phase's text, the name of the call that is still open ends."""
        self._done = False

    async def run(self) -> None:
        content, emit = self._raw.content, self._raw.emit
        shows_text = not self._guarantees.rules_out_prose
        async with aclosing(self._raw.run(self.parser)) as spans:
            async for span in spans:
                is_content = shows_text and span.kind == "text"
                text = content.write(span.text, span.end) if is_content else content.flush()
                if text:
                    self.emitted_text = True
                    await emit(text)
                if content.stops.found:
                    return
                if not is_content:
                    for event in await self._handle(span):
                        await emit(event)
                    if self._done:
                        break
        self._trim_raw_reply()

    async def _handle(self, span: Span) -> list[Event]:
        call = self._log.current
        match span.kind:
            case "reasoning":
                self._reasoning_end = span.end
                return [Reasoning(span.text)]
            case "reasoning_end":
                self._reasoning_end = span.end
                self._done = self._guarantees.is_decided
            case "text":  # Prose comes here only when it is ruled out, and is dropped.
                self._preamble_left -= len(span.text)
                has_chosen = self._guarantees.is_decided or self._log.count > 0 or "{" in span.text
                self._done = has_chosen or self._preamble_left < 0
            case "name":
                return self._start_call(span)
            case "arguments" if call:
                return call.add(span.text, hold=call.name in self._guarantees.arguments)
            case "call_end" if call:
                return await self._end_call(call)
            case "repair":
                self._log.repairs.append(span.text)
            case "fault" if call:
                call.faulty = True
            case "fault" if not self._raw.cut:
                self._log.faults += 1
        return []

    def _start_call(self, name: Span) -> list[Event]:
        if not self._log.current and not self._guarantees.allows(name.text):
            self._log.faults += 1
            self._done = self.refused = True
            return []
        call = self._log.current or self._log.open(name.text)
        call.faulty = call.name not in self._tools
        self._name_end = name.end
        guaranteed = call.name in self._guarantees.arguments
        # Arguments in JSON can be constrained from their start, which the next phase does.
        self._done = guaranteed and isinstance(self._format.calls.body, Json)
        return call.send()

    async def _end_call(self, call: Call) -> list[Event]:
        if self._raw.cut:
            return call.send()
        schema = self._guarantees.arguments.get(call.name)
        if schema and await schema.problem(call.arguments or "{}"):
            self._log.faults += 1
            call.discard_unsent()
            call.faulty = False  # The fault is counted, and the arguments are written anew.
            self._done = True
            return []
        self._done = self._log.count == self._guarantees.max_calls
        self._name_end = None
        return self._log.close()

    def _trim_raw_reply(self) -> None:
        """Cut the raw reply back to where the next phase has to go on from."""
        raw = self._raw
        if self._name_end is not None:
            raw.keep(self._name_end)
            raw.text += self._format.calls.after_name
        elif self._reasoning_end is not None:
            raw.keep(self._reasoning_end)
            raw.text = self._format.close_reasoning(raw.text)
