"""One choice's events, and the promises that hold for them on every engine."""

from collections.abc import Awaitable

from modelyard.prompt.dialect import Dialect
from modelyard.reply.chat import ChatWriter
from modelyard.reply.completion import complete
from modelyard.reply.draft import Say
from modelyard.reply.guarantees import Guarantees, check
from modelyard.reply.upstream import verify
from modelyard.routing.generation import Generation
from modelyard_adapters.contract import Prompt
from modelyard_adapters.events import Finish
from modelyard_adapters.tasks import Completion, Task

__all__ = ["Guarantees", "Say", "check", "verify", "write"]


def write(
    task: Task,
    promised: Guarantees,
    prompt: Prompt,
    dialect: Dialect,
    generation: Generation,
    say: Say,
) -> Awaitable[Finish]:
    """Have a prompt adapter write one choice. Its last event is returned, not said."""
    if isinstance(task.input, Completion):
        return complete(task, task.input, promised, prompt, generation, say)
    return ChatWriter(task, task.input, promised, prompt, dialect, generation, say).write()
