"""How a family of models frames its replies, as data. Strings are layouts: see `layout.py`."""

import re
from dataclasses import astuple, dataclass, field
from functools import cached_property

from modelyard.output.bodies import Body
from modelyard.output.bodies.json_text import Json
from modelyard.output.layout import TOKEN, spell, trigger


@dataclass(frozen=True)
class Block:
    """The markers around reasoning or an answer. The first of each is the one that we write."""

    open: tuple[str, ...] = ()
    close: tuple[str, ...] = ()


@dataclass(frozen=True)
class Calls:
    """A run of calls: `open`, then `head`, `body` and `tail` for each call, then `close`."""

    open: tuple[str, ...]
    """What starts a run, also in the midst of text."""
    head: str
    """A call as far as its arguments. One that is the start of a JSON object is read as JSON."""
    body: Body = field(default_factory=Json)
    tail: tuple[str, ...] = ()
    close: tuple[str, ...] = ()
    lead: tuple[str, ...] = ()
    """What starts a run only where a part begins. After an empty one, only offered names count."""

    @cached_property
    def envelope(self) -> tuple[str, ...]:
        """The keys of the name and the arguments, if a call is one JSON object."""
        keys = re.fullmatch(r'\{.*"(\w+)": ?"\{name\}", ?"(\w+)": ?', self.head)
        return keys.groups() if keys else ()

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        """What interrupts text, because a call may begin there."""
        bare = [self.head] if "" in self.lead and self.head.startswith("<") else []
        return tuple(map(trigger, (*self.open, *bare)))

    @cached_property
    def enders(self) -> tuple[str, ...]:
        """Markup that ends the arguments, even if the model left them unfinished."""
        return tuple(map(trigger, (*self.tail, *self.close, *self.open)))

    @property
    def before_name(self) -> str:
        return spell(self._opening.partition("{name}")[0], "")

    @property
    def name_is_unquoted(self) -> bool:
        """Whether a name comes after markup in which a JSON string would look out of place."""
        return not self.before_name.endswith('"') and bool(self.before_name)

    @property
    def after_name(self) -> str:
        """What is left of the head once the parser has reported a name."""
        if self.envelope:
            return self.head.partition('{name}"')[2]
        return self.head[len(self.head.rstrip()) :]

    def spell(self, name: str) -> str:
        """A first call, as far as its arguments."""
        return spell(self._opening, name)

    @property
    def _opening(self) -> str:
        return (*self.lead, *self.open)[0] + self.head


@dataclass(frozen=True)
class Format:
    calls: Calls
    thinking: Block | None = None
    """None leaves it to detection."""
    answer: Block = Block()
    turn: str = ""
    """What each part begins with, if each is a message of its own."""
    tokens: tuple[str, ...] = ()
    """Control tokens in calls that the layouts don't show as such."""
    native: bool = True
    """Whether the template knows tools. If not, the built-in prompt and history are used."""

    @cached_property
    def thoughts(self) -> Block:
        """Some models think although their template shows no sign of it."""
        return self.thinking or Block(("<think>",), ("</think>",))

    def markers(self, tools: bool) -> frozenset[str]:
        """The control tokens that the engine must spell out, with or without tools on offer."""
        return self._all_markers if tools else self._framing_markers

    @cached_property
    def _framing_markers(self) -> frozenset[str]:
        return _tokens((astuple(self.thoughts), astuple(self.answer), self.turn))

    @cached_property
    def _all_markers(self) -> frozenset[str]:
        return self._framing_markers | _tokens(astuple(self.calls)) | {*self.tokens}

    def begun(self, prompt: str) -> str:
        """The marker with which a prompt has opened or closed the reasoning, if it has."""
        markers = (*self.thoughts.open, *self.thoughts.close)
        return next((marker for marker in markers if _ends_with(prompt, (marker,))), "")

    def may_think(self, prompt: str) -> bool:
        """Whether reasoning is to be expected after a prompt."""
        closed = self.answer.open or self.thoughts.close
        if _ends_with(prompt, self.thoughts.open):
            return True
        return self.thinking is not None and not _ends_with(prompt, closed)

    def close_thought(self, text: str) -> str:
        """Reasoning, ended as the template would end it, whether or not the model did."""
        closer = self.thoughts.close[0]
        return text.removesuffix(closer.strip()).rstrip("\n") + closer

    def before_answer(self, text: str) -> str:
        """What must follow `text` for the answer to be next."""
        if not self.answer.open or _ends_with(text, self.answer.open):
            return ""
        return self.before_call(text) + self.answer.open[0]

    def before_call(self, text: str) -> str:
        """What must follow `text` for a new part to be next."""
        if _ends_with(text, self.answer.open):
            return "".join(self.answer.close[:1]) + self.turn
        return "" if _ends_with(text, (self.turn,)) else self.turn


def _ends_with(text: str, markers: tuple[str, ...]) -> bool:
    return text.rstrip().endswith(tuple(marker.strip() for marker in markers))


def _tokens(data: object) -> frozenset[str]:
    if isinstance(data, tuple):
        return frozenset().union(*map(_tokens, data))
    return frozenset(re.findall(TOKEN, data) if isinstance(data, str) else ())
