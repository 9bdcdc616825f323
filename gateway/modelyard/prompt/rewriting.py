"""Find the templates in which a new turn changes the text of earlier ones.

Many change the latest reply, or a tool loop once it is over. A few reach further back: they move
the tools or the system message to the latest question, or show the latest reasoning alone.
"""

from collections.abc import Sequence
from dataclasses import replace

from modelyard.output.detection.probe import ANSWER, NAME, Probe, Render
from modelyard_adapters.tasks import Chat, Message, Role, ToolCall

_MARK = "probe_mark"
"""The text of a message in a probe. What the prompt has before it should never change."""


def find_interrupting_roles(render: Render) -> frozenset[Role]:
    """The roles in which a message after a tool's result changes the prompt before it."""
    probe, history = _probe(render), _call_and_result(1, _MARK)
    roles: tuple[Role, ...] = ("system", "developer", "user")
    return frozenset(role for role in roles if _rewrites(probe, history, Message(role, "Text")))


def find_rewriting_roles(render: Render) -> frozenset[Role]:
    """The roles in which the message after a reply changes more than the latest turn."""
    probe = _probe(render, Message("system", "Rules"))
    answer = Message("assistant", ANSWER, "Thought")
    asked = (*_call_and_result(1, "Result"), answer, Message("user", _MARK))
    in_loop, next_call = _call_and_result(1, _MARK), _call_and_result(2, "Result")
    roles: set[Role] = set()
    if _rewrites(probe, asked, answer, Message("user", "Next")):
        roles.add("user")
    if _rewrites(probe, asked, *next_call) or _rewrites(probe, in_loop, *next_call):
        roles.add("tool")
    return frozenset(roles)


def _probe(render: Render, *opening: Message) -> Probe:
    """A probe with thinking on, since some templates write past reasoning only then."""

    def render_thinking(chat: Chat, generation_prompt: bool) -> str:
        chat = replace(chat, messages=(*opening, *chat.messages), reasoning_effort="high")
        return render(chat, generation_prompt)

    return Probe(render_thinking)


def _rewrites(probe: Probe, history: Sequence[Message], *added: Message) -> bool:
    """Whether adding these messages changes the prompt before the history's `_MARK`."""
    start = probe.history(*history).partition(_MARK)[0]
    return not probe.history(*history, *added).startswith(start)


def _call_and_result(number: int, result: str) -> tuple[Message, Message]:
    call = ToolCall(f"probe000{number}", NAME, "{}")
    return Message("assistant", "", "Thought", (call,)), Message("tool", result, call_id=call.id)
