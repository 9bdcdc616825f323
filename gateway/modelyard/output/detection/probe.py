"""Render known replies through a template, which shows the markup that its model writes."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from modelyard.output.layout import TOKEN
from modelyard_adapters.tasks import Chat, Message, Tool, ToolCall

Render = Callable[[Chat, bool], str]
"""The model's own template, given a chat and whether to add the generation prompt."""

QUESTION, REASONING, ANSWER = "probe_question", "probe_reasoning", "probe_answer"
NAME = "probe_tool"
ARGUMENTS = {"probe_key_a": "probe_value_a", "probe_key_b": "probe_value_b"}


class Probe:
    """Renders a chat of one question and one tool. What the template refuses comes out empty."""

    def __init__(self, render: Render) -> None:
        self._render = render
        properties = {key: {"type": "string", "description": "A value."} for key in ARGUMENTS}
        schema = {"type": "object", "properties": properties, "required": list(ARGUMENTS)}
        self.tool = Tool(NAME, "A tool.", schema)
        self._chat = Chat((Message("user", QUESTION),), (self.tool,))

    def prompt(self, tools: bool = True, **variables: bool) -> str:
        chat = Chat(
            self._chat.messages, self._chat.tools if tools else (), template_kwargs=variables
        )
        return self._text(chat, generation_prompt=True)

    def history(self, *messages: Message) -> str:
        return self._text(replace(self._chat, messages=(*self._chat.messages, *messages)))

    def reply(self, message: Message) -> tuple[str, str]:
        """A turn, split into what the generation prompt also has, and the model's own part."""
        prompt = self.prompt().rpartition(QUESTION)[2]
        turn = self.history(message).rpartition(QUESTION)[2]
        shared = shared_start(prompt, turn)
        return shared, turn[len(shared) :]

    def calls(self, count: int) -> str:
        """What the model writes to call the tool so many times."""
        calls = (ToolCall(f"probe000{n}", NAME, json.dumps(ARGUMENTS)) for n in range(count))
        _, written = self.reply(Message("assistant", calls=tuple(calls)))
        # Where the prompt puts something before the turn, its last token is not yet shared.
        last = re.search(f"({TOKEN})$", self.prompt())
        return written.removeprefix(last[0]) if last else written

    def hide_turn_end(self, text: str) -> str:
        """The text without what ends the turn, as an engine would return it."""
        plain = self.history(Message("assistant", ANSWER)).rpartition(ANSWER)[2]
        text = text.removesuffix(shared_end(text, plain))
        ends = re.findall(TOKEN, self._between_turns)
        while end := next(filter(text.rstrip().endswith, ends), None):
            text = text.rstrip().removesuffix(end)
        return text.replace(ends[0], "") if ends else text

    @cached_property
    def _between_turns(self) -> str:
        history = self.history(Message("assistant", ANSWER), Message("user", QUESTION))
        return history.rpartition(ANSWER)[2].partition(QUESTION)[0]

    def _text(self, chat: Chat, generation_prompt: bool = False) -> str:
        try:
            return self._render(chat, generation_prompt)
        except Exception:  # a template may refuse anything, in any way
            return ""


def shared_start(first: str, second: str) -> str:
    return "".join(_common_start(_pieces(first), _pieces(second)))


def shared_end(first: str, second: str) -> str:
    backwards = _common_start(reversed(_pieces(first)), reversed(_pieces(second)))
    return "".join(reversed(backwards))


def _pieces(text: str) -> list[str]:
    """Markers, words and other characters: the units in which two renderings may differ."""
    return re.findall(rf"{TOKEN}|\w+|.", text, re.DOTALL)


def _common_start(first: Iterable[str], second: Iterable[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
