"""Write one choice of a request, and hold it to its guarantees on every engine.

On a prompt adapter, `chat` or `completion` decides which phases the choice takes, `raw` runs each
on the engine, and `free` turns an unconstrained one into events. An upstream's events go through
`upstream` instead. Either way, `retries` has a choice written anew if it breaks its `guarantees`,
and `choices` runs all of a request's together.
"""

from modelyard.prompt.chat_format import ChatFormat
from modelyard.reply.chat import ChatWriter
from modelyard.reply.completion import complete
from modelyard.reply.guarantees import Guarantees, check
from modelyard.reply.retries import until_valid
from modelyard.reply.upstream import verify
from modelyard.request.events import Emit
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import Prompt
from modelyard_adapters.events import Finish
from modelyard_adapters.tasks import Completion, Task

__all__ = ["Guarantees", "check", "until_valid", "verify", "write"]


async def write(
    task: Task,
    guarantees: Guarantees,
    prompt: Prompt,
    chat_format: ChatFormat,
    generation: Generation,
    emit: Emit,
) -> Finish:
    """Have a prompt adapter write one choice. Its last event is returned, not emitted."""
    asked = task.input
    if isinstance(asked, Completion):
        format = chat_format.output_format
        return await complete(task, asked, guarantees, prompt, format, generation, emit)
    writer = ChatWriter(task, asked, guarantees, prompt, chat_format, generation, emit)
    return await writer.write()
