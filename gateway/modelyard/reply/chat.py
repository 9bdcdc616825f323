"""Write a chat's reply in phases, each of them free or under a constraint.

Engines enforce only a plain JSON schema or pattern. So whatever else has to be written, such as the
end of the reasoning or the start of a call, the gateway writes into the raw reply itself.
"""

from contextlib import aclosing
from dataclasses import replace

from modelyard.output.bodies.json_text import Json
from modelyard.output.parser import Unparsed
from modelyard.output.values import Values
from modelyard.prompt.chat_format import ChatFormat
from modelyard.reply.calls import Call, CallLog
from modelyard.reply.free import FreePhase
from modelyard.reply.guarantees import Guarantees, InvalidOutput
from modelyard.reply.raw import MAX_CLOSINGS, PROMPT_END, RawReply
from modelyard.request.events import Emit
from modelyard.routing.generation import Generation
from modelyard.schemas import Regex, Schema
from modelyard_adapters.contract import Job, Prompt
from modelyard_adapters.events import Finish
from modelyard_adapters.tasks import Chat, Task


class ChatWriter:
    """Decides which phases one choice takes, and runs them."""

    def __init__(
        self,
        task: Task,
        chat: Chat,
        guarantees: Guarantees,
        prompt: Prompt,
        chat_format: ChatFormat,
        generation: Generation,
        emit: Emit,
    ) -> None:
        self._guarantees = guarantees
        self._format = chat_format.output_format
        self._tools = {tool.name: tool for tool in chat.tools}
        last = prompt.segments[-1] if prompt.segments else ""
        self._prompt_end = last[-PROMPT_END:] if isinstance(last, str) else ""
        markers = self._format.markers(bool(chat.tools))
        job = Job(prompt, task.sampling, markers=markers, prediction=chat.prediction)
        self._closer = self._format.reasoning_markers.close[0]
        self._raw = RawReply(generation, job, emit, task.stop, chat_format.stop, self._closer)
        self._log = CallLog()

    async def write(self) -> Finish:
        """Run the free phase, and then those that the guarantees still need. Most need none."""
        raw, guarantees, log = self._raw, self._guarantees, self._log
        if guarantees.answer:
            raw.check(guarantees.answer.decoding)
        free: list[FreePhase] = []
        if not guarantees.is_decided or self._format.may_think(self._prompt_end):
            free = await self._write_freely()
        refused = any(phase.refused for phase in free)
        said_nothing = not any(phase.emitted_text for phase in free)
        owes_an_answer = said_nothing and (refused or raw.over_budget)
        owes_a_call = guarantees.must_call or (guarantees.restricts_tools and refused)
        if owes_a_call and not (log.count or raw.ended):
            await self._open_call()
        while (call := log.current) and not raw.ended:
            await self._write_arguments(call)
            if log.count != guarantees.max_calls and not raw.ended:
                await self._close_call(call)
        if guarantees.answer and not (log.count or raw.ended):
            await self._write_constrained_answer(guarantees.answer)
        elif owes_an_answer and not (log.count or raw.ended):
            await self._write_plain_answer()
        finish = await raw.finish(called=log.count > 0)
        return replace(finish, faults=log.faults, repairs=tuple(log.repairs))

    async def _write_freely(self) -> list[FreePhase]:
        """Run the first phase, and another each time that the thinking budget ends one."""
        raw = self._raw
        phases = [self._free_phase(self._format.trailing_marker(self._prompt_end))]
        await phases[0].run()
        for closing in range(1, MAX_CLOSINGS + 1):
            if not raw.over_budget or raw.ended or self._guarantees.is_decided:
                break
            # Opening the answer keeps a model from thinking on, but also from calling a tool.
            if self._tools and closing < MAX_CLOSINGS:
                opening = self._format.turn
            else:
                opening = self._format.before_answer(self._prompt_end + raw.text)
            raw.text += opening
            phases.append(self._free_phase(self._closer + opening))
            await phases[-1].run()
        return phases

    async def _open_call(self) -> None:
        """Start the call that the model owes. Unless it is JSON, the model first tries freely."""
        raw, syntax = self._raw, self._format.calls
        start = raw.text + self._format.before_call(self._prompt_end + raw.text)
        if len(self._guarantees.arguments) > 1 and syntax.name_is_unquoted:
            raw.text = start + syntax.before_name
            await self._free_phase(syntax.before_name).run()
        if self._log.count or raw.ended:
            return
        if name := await self._choose_tool(start):
            raw.text = start + syntax.opening(name)
            self._log.open(name)
            if not isinstance(syntax.body, Json):
                await self._free_phase(syntax.opening(name)).run()

    def _free_phase(self, prefix: str) -> FreePhase:
        return FreePhase(self._raw, self._log, self._guarantees, self._format, self._tools, prefix)

    async def _choose_tool(self, start: str) -> str | None:
        """Have the name written as a JSON string that can only be one of the tools'."""
        raw, names = self._raw, list(self._guarantees.arguments)
        if len(names) == 1:
            return names[0]
        raw.text = start + self._format.calls.before_name.removesuffix('"').rstrip(" ")
        async for _ in raw.run(Unparsed("name"), {"type": "string", "enum": names}):
            pass
        if raw.cut:
            return None
        if (name := Values().feed(raw.written).get("$")) not in names:
            raise InvalidOutput("The model named none of the tools.")
        return name

    async def _write_arguments(self, call: Call) -> None:
        raw, schema = self._raw, self._guarantees.arguments[call.name]
        raw.text = raw.text.rstrip(" ")  # a space belongs to the token after it
        async with aclosing(raw.run(Unparsed("arguments"), schema.decoding)) as spans:
            async for span in spans:
                for event in call.add(span.text):
                    await raw.emit(event)
        if not raw.cut:
            await self._guarantees.check_call(call.name, call.arguments)
            self._log.close()

    async def _close_call(self, call: Call) -> None:
        """Let the model close a constrained call, and perhaps make another."""
        closer = "}" if self._format.calls.envelope else ""
        self._raw.keep()
        self._raw.text += closer
        phase = self._free_phase(self._format.calls.opening(call.name) + "{}" + closer)
        phase.parser.feed("")  # This drops the prefix's spans, which only set the parser's state.
        await phase.run()

    async def _write_constrained_answer(self, answer: Schema | Regex) -> None:
        raw = self._raw
        raw.text += self._format.before_answer(self._prompt_end + raw.text)
        async with aclosing(raw.run(Unparsed("text"), answer.decoding)) as spans:
            async for span in spans:
                if text := raw.content.write(span.text, span.end):
                    await raw.emit(text)
        if not raw.cut:
            await self._guarantees.check_answer(raw.written)

    async def _write_plain_answer(self) -> None:
        """Have the model answer inside a JSON string, where it can neither call nor think."""
        raw, values = self._raw, Values()
        raw.text += self._format.before_answer(self._prompt_end + raw.text)
        async with aclosing(raw.run(Unparsed("text"), {"type": "string"})) as spans:
            async for span in spans:
                if text := raw.content.write(values.feed(span.text).get("$", ""), span.end):
                    await raw.emit(text)
                if raw.content.stops.found:
                    return
