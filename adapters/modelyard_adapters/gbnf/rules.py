"""A grammar under construction."""

import json
import re
import time
from collections.abc import Iterable
from itertools import groupby
from os.path import commonprefix

START = "output"
"""The rule for the whole of what a grammar describes. llguidance keeps `start` for itself."""
MAX_REPEAT = 1000
"""llama-server refuses a count of 2,000."""
_MAX_CHAIN = 100
_MAX_UNROLLED = 100_000
_ROOMY_RULES, _ROOMY_SECONDS = 20_000, 2.0
_PRIMITIVES = r"""
ws ::= "" | " " | "\n" [ \t]{0,40}
hex ::= [0-9a-fA-F]
pair ::= [dD] [89abAB] hex{2} "\\u" [dD] [c-fC-F] hex{2}
unit ::= [0-9a-cA-CefEF] hex{3} | [dD] [0-7] hex{2} | pair
plain ::= [^"\\\x00-\x1F]
escape ::= "\\" ["\\/bfnrt] | "\\u" unit
char ::= plain | escape
chars ::= plain* (escape plain*)*
string ::= "\"" chars "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,18})
exponent ::= [eE] [-+]? [0-9]{1,2}
number ::= integer ("." [0-9]{1,17})? exponent?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" ws (value ("," ws value)* ws)? "]"
object ::= "{" ws (string ":" ws value ("," ws string ":" ws value)* ws)? "}"
value ::= object | array | string | number | boolean | null
"""


class Rules:
    """The rules of one grammar. Equal bodies share one name."""

    def __init__(self, *, counts_escapes: bool = True) -> None:
        self.counts_escapes = counts_escapes
        """Whether a string's length is enforced even once it has an escape.

        XGrammar repeats a class of characters in microseconds a token, but a choice between a
        class and an escape in up to half a second, for which a server's whole batch waits.
        """
        self._names: dict[str, str] = {}
        self._lines: list[str] = []
        self._unrolled = 0
        self._started = time.thread_time()

    def __len__(self) -> int:
        return len(self._lines)

    def __str__(self) -> str:
        return _PRIMITIVES + "".join(self._lines)

    @property
    def has_room(self) -> bool:
        """Whether rules and time may still be spent on what validation could check instead."""
        return len(self) < _ROOMY_RULES and time.thread_time() - self._started < _ROOMY_SECONDS

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name} ::= {body}\n")

    def add(self, *alternatives: str) -> str:
        """The name of a rule for any one of these."""
        body = " | ".join(alternative.strip() or '""' for alternative in alternatives)
        if body not in self._names:
            self._names[body] = f"r{len(self._names)}"
            self.define(self._names[body], body)
        return self._names[body]

    def repeat(self, item: str, least: int, most: int | None) -> str:
        """A rule for a repeated item. The server unrolls it, so large counts are loosened."""
        if most == 0:
            return ""
        name = self.add(item)
        limit = MAX_REPEAT if self._unrolled < _MAX_UNROLLED else 1
        least = min(least, limit)
        if most is not None and not least <= most <= limit:
            most = None
        rules_before = len(self)
        repeated = self.add(f"{name}{{{least},{most or ''}}}")
        if len(self) > rules_before:  # A rule that was there already costs nothing more.
            self._unrolled += most or least
        return repeated

    def one_of(self, texts: Iterable[str]) -> str:
        """A rule for any of these texts. It is a trie, since the server tries every branch."""
        branches = []
        for _, group in groupby(sorted(set(texts)), lambda text: text[:1]):
            alike = list(group)
            shared = commonprefix(alike)  # noqa: RUF071  (text, not paths)
            rest = self.one_of(text[len(shared) :] for text in alike) if len(alike) > 1 else ""
            branches.append(f"{literal(shared)} {rest}")
        return self.add(*branches)


class Choices:
    """A growing set of alternatives, in which each adds only a short rule or two.

    The rule for each refers to the one before. Newer servers refuse such a chain of over 256 rules,
    so a long one is set aside, and another begins.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._chain: list[str] = []
        self._full_chains: list[str] = []

    def add(self, alternative: str) -> str:
        """The name of a rule for this or any earlier alternative."""
        if len(self._chain) == _MAX_CHAIN:
            self._full_chains.append(self._chain[-1])
            self._chain.clear()
        self._chain.append(latest := self._rules.add(alternative, *self._chain[-1:]))
        if not self._full_chains:
            return latest
        return self._rules.add(latest, self._rules.add(*self._full_chains))


def literal(text: str) -> str:
    r"""XGrammar reads `\x22a` as one escape, so a rare control character ends its literal."""
    parts = re.split(r"([\x00-\x08\x0b\x0c\x0e-\x1f\x7f])", text)
    return " ".join(
        write_class([(ord(part),) * 2]) if at % 2 else json.dumps(part, ensure_ascii=False)
        for at, part in enumerate(parts)
    )


def write_class(ranges: Iterable[tuple[int, int]]) -> str:
    r"""llguidance can't read `\u` in a class, so what is not ASCII is written as it is."""

    def spell(code: int) -> str:
        return f"\\x{code:02X}" if code < 0x80 else chr(code)

    return "[" + "".join(f"{spell(first)}-{spell(last)}" for first, last in ranges) + "]"
