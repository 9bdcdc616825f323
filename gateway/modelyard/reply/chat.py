"""Write a chat's reply in phases: free while nothing is at stake, constrained where something is.

Engines enforce nothing but a plain JSON schema. So whatever else has to be written, such as the
end of the reasoning or the start of a call, we write into the draft ourselves.
"""

from contextlib import aclosing

from modelyard.output.bodies.json_text import Json
from modelyard.output.parser import Unparsed
from modelyard.output.values import Values
from modelyard.prompt.dialect import Dialect
from modelyard.prompt.schemas import Schema
from modelyard.reply.calls import Call, CallLog
from modelyard.reply.draft import Draft, Say
from modelyard.reply.free import FreePhase
from modelyard.reply.guarantees import Guarantees, InvalidOutput
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import Job, Prompt
from modelyard_adapters.events import Finish
from modelyard_adapters.tasks import Chat, Task


class ChatWriter:
    def __init__(
        self,
        task: Task,
        chat: Chat,
        promised: Guarantees,
        prompt: Prompt,
        dialect: Dialect,
        generation: Generation,
        say: Say,
    ) -> None:
        self._promised = promised
        self._format = dialect.format
        self._tools = {tool.name: tool for tool in chat.tools}
        last = prompt.segments[-1] if prompt.segments else ""
        self._prompt_end = last[-200:] if isinstance(last, str) else ""
        job = Job(prompt, task.sampling, markers=dialect.format.markers(bool(chat.tools)))
        self._draft = Draft(generation, job, say, task.stop, dialect.stop)
        self._log = CallLog()

    async def write(self) -> Finish:
        """Most replies take only the first phase."""
        draft, promised, log = self._draft, self._promised, self._log
        first = self._free(self._format.begun(self._prompt_end))
        if not promised.is_decided or self._format.may_think(self._prompt_end):
            await first.run()
        owes_a_call = promised.must_call or (promised.closed and first.refused)
        if owes_a_call and not (log.count or draft.over):
            await self._open_call()
        while (call := log.current) and not draft.over:
            await self._arguments(call)
            if log.count != promised.max_calls and not draft.over:
                await self._after(call)
        if promised.answer and not (log.count or draft.over):
            await self._answer(promised.answer)
        elif first.refused and not (first.spoke or log.count or draft.over):
            await self._prose()
        return await draft.finish(log.count > 0, log.faults)

    async def _open_call(self) -> None:
        """Leave a call in the log. Other syntaxes than JSON get a free try."""
        draft, syntax = self._draft, self._format.calls
        start = draft.text + self._format.before_call(self._prompt_end + draft.text)
        if len(self._promised.arguments) > 1 and syntax.name_is_unquoted:
            draft.text = start + syntax.before_name
            await self._free(syntax.before_name).run()
        if not (self._log.count or draft.over) and (name := await self._choose_tool(start)):
            draft.text = start + syntax.spell(name)
            self._log.open(name)
            if not isinstance(syntax.body, Json):
                await self._free(syntax.spell(name)).run()

    def _free(self, begun: str) -> FreePhase:
        return FreePhase(self._draft, self._log, self._promised, self._format, self._tools, begun)

    async def _choose_tool(self, start: str) -> str | None:
        """Have the name written as a JSON string that can only be one of the tools'."""
        draft, names = self._draft, list(self._promised.arguments)
        if len(names) == 1:
            return names[0]
        draft.text = start + self._format.calls.before_name.removesuffix('"').rstrip(" ")
        async for _ in draft.run(Unparsed("name"), {"type": "string", "enum": names}):
            pass
        if draft.cut:
            return None
        if (name := Values().feed(draft.written).get("$")) not in names:
            raise InvalidOutput("The model named none of the tools.")
        return name

    async def _arguments(self, call: Call) -> None:
        draft, schema = self._draft, self._promised.arguments[call.name]
        draft.text = draft.text.rstrip(" ")  # a space belongs to the token after it
        async with aclosing(draft.run(Unparsed("arguments"), schema.decoding)) as spans:
            async for span in spans:
                for event in call.add(span.text):
                    await draft.say(event)
        if not draft.cut:
            await self._promised.check_call(call.name, call.arguments)
            self._log.close()

    async def _after(self, call: Call) -> None:
        """Let the model close a constrained call, and perhaps make another."""
        closer = "}" if self._format.calls.envelope else ""
        self._draft.keep()
        self._draft.text += closer
        phase = self._free(self._format.calls.spell(call.name) + "{}" + closer)
        phase.parser.feed("")  # that call only puts the parser in the right state
        await phase.run()

    async def _answer(self, schema: Schema) -> None:
        draft = self._draft
        draft.text += self._format.before_answer(self._prompt_end + draft.text)
        async with aclosing(draft.run(Unparsed("text"), schema.decoding)) as spans:
            async for span in spans:
                if text := draft.content.write(span.text, span.end):
                    await draft.say(text)
        if not draft.cut:
            await self._promised.check_answer(draft.written)

    async def _prose(self) -> None:
        """The model had only a call to offer, where none is allowed. In a JSON string, it can't."""
        draft, values = self._draft, Values()
        draft.text += self._format.before_answer(self._prompt_end + draft.text)
        async with aclosing(draft.run(Unparsed("text"), {"type": "string"})) as spans:
            async for span in spans:
                if text := draft.content.write(values.feed(span.text).get("$", ""), span.end):
                    await draft.say(text)
                if draft.content.stops.found:
                    return
