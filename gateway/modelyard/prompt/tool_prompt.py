"""The built-in tool prompt, in Hermes' style, for a model whose template leaves tools out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from modelyard.output.detection.probe import NAME, Probe, Render
from modelyard.prompt.tools import in_tags, read_arguments, results_as_user, write_tool
from modelyard_adapters.messages import Content, join, split_opening
from modelyard_adapters.tasks import Chat, Message, ToolCall

_LISTING = "You are a function calling assistant. You have these tools:\n<tools>\n{}\n</tools>\n"
_HERMES = (
    "To call a tool, reply with its name and arguments as JSON in <tool_call></tool_call> tags."
)
# Small models follow an example where they ignore a rule. The greeting keeps them from calling
# a tool for everything, and the answer keeps them from repeating a result as it stands.
_EXAMPLE = (
    Message("user", "Hello! My next question is only an example."),
    Message("assistant", "Hello! How can I help?"),
    Message("user", "What is the population of Lima?"),
    Message("assistant", calls=(ToolCall("", "get_population", '{"city": "Lima"}'),)),
    Message("tool", '{"population": 10092000}'),
    Message("assistant", "The population of Lima is 10,092,000."),
)
_NO_CALLS = "(Answer in your own words now. Do not call a tool.)"


@dataclass(frozen=True, slots=True)
class ToolPrompt:
    """What the gateway has to write about tools, because the template doesn't."""

    how_to_call: str | None
    """None if the template describes the tools itself."""
    writes_calls: bool
    """Whether the gateway writes past calls and their results, as text."""

    def apply(self, chat: Chat) -> Chat:
        messages: Sequence[Message] = chat.messages
        if chat.tools and chat.steer_tools:
            messages = self._with_instructions(chat)
        if self.writes_calls and any(m.calls or m.role == "tool" for m in messages):
            messages = [_with_calls_as_text(message) for message in messages]
            is_built_in = self.how_to_call is not None
            messages = results_as_user(messages, _in_words if is_built_in else in_tags)
        tools = () if self.writes_calls and self.how_to_call else chat.tools
        if messages is chat.messages and tools == chat.tools:
            return chat
        return replace(chat, messages=tuple(messages), tools=tools)

    def _with_instructions(self, chat: Chat) -> list[Message]:
        messages = list(chat.messages)
        last = messages[-1]
        if chat.tool_choice == "none" and last.role != "assistant":
            # Taking the tools away would change the prompt's start, and lose the whole cache.
            messages[-1] = replace(last, content=join((last.content, _NO_CALLS)))
        if not self.how_to_call:
            return messages
        tools = (json.dumps(write_tool(t)["function"], ensure_ascii=False) for t in chat.tools)
        instructions = _LISTING.format("\n".join(tools)) + self.how_to_call
        head, rest = split_opening(messages)
        system = Message("system", join([*(message.content for message in head), instructions]))
        # After the example, a small model meets a question with a call, whatever it is told.
        misleads = chat.tool_choice == "none" and last.role != "tool"
        example = _EXAMPLE if self.writes_calls and not misleads else ()
        return [system, *example, *rest]


def find_tool_prompt(render: Render, native: bool) -> ToolPrompt:
    """Probe a template for what it leaves unwritten about tools.

    `native` says whether the model's output is read in a call format of its own.
    """
    if not native:
        return ToolPrompt(_HERMES, writes_calls=True)
    probe = Probe(render)
    call = probe.hide_turn_end(probe.calls(1))
    if NAME in probe.prompt():
        return ToolPrompt(None, writes_calls=NAME not in call)
    # DeepSeek's templates write calls, but leave it to the system message to list the tools.
    sample = call.replace(NAME, "tool_name").replace("probe_", "")
    return ToolPrompt(f"Call a tool like this:\n{sample}", writes_calls=False)


def _in_words(result: Content) -> Content:
    """A result after a plain label, since small models that see one in tags imitate the tags."""
    return join(("The tool returned:", result), "\n")


def _with_calls_as_text(message: Message) -> Message:
    if not message.calls:
        return message
    content = join((message.content, *map(_call_text, message.calls)), "\n")
    return replace(message, content=content, calls=())


def _call_text(call: ToolCall) -> str:
    body = {"name": call.name, "arguments": read_arguments(call.arguments)}
    return f"<tool_call>\n{json.dumps(body, ensure_ascii=False)}\n</tool_call>"
