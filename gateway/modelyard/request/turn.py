"""One turn of a conversation: a chat, its prompt, and the one reply to it."""

from dataclasses import dataclass, field

from modelyard_adapters.contract import ModelInfo, Prompt
from modelyard_adapters.events import Event, Finish, Usage
from modelyard_adapters.tasks import Chat


@dataclass(slots=True)
class Turn:
    chat: Chat
    prompt: Prompt
    info: ModelInfo
    """Of the model that the prompt was rendered for."""
    session: str | None
    usage: Usage
    events: list[Event] = field(default_factory=list)
    """The reply as the client is sent it, less its logprobs."""
    written: str = ""
    """The reply as the engine wrote it, markup and all."""

    @property
    def is_first(self) -> bool:
        return not any(message.role == "assistant" for message in self.chat.messages)

    @property
    def finish(self) -> Finish | None:
        """None unless the reply is whole."""
        last = self.events[-1] if self.events else None
        return last if isinstance(last, Finish) else None
