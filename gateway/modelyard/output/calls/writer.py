"""Emit the spans of calls, with an account of what was mended in each."""

import re
from collections.abc import Mapping

import orjson

from modelyard.output.bodies.arguments import Arguments
from modelyard.output.bodies.strings import escape
from modelyard.output.bodies.value_schema import ValueSchema
from modelyard.output.format import CallSyntax
from modelyard.output.layout import tags
from modelyard.output.scanner import Scanner
from modelyard.output.spans import Emit, Repair
from modelyard_adapters.tasks import Tool


class CallWriter:
    """Turns what the readers find in one run of calls into spans.

    Slips are only noted at first, and reported once they are known to belong to a call.
    """

    def __init__(
        self, syntax: CallSyntax, tools: Mapping[str, Tool], scanner: Scanner, emit: Emit
    ) -> None:
        self.name = ""
        """The name of the latest call."""
        self.is_whole = True
        """Whether all the arguments so far were readable."""
        self.repairs: dict[Repair, bool] = {}
        """The kinds of slip in the latest call, and whether each has been reported."""
        self._syntax = syntax
        self._tools = tools
        self._scanner = scanner
        self._emit = emit
        self._unchecked: list[str] | None = None
        """The latest call's arguments, until they have been checked."""

    def find_tool(self, name: str) -> str | None:
        """The offered tool of this name, or the only one alike but for case or separators."""
        if name in self._tools:
            return name
        spellings = _letters(name), _letters(name.removeprefix("functions."))
        alike = [tool for tool in self._tools if _letters(tool) in spellings]
        return alike[0] if len(alike) == 1 else None

    def start(self, written: str, marked: bool) -> bool:
        """Emit the name, if it makes a call. What was read can then no longer go back as text."""
        name = self.find_tool(written)
        if not name and not marked:
            return False
        if name and name != written:
            self.mend("name")
        self.name, self._unchecked = name or written, []
        self._emit_repairs()
        self._emit("name", self.name)
        return True

    def arguments(self) -> Arguments:
        """What a body needs to read the arguments of the call that has started."""
        syntax = self._syntax
        return Arguments(
            self._scanner,
            self.write,
            self._schema(),
            ends=syntax.terminators,
            openers=syntax.openers,
            tags=syntax.tags,
            mend=self.mend,
            fault=self.fault,
        )

    def write(self, text: str) -> None:
        if self._unchecked is not None:
            self._unchecked.append(text)
        self._emit("arguments", text)

    def end(self) -> None:
        self.report()
        self._emit("call_end", "")

    def mend(self, kind: Repair) -> None:
        self.repairs.setdefault(kind, False)

    def fault(self) -> None:
        self.is_whole = False
        self._emit("fault", "")

    def report(self) -> None:
        """Emit the repairs of a finished call, and a fault if the slip may have been another."""
        if self.repairs and self._unchecked is not None and self.is_whole and not self._scanner.cut:
            text, self._unchecked = "".join(self._unchecked) or "{}", None
            if not self._is_plausible(text):
                self._emit("fault", "")
        self._emit_repairs()

    def _emit_repairs(self) -> None:
        for kind, is_reported in self.repairs.items():
            if not is_reported:
                self._emit("repair", kind)
                self.repairs[kind] = True

    def _schema(self) -> ValueSchema:
        tool = self._tools.get(self.name)
        return ValueSchema.of(tool.parameters if tool else None)

    def _is_plausible(self, text: str) -> bool:
        """Whether arguments are what the tool takes, and no value has swallowed markup."""
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            self.is_whole = False
            return False
        schema = self._schema()
        if not isinstance(value, dict) or not schema.describes(value):
            return False
        text = text.replace("\\n", "")
        markup = [tag for tag in map(escape, tags(*self._syntax.tags)) if tag in text]
        if any(f'"{tag}' in text or f'{tag}"' in text for tag in markup):
            return False
        absent = map(escape, schema.keys - value.keys())
        return not any(f'"{key}":' in text or (markup and key in text) for key in absent)


def _letters(name: str) -> str:
    """A name without its case and its separators."""
    return re.sub(r"[\W_]", "", name).casefold() or name
