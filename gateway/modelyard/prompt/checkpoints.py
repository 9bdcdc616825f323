"""Checkpoints: the places in a prompt at which later prompts are likely to part from it.

A new conversation parts where the first user message begins, an edited one where a later user
message does, and the next turn at the generation prompt. Rendering each of those histories would
cost several times the request's CPU. So the template's framing is learned once, and searched for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

from modelyard.output.detection.probe import (
    ANSWER,
    NAME,
    QUESTION,
    Probe,
    Render,
    shared_end,
    shared_start,
)
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.messages import content_parts
from modelyard_adapters.tasks import Chat, Message, Role, Tool, ToolCall

RECENT_TURNS = 2

_SEARCHED_LENGTH = 64
"""How much of a message is searched for. A backward search can cost this for each character."""
_BEFORE_LENGTH = 200
_AFTER_LENGTH = 8
"""How much of the markup after a message is searched for. The rest depends on the next one."""
_EFFORTS = (None, "none", "high")
_SAID = "probe_said"
_SYSTEM = Message("system", "Rules")
_QUESTION, _ANSWER = Message("user", QUESTION), Message("assistant", ANSWER)
_CALL = Message("assistant", calls=(ToolCall("probe0001", NAME, "{}"),))
_USER, _RESULT = Message("user", _SAID), Message("tool", _SAID, call_id="probe0001")


@dataclass(frozen=True, slots=True)
class _Frame:
    """The template's own text on each side of a user's."""

    before: str
    after: str

    def locate(self, message: Message, find: Callable[[str], int]) -> int:
        """Where a message's content begins, or 0 if it is not found."""
        for before, rest in self._spellings(message):
            if (before or rest) and (found := find(before + rest)) >= 0:
                return found + len(before)
        return 0

    def _spellings(self, message: Message) -> Iterator[tuple[str, str]]:
        """The ways in which the template may have written the message's start, the surest first.

        A template may trim a message, or join it to its neighbours.
        """
        content = next(iter(content_parts(message.content)), "")
        if not isinstance(content, str):
            yield self.before.rstrip(), ""
            return
        for text in dict.fromkeys((content[:_SEARCHED_LENGTH], content.strip()[:_SEARCHED_LENGTH])):
            closed = (text + self.after)[:_SEARCHED_LENGTH]
            yield from ((self.before, closed), (self.before, text), ("", closed))
        yield "", text


class Framing:
    """What one template writes around a user's text, and after the last message."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._tools = (Probe(render).tool,)
        self._first = self._frame([_USER], [_SYSTEM, _USER])
        self._later = self._frame(
            [_QUESTION, _ANSWER, _USER],
            [_QUESTION, Message("assistant", "Other"), _USER, _ANSWER, _QUESTION],
        )
        self._endings = self._find_endings()
        self.delimiters = tuple(self._delimiters())

    def checkpoints(self, text: str, users: Sequence[Message]) -> tuple[int, ...]:
        """The places in a prompt that has these user messages.

        Text that imitates a turn can move a place, which at worst wastes that checkpoint.
        """
        places, earlier = {self._before_generation_prompt(text)}, text
        if users:
            places.add(self._first.locate(users[0], text.find))
        for message in reversed(users[1:][-RECENT_TURNS:]):
            if place := self._later.locate(message, earlier.rfind):
                places.add(place)
                earlier = text[: place - 1]
        return tuple(sorted({_before_spaces(text, place) for place in places} - {0}))

    def _before_generation_prompt(self, text: str) -> int:
        """Where the generation prompt begins.

        A template argument may give an ending that no probe saw. It is taken to be as long as the
        longest.
        """
        for ending, unshared in self._endings.items():
            if text.endswith(ending):
                return len(text) - unshared
        return max(len(text) - max(map(len, self._endings), default=0), 0)

    def _frame(self, *histories: Sequence[Message]) -> _Frame:
        """The text around the marked message that all of these histories have."""
        variants = product(histories, ((), self._tools), _EFFORTS)
        texts = (self._text(history, tools, effort) for history, tools, effort in variants)
        parts = [text.partition(_SAID) for text in texts if _SAID in text]
        if not parts:
            return _Frame("", "")
        before = reduce(shared_end, (before[-_BEFORE_LENGTH:] for before, _, _ in parts))
        after = reduce(shared_start, (after[:_AFTER_LENGTH] for _, _, after in parts))
        return _Frame(before, after)

    def _find_endings(self) -> dict[str, int]:
        """Each text that follows the last message's, and how much of it the next prompt may lack.

        That is the generation prompt, and more where a last turn is closed in a way of its own.
        """
        endings = {}
        for history, effort in product(([_USER], [_QUESTION, _CALL, _RESULT]), _EFFORTS):
            history = [_SYSTEM, *history]
            ending = self._text(history, self._tools, effort).partition(_SAID)[2]
            bare = self._text(history, self._tools, effort, opened=False)
            longer = self._text([*history, _CALL, _RESULT], self._tools, effort)
            others = (text.partition(_SAID)[2] for text in (bare, longer))
            endings[ending] = len(ending) - len(reduce(shared_start, others, ending))
        return {
            text: endings[text] for text in sorted(filter(None, endings), key=len, reverse=True)
        }

    def _delimiters(self) -> Iterator[tuple[Role, str]]:
        """The text that opens a user's turn, and a tool's if that begins in the same way."""
        first, later = self._first.before, self._later.before
        if not (user := shared_end(first, later).strip() or later.strip()):
            return
        # Some templates write a tool's result as a user's turn, with more after the opening.
        before_result = self._text([_QUESTION, _CALL, _RESULT], self._tools).partition(_SAID)[0]
        _, as_user, more = before_result.rpartition(QUESTION)[2].rpartition(user)
        if as_user and more.strip():
            yield "tool", user + more.rstrip()
        yield "user", user

    def _text(
        self,
        messages: Sequence[Message],
        tools: tuple[Tool, ...],
        effort: str | None = None,
        opened: bool = True,
    ) -> str:
        try:
            return self._render(Chat(tuple(messages), tools, reasoning_effort=effort), opened)
        except InvalidRequest:
            return ""


def _before_spaces(text: str, place: int) -> int:
    """A place moved back over whitespace, which a tokenizer joins to the word after it."""
    tail = text[max(place - 8, 0) : place]
    return place - len(tail) + len(tail.rstrip())
