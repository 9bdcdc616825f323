"""Continue a raw prompt, where no text is markup."""

from contextlib import aclosing

from modelyard.output.parser import Unparsed
from modelyard.reply.draft import Draft, Say
from modelyard.reply.guarantees import Guarantees
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import Job, Prompt
from modelyard_adapters.events import Finish, Text
from modelyard_adapters.tasks import Completion, Task


async def complete(
    task: Task,
    asked: Completion,
    promised: Guarantees,
    prompt: Prompt,
    generation: Generation,
    say: Say,
) -> Finish:
    scored = asked.echo and task.sampling.logprobs is not None
    job = Job(prompt, task.sampling, suffix=asked.suffix, score_prompt=scored)
    draft = Draft(generation, job, say, task.stop)
    echo = None
    if asked.echo:
        ids = asked.prompt
        echo = ids if isinstance(ids, str) else await generation.detokenize(ids)
    schema = promised.answer.decoding if promised.answer else None
    async with aclosing(draft.run(Unparsed("text"), schema)) as spans:
        # The echo waits for the engine, so that an early failure keeps its status.
        span = await anext(spans, None)
        if echo is not None:
            await say(Text(echo, draft.start.prompt_logprobs if draft.start else ()))
        while span:
            if text := draft.content.write(span.text, span.end):
                await say(text)
            span = None if draft.content.stops.found else await anext(spans, None)
    if not draft.cut:
        await promised.check_answer(draft.written)
    return await draft.finish()
