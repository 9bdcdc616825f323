"""Decide whether a run of calls begins at a place in a reply."""

import re
from collections.abc import Mapping
from typing import Literal

from modelyard.output.calls.reader import CallReader
from modelyard.output.format import CallSyntax
from modelyard.output.layout import TOKEN, tags, trigger
from modelyard.output.scanner import Scanner, Steps
from modelyard.output.slips import accept_slip
from modelyard.output.spans import Emit, Kind
from modelyard_adapters.tasks import Tool

_FENCE = r"(`{3,}+|~{3,}+)[\w-]*+\s*+(?=\S)"


class CallFinder:
    """Finds the runs of calls in one phase of a reply.

    A run that is opened as it should be streams. Any other might as well be text, so it first gets
    a dry run, which emits nothing. It counts only if its end shows it to be a run of calls.
    """

    def __init__(self, syntax: CallSyntax, tools: Mapping[str, Tool], scanner: Scanner) -> None:
        self._syntax = syntax
        self._tools = tools
        self._scanner = scanner
        self._closers = (
            *filter(tags, map(trigger, (*syntax.tail, *syntax.close))),
            *tags(*syntax.close),
        )
        self.triggers = (*syntax.triggers, *syntax.signs, *self._closers)
        """What interrupts text, because a run may begin there, or because it is left over."""
        self._strays = [tag for tag in syntax.tags if tags(tag) and tag not in syntax.triggers]
        self._has_called = False
        # The offsets that the last dry run of each kind read in vain. No other begins within
        # them, so that a reply full of false starts still takes linear time.
        self._failed_opened = self._failed_unopened = range(0)

    def read(self, emit: Emit, after_text: bool) -> Steps[bool]:
        """Read the calls that are next. If there are none, what has been read is text."""
        scanner, syntax = self._scanner, self._syntax
        start = scanner.offset
        reader = self._reader(emit)
        if (yield from reader.read_opened()):
            self._has_called = True
            return True
        read_in_vain = scanner.text_since(start)
        scanner.rewind(start)
        if (yield from scanner.look_ahead(self._try_unopened(after_text))):
            self._has_called = True
            return (yield from self._read_unopened(self._reader(emit)))
        if self._has_called and (yield from scanner.accept(*self._closers, *self._strays)):
            if after_text:
                emit("fault", "")  # That text may have been part of the call.
            emit("repair", "markup")
            return True

        is_markup = reader.is_marked or (yield from scanner.peek(*syntax.body.tags))

        # At least a trigger is read here, or the text would stop at the same one again.
        scanner.advance(len(read_in_vain))
        found = None if read_in_vain else (yield from scanner.accept(*self.triggers))
        # A trigger that is no control token may well be ordinary text.
        if is_markup or (found and found[0] in syntax.triggers and re.search(TOKEN, found[0])):
            emit("fault", "")
        return False

    def read_fenced(self, emit: Emit) -> Steps[bool]:
        """Read the rest of the reply, if it is nothing but calls in fences."""
        if not (yield from self._scanner.look_ahead(self._read_fences(_ignore))):
            return False
        emit("repair", "markup")
        return (yield from self._read_fences(emit))

    def skip(self) -> Steps[Literal["whole", "broken"] | None]:
        """Read the calls that are next in a dry run. None if there are none.

        A broken run may be the start of a call that is only shown, so its end means nothing.
        """
        scanner = self._scanner
        start, reader = scanner.offset, self._reader(_ignore)
        if start in self._failed_opened:
            return "broken"
        is_found = yield from reader.read_opened()
        if not (is_found and reader.is_whole):
            self._failed_opened = range(start + 1, scanner.offset)
        if is_found:
            return "whole" if reader.is_whole else "broken"
        scanner.rewind(start)
        return "whole" if (yield from self._try_unopened(after_text=True)) else None

    def _read_fences(self, emit: Emit) -> Steps[bool]:
        scanner = self._scanner
        while (yield from scanner.peek("```", "~~~")) and (
            fence := (yield from scanner.match(_FENCE))
        ):
            while True:
                start, reader = scanner.offset, self._reader(emit)
                if not (yield from reader.read_opened()):
                    scanner.rewind(start)
                    reader = self._reader(emit)
                    if not (yield from self._read_unopened(reader)) or not self._is_plain(reader):
                        return False
                if not reader.is_whole:
                    return False
                if (yield from scanner.skip()) in ("", fence[1][0]):
                    break
            yield from scanner.skip(fence[1][0])
            if not (yield from scanner.skip()):
                return not scanner.cut
        return False

    def _try_unopened(self, after_text: bool) -> Steps[bool]:
        """Whether a dry run is sure that calls are next, although their opening is amiss."""
        scanner = self._scanner
        start, reader = scanner.offset, self._reader(_ignore)
        if start in self._failed_unopened:
            return False
        if (yield from self._read_unopened(reader)) and reader.is_whole:
            if reader.is_closed or reader.is_marked:
                return True
            is_all = not after_text and not (yield from scanner.skip()) and not scanner.cut
            if is_all and self._is_plain(reader):
                return True
        self._failed_unopened = range(start + 1, scanner.offset)
        return False

    def _is_plain(self, reader: CallReader) -> bool:
        """Whether calls with nothing around them are calls. Python's might be an answer's code."""
        return reader.is_closed or not self._syntax.head.endswith("(")

    def _read_unopened(self, reader: CallReader) -> Steps[bool]:
        """Read calls whose opener has a slip in it, or is missing, or comes after a stray tag."""
        scanner, syntax = self._scanner, self._syntax
        start = scanner.offset
        if (yield from scanner.accept(*syntax.tags)):
            yield from scanner.skip()
            if (yield from scanner.accept(*filter(None, (*syntax.open, *syntax.lead)))):
                reader.is_marked = True
                return (yield from reader.read_unopened())
            scanner.rewind(start)
        if (yield from reader.read_unopened()):
            return True
        for opener in filter(trigger, (*syntax.lead, *syntax.open)):
            scanner.rewind(start)
            has_slip = yield from accept_slip(scanner, opener, syntax.tags, bool)
            reader.is_marked = bool(has_slip and tags(has_slip[0]))
            if has_slip and (yield from reader.read_unopened()):
                return True
        return False

    def _reader(self, emit: Emit) -> CallReader:
        return CallReader(self._syntax, self._tools, self._scanner, emit)


def _ignore(kind: Kind, text: str) -> None:
    """Takes the spans of a dry run."""
