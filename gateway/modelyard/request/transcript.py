"""A request's text at each step. Only a request that has a transcript pays for keeping it."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from modelyard.request.events import Emit, Write, without_logprobs
from modelyard_adapters.contract import Prompt
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.events import Event, Finish
from modelyard_adapters.tasks import Chat, Completion, Task


class Phase(Protocol):
    texts: list[str]
    """What the model wrote in this phase."""

    @property
    def text(self) -> str:
        """That, after what was kept from earlier phases and what the gateway added to it."""


@dataclass(slots=True)
class Try:
    """One writing of a choice. Another follows if it breaks a guarantee."""

    first_phase: int
    events: list[Event] = field(default_factory=list)
    """Without their logprobs."""
    finish: Finish | None = None
    failure: str | None = None


@dataclass(slots=True)
class Choice:
    phases: Sequence[Phase]
    """Those of all its tries. An upstream's reply has none."""
    tries: list[Try] = field(default_factory=list)


@dataclass(slots=True)
class Transcript:
    body: bytes | None = None
    input: Chat | Completion | None = None
    """The first choice's, as the model was given it."""
    prompt: Prompt | None = None
    choices: list[Choice] = field(default_factory=list)

    def restart(self) -> None:
        self.input, self.prompt, self.choices = None, None, []

    def record(
        self, write: Write, task: Task, prompt: Prompt | None, phases: Sequence[Phase]
    ) -> Write:
        """Add a choice, and return a `write` that fills it in. `phases` grows as that runs."""
        if not self.choices:
            self.input, self.prompt = task.input, prompt
        self.choices.append(choice := Choice(phases))

        async def write_and_record(task: Task, emit: Emit) -> Finish:
            choice.tries.append(this := Try(len(phases)))

            def take(event: Event) -> Awaitable[None]:
                this.events.append(without_logprobs(event))
                return emit(event)

            try:
                this.finish = await write(task, take)
            except ModelyardError as error:
                this.failure = error.reason
                raise
            return this.finish

        return write_and_record
