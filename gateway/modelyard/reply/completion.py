"""Continue a raw prompt. The client gets all of the text, markup included."""

from contextlib import aclosing
from dataclasses import replace

from modelyard.output.format import OutputFormat
from modelyard.output.parser import Parser, Unparsed
from modelyard.output.spans import Span
from modelyard.reply.guarantees import Guarantees
from modelyard.reply.raw import MAX_CLOSINGS, PROMPT_END, RawReply
from modelyard.request.events import Emit
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import Job, Prompt
from modelyard_adapters.events import Finish, Text
from modelyard_adapters.tasks import Completion, Task


async def complete(
    task: Task,
    asked: Completion,
    guarantees: Guarantees,
    prompt: Prompt,
    format: OutputFormat,
    generation: Generation,
    emit: Emit,
) -> Finish:
    """Write one completion. It takes more than one phase only if a thinking budget runs out."""
    scored = asked.echo and task.sampling.logprobs is not None
    job = Job(prompt, task.sampling, suffix=asked.suffix, score_prompt=scored)
    constraint = guarantees.answer.decoding if guarantees.answer else None
    reader = Unparsed("text")
    if task.sampling.thinking_token_budget is not None and constraint is None:
        job = replace(job, markers=format.markers(tools=False))
        tail = await _text_of(asked.prompt[-PROMPT_END:], generation)
        reader = _Watched(format, format.trailing_marker(tail))
    closer = format.reasoning_markers.close[0]
    raw = RawReply(generation, job, emit, task.stop, (), closer)
    echo = await _text_of(asked.prompt, generation) if asked.echo else None
    for _ in range(1 + MAX_CLOSINGS):
        async with aclosing(raw.run(reader, constraint)) as spans:
            # The echo waits for the engine, so that an early failure keeps its status.
            span = await anext(spans, None)
            if echo is not None:
                await emit(Text(echo, raw.start.prompt_logprobs if raw.start else ()))
            while span:
                if text := raw.content.write(span.text, span.end):
                    await emit(text)
                span = None if raw.content.stops.found else await anext(spans, None)
        if not raw.over_budget or raw.ended:
            break
        raw.keep()
        reader, echo = _Watched(format, closer), None
    if not raw.cut:
        await guarantees.check_answer(raw.written)
    return await raw.finish()


async def _text_of(prompt: str | tuple[int, ...], generation: Generation) -> str:
    return prompt if isinstance(prompt, str) else await generation.detokenize(prompt)


class _Watched(Unparsed):
    """Passes all the text on, but knows when the model is thinking, which a budget needs."""

    def __init__(self, format: OutputFormat, prefix: str) -> None:
        super().__init__("text")
        self._parser = Parser(format, {}, prefix)
        self.in_reasoning = self._parser.in_reasoning

    def feed(self, text: str) -> list[Span]:
        self._parser.feed(text)
        self.in_reasoning = self._parser.in_reasoning
        return super().feed(text)
