"""Read a run of tool calls."""

from collections.abc import Mapping

from modelyard.output.calls.envelope import EnvelopeReader
from modelyard.output.calls.writer import CallWriter
from modelyard.output.format import CallSyntax
from modelyard.output.layout import tags
from modelyard.output.scanner import Scanner, Steps
from modelyard.output.slips import accept_slip
from modelyard.output.spans import Emit
from modelyard_adapters.tasks import Tool

_SPACE = " \t\r\n"
_SEPARATORS = (",", ";", "]")
"""What stands between or after calls."""
_BRACKETS = ("}", ")")
_PUNCTUATION = tuple(">[\"':=")
"""What can be dropped as a stray only where a closing marker is still to come."""
_WORD = r"[\w.-]++"
_JSON_CALL_IS_NEXT = r'(?=\{\s*+"name"\s*+:\s*+")'


class CallReader:
    """Reads one run of calls.

    A call counts once its name is read. It is `marked` if an opening marker vouches for it. An
    unmarked one might as well be an answer, so it counts only if it names an offered tool.
    """

    def __init__(
        self, syntax: CallSyntax, tools: Mapping[str, Tool], scanner: Scanner, emit: Emit
    ) -> None:
        self.is_marked = False
        """Whether the run has markup that an answer wouldn't have."""
        self.is_closed = False
        """Whether closing markup has followed its last call."""
        self._syntax = syntax
        self._scanner = scanner
        self._emit = emit
        self._writer = CallWriter(syntax, tools, scanner, emit)

    @property
    def is_whole(self) -> bool:
        """Whether all the arguments were readable."""
        return self._writer.is_whole

    def read_opened(self) -> Steps[bool]:
        """Read the run that is next, if it is opened as the syntax allows."""
        opener = yield from self._scanner.accept(*self._syntax.open, *self._syntax.lead)
        if not opener:
            return False
        if not opener[0] and self._syntax.lead[0]:
            return (yield from self.read_unopened())
        self.is_marked = bool(opener[0])
        if self.is_marked:
            yield from self._skip_to_first_call()
        else:
            yield from self._scanner.skip("[")  # Calls may come as a list.
        return (yield from self._read_run(self.is_marked))

    def read_unopened(self) -> Steps[bool]:
        """Read the run that is next, from where its opener would have ended."""
        scanner, syntax = self._scanner, self._syntax
        start = scanner.offset
        self._writer.mend("markup")
        yield from self._skip_to_first_call()
        if not (yield from self._read_run(marked=False)):
            return False
        if not syntax.close or not syntax.open:  # No closer can vouch for such a run.
            self.is_marked |= any(tag in scanner.text_since(start) for tag in tags(syntax.head))
        return True

    def _read_run(self, marked: bool) -> Steps[bool]:
        scanner, syntax, writer = self._scanner, self._syntax, self._writer
        if not (yield from self._read_call(marked)):
            return False
        # Only a closing marker could tell further calls from text that follows the run.
        marked = marked and bool(syntax.close)
        while (yield from self._skip_to_next_call()):
            writer.report()
            start, repairs, writer.repairs = scanner.offset, writer.repairs, {}
            if (yield from self._read_call(marked)):
                continue
            writer.repairs, leftover = repairs, scanner.text_since(start)
            if marked and (leftover or repairs):
                self._emit("fault", "")  # The text that follows may be part of the call.
                self._emit("text", leftover)
            else:
                scanner.rewind(start)
            break
        if syntax.open and syntax.close and not self.is_closed and not scanner.cut:
            writer.mend("markup")
        writer.report()
        return True

    def _skip_to_first_call(self) -> Steps[None]:
        """Read the bracket of a list of calls, and a second opener or a stray tag before it."""
        scanner, syntax = self._scanner, self._syntax
        yield from scanner.skip()
        start = scanner.offset
        if (yield from scanner.accept(*syntax.open[-1:])):
            self._writer.mend("markup")
        elif (yield from scanner.peek(*syntax.tags)) and not (yield from scanner.peek(syntax.head)):
            yield from scanner.accept(*syntax.tags)
            yield from scanner.skip(_SPACE + "[")
            if (yield from scanner.peek("{", syntax.head)):
                self._writer.mend("markup")
            else:
                scanner.rewind(start)
        yield from scanner.skip(_SPACE + "[")

    def _skip_to_next_call(self) -> Steps[bool]:
        """Read the markup and punctuation that follow a call. False if the run is over."""
        scanner, syntax = self._scanner, self._syntax
        tails: list[str] = []
        self.is_closed = goes_on = False
        while not goes_on and (yield from scanner.skip()):
            if (yield from scanner.accept(*syntax.close)):
                self.is_closed = True
                break
            if tail := (yield from scanner.accept(*syntax.tail)):
                tails.append(tail[0])
            elif (yield from scanner.peek(*syntax.open)):
                break  # The parser will start a new run there.
            elif not syntax.envelope and (yield from scanner.peek(syntax.head)):
                goes_on = True
            elif (yield from self._skip_slip()):
                self._writer.mend("markup")
            elif not (yield from scanner.accept(*_SEPARATORS)):
                goes_on = True
        if len(tails) != len(syntax.tail) and not scanner.cut:
            self._writer.mend("markup")
        goes_on = goes_on and not self.is_closed
        self.is_closed |= bool(tails) and not syntax.close
        self.is_marked |= any(map(tags, tails))
        return goes_on

    def _skip_slip(self) -> Steps[bool]:
        """Read closing markup that has a slip in it, or a stray piece of markup."""
        scanner, syntax = self._scanner, self._syntax
        for layout in (*syntax.close, *syntax.tail):
            if (yield from accept_slip(scanner, layout, syntax.tags, bool)):
                self.is_closed |= layout in syntax.close
                return True
        punctuation = _PUNCTUATION if syntax.close else ()
        return bool((yield from scanner.accept(*syntax.tags, *_BRACKETS, *punctuation)))

    def _read_call(self, marked: bool) -> Steps[bool]:
        """Read one call, up to the end of its arguments. False if what is next is no call."""
        scanner, syntax, writer = self._scanner, self._syntax, self._writer
        is_json = bool(syntax.envelope)
        if not is_json and self.is_marked and (yield from scanner.match(_JSON_CALL_IS_NEXT)):
            is_json = True  # A model that has learned several formats falls back on the commonest.
            writer.mend("markup")
        if is_json:
            if not (yield from EnvelopeReader(syntax, scanner, writer, marked).read()):
                return False
        else:
            name = yield from self._read_head()
            if not name or not writer.start(name, marked):
                return False
            yield from self._skip_doubled_head(name)
            yield from syntax.body.read(writer.arguments())
        writer.end()
        return True

    def _read_head(self) -> Steps[str]:
        """Read a call as far as its arguments, and return the name. Empty if none is next."""
        scanner, syntax, find_tool = self._scanner, self._syntax, self._writer.find_tool
        start = scanner.offset
        if not self.is_marked and syntax.head.startswith("{name}"):
            # Any prose begins like such a head, so only a tool's name is worth waiting for.
            word = yield from scanner.look_ahead(scanner.match(_WORD))
            if not word or not find_tool(word[0]):
                return ""
        head = yield from scanner.accept(syntax.head)
        may_slip = self.is_marked or self._writer.name
        if may_slip and not (head and find_tool(head["name"])):
            scanner.rewind(start)
            slip = yield from accept_slip(
                scanner, syntax.head, syntax.tags, lambda found: find_tool(found["name"])
            )
            if slip:
                self._writer.mend("markup")
            head = slip or (yield from scanner.accept(syntax.head))
        return head["name"] if head else ""

    def _skip_doubled_head(self, name: str) -> Steps[None]:
        scanner, syntax = self._scanner, self._syntax
        start = scanner.offset
        if (yield from scanner.skip()) != "{" and (yield from scanner.peek(*syntax.openers)):
            yield from scanner.accept(*syntax.open)
            again = yield from scanner.accept(syntax.head)
            if again and again["name"] == name:
                self._writer.mend("markup")
                return
        scanner.rewind(start)
