"""Find a template's quirks, by rendering short conversations and seeing what comes through."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from modelyard.prompt.template.quirks import Quirks
from modelyard_adapters.tasks import Chat, Message, Tool, ToolCall

Render = Callable[[Chat, Quirks], str]
"""Renders a chat with some quirks applied. It gives nothing if the template fails."""

_GARBLED = r"""'key': |\\"key\\"|type['"]: ['"](text|thinking)"""
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan", None)


def find_quirks(render: Render) -> Quirks:
    """Each quirk is adopted only if a probe is lost without it."""
    prober = _Prober(render)
    prober.probe_roles()
    prober.probe_tools()
    prober.probe_reasoning()
    prober.probe_gaps()
    return prober.quirks


def _tool() -> Tool:
    place = {"type": "string", "description": "A place."}
    schema = {"type": "object", "properties": {"key": place}, "required": ["key"]}
    return Tool("probe_tool", "Probes a place.", schema)


def _call(number: int = 1, call_id: str = "") -> ToolCall:
    return ToolCall(call_id or f"probe000{number}", "probe_tool", f'{{"key": "Value{number}"}}')


class _Prober:
    """Gathers one template's quirks. Each probe is rendered with those that were found before."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self.quirks = Quirks()

    def probe_roles(self) -> None:
        question, answer = _message("user", 1), _message("assistant", 2)
        follow_up = _message("user", 3)
        system, developer = _message("system", 4), _message("developer", 5)
        self._adopt([question], ["Text1"], {"parts": True}, {"tool_list": True})
        self._adopt([question, answer, follow_up], ["Text2"], {"always_reasoning": True})
        self._adopt([question, follow_up], ["Text1", "Text3"], {"alternates": True})
        self._adopt([answer, follow_up], ["Text2", "Text3"], {"alternates": True})
        self._adopt([question, Message("assistant"), follow_up], ["Text3"], {"no_empty_turn": True})
        late = ["Text4", "Text2", "Text6", "Text3"]
        self.quirks = replace(
            self.quirks,
            no_system=not self._shows([system, question], ["Text4", "Text1"]),
            no_late_system=not self._shows(
                [system, question, answer, _message("system", 6), follow_up], late
            ),
            no_developer=not self._knows_developer([developer, question], ["Text5", "Text1"]),
            no_late_developer=not self._knows_developer(
                [question, answer, developer, follow_up], ["Text2", "Text5", "Text3"]
            ),
        )

    def probe_tools(self) -> None:
        self._adopt(
            _exchange(_call()),
            ["Value1"],
            {"text_arguments": True},
            {"null_content": True},
            {"null_content": True, "text_arguments": True},
            {"no_results": True},
        )
        self._adopt(_exchange(_call()), ["Result1"], {"no_results": True})
        self._adopt(_exchange(_call(1, "call_of_any_length")), ["Value1"], {"short_ids": True})
        both = _exchange(_call(1), _call(2))
        self._adopt(both, ["Value1", "Value2", "Result2"], {"single_calls": True})
        interrupted = [*_exchange(_call()), _message("user", 3)]
        self._adopt(interrupted, ["Text3"], {"alternates": True})
        question, call, result = _exchange(_call())
        named = [question, replace(call, name="agent"), result]
        self._adopt(named, ["Value1"], {"no_caller_name": True})
        prefaced = [question, replace(call, content="Text2"), result]
        self._adopt(prefaced, ["Value1"], {"null_content": True})
        self.quirks = replace(self.quirks, no_preface=not self._shows(prefaced, ["Text2"]))
        instructed = [_message("system", 4), question, call, result]
        self._adopt(instructed, ["Text4"], {"drops_system": True})

    def probe_reasoning(self) -> None:
        question, call, result = _exchange(_call())
        with_reasoning = replace(call, reasoning="Thought")
        fields = [{"reasoning_field": field} for field in _REASONING_FIELDS]
        self._adopt([question, with_reasoning, result], ["Thought"], *fields)
        with_text = replace(with_reasoning, content="Text2")
        self._adopt([question, with_text, result], ["Value1"], {"reasoning_or_content": True})

    def probe_gaps(self) -> None:
        """Find what is lost in silence. What is refused gets a second try when it is sent."""
        question, call, result = _exchange(_call())
        for messages, expected, fix in (
            ([_message("system", 4)], "Text4", "no_bare_system"),
            ([call, result], "Value1", "no_opening_call"),
            ([question, result], "Result1", "paired_results"),
        ):
            if self._text(messages):
                self._adopt(messages, [expected], {fix: True})

    def _adopt(self, messages: list[Message], expected: list[str], *fixes: dict[str, Any]) -> None:
        """If the expected texts don't come out, adopt the first fix with which they do."""
        for fix in ({}, *fixes):
            if self._shows(messages, expected, **fix):
                self.quirks = replace(self.quirks, **fix)
                return

    def _knows_developer(self, messages: list[Message], expected: list[str]) -> bool:
        # Many templates print any role that they are given. That is not knowing it.
        made_up = [replace(m, role="stranger") if m.role == "developer" else m for m in messages]  # type: ignore[arg-type]
        echo = self._text(made_up).replace("stranger", "developer").replace("Stranger", "Developer")
        return self._shows(messages, expected) and self._text(messages) != echo

    def _shows(self, messages: list[Message], expected: list[str], **fix: Any) -> bool:
        """Whether these texts come out in order, and neither as Python nor encoded twice."""
        text = self._text(messages, **fix)
        places = [text.find(word) for word in expected]
        garbled = re.search(_GARBLED, text)
        return not garbled and -1 not in places and places == sorted(places)

    def _text(self, messages: Sequence[Message], **fix: Any) -> str:
        tools = (_tool(),) if any(message.calls for message in messages) else ()
        return self._render(Chat(tuple(messages), tools), replace(self.quirks, **fix))


def _message(role: Any, number: int) -> Message:
    return Message(role, f"Text{number}")


def _exchange(*calls: ToolCall) -> list[Message]:
    results = [Message("tool", f"Result{n}", call_id=call.id) for n, call in enumerate(calls, 1)]
    return [_message("user", 1), Message("assistant", calls=calls), *results]
