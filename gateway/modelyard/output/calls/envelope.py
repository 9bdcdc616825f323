"""Read a call that is one JSON object, with the name and the arguments among its keys."""

from dataclasses import replace

from modelyard.output.bodies.json_text import Json
from modelyard.output.bodies.literals import LiteralReader
from modelyard.output.bodies.value_schema import ValueSchema
from modelyard.output.calls.writer import CallWriter
from modelyard.output.format import CallSyntax
from modelyard.output.scanner import Scanner, Steps, discard

_BOOKKEEPING = ("type", "id", "tool_call_id")
"""Keys that a call may have besides its name and its arguments."""
_OTHER_NAME_KEYS = ("name", "tool_name", "tool", "function")
_OTHER_ARGUMENTS_KEYS = ("args", "params", "input")
_KEY = r""""([^"\\\n]++)"\s*+:"""
_SLOPPY_KEY = r"""["']*+([\w.-]++)(?:["']?+(?=\s*+[^\s"':])|["']*+\s*+:|["'](?=\s*+["']))"""
_NAME = r'"([^"\\\n,]++)"(?!")'
_SLOPPY_NAME = r"""["']*+(\w[\w.-]*+)(?:["']{2}(?=\s*+[,}])|["']|(?=\s*+[,}]))"""
_ARGUMENTS_ARE_NEXT = r"""(?=[\s,]*+["'](?:arguments|parameters|args)["'])"""
_OPENING_FENCE = r"```\w*+\s*+(?=\{)"
_KEY_IS_NEXT = r'(?=[\s,:]*+"\w)'


class EnvelopeReader:
    """Reads one such object, whose keys may come in any order."""

    def __init__(
        self, syntax: CallSyntax, scanner: Scanner, writer: CallWriter, marked: bool
    ) -> None:
        self._syntax = syntax
        self._scanner = scanner
        self._writer = writer
        self._marked = marked
        self._name_key, arguments_key = syntax.envelope or ("name", "arguments")
        self._arguments_keys = (arguments_key, "arguments", "parameters")
        self._has_name = self._has_arguments = False
        self._before_name: list[str] = []
        """Arguments that come first are held until the name is read."""

    def read(self) -> Steps[bool]:
        """Read the object that is next, and say whether it was a call."""
        scanner = self._scanner
        is_fenced = self._marked and (yield from scanner.match(_OPENING_FENCE))
        if is_fenced:
            self._writer.mend("markup")
        if not (yield from scanner.accept("{")):
            if not self._marked:
                return False
            self._writer.mend("markup")
        separator = ""
        while True:
            yield from self._skip_punctuation(separator, may_open=self._marked)
            separator, start = ",", scanner.offset
            key = yield from self._read_key()
            if (yield from self._arguments_lack_their_key(key)):
                scanner.rewind(start)
                self._writer.mend("markup")
                yield from self._read_arguments()
            elif not key:
                break
            elif not (yield from self._read_member(key)):
                return False
        if self._has_name and not (yield from scanner.accept("}")) and not scanner.cut:
            self._writer.mend("markup")
        if is_fenced and self._has_name:
            yield from scanner.match(r"\s*+```")
        return self._has_name

    def _arguments_lack_their_key(self, key: str) -> Steps[bool]:
        """Whether the arguments' object, or the first of them, stands where a key was due."""
        if not self._has_name or self._has_arguments:
            return False
        if not key:
            return (yield from self._scanner.peek("{"))
        is_own = key in (*self._arguments_keys, *_BOOKKEEPING)
        return not is_own and key in self._writer.arguments().schema.keys

    def _read_member(self, key: str) -> Steps[bool]:
        """Read the value of a key. False if it shows that the object is no call."""
        writer, may_be_name = self._writer, self._marked and not self._has_name
        if key in (*self._arguments_keys, *_OTHER_ARGUMENTS_KEYS) and not self._has_arguments:
            if key not in self._arguments_keys:
                writer.mend("markup")
            yield from self._skip_punctuation()
            yield from self._read_arguments()
            return True
        if key == self._name_key and not self._has_name:
            return (yield from self._read_name())
        if may_be_name and key in _OTHER_NAME_KEYS:
            writer.mend("markup")
            # OpenAI's API nests the name and the arguments in an object under "function".
            return (yield from self._scanner.skip()) == "{" or (yield from self._read_name())
        if may_be_name and key not in _BOOKKEEPING and writer.find_tool(key):
            writer.mend("markup")  # The name comes without its key.
            return self._start(key)
        if not (key in _BOOKKEEPING or self._has_name or self._marked):
            return False  # With no marker, no name and an unknown key, it is an answer in JSON.
        ignored = replace(writer.arguments(), out=discard, schema=ValueSchema.of(None))
        yield from LiteralReader(ignored, is_json=True).read_value()
        if self._has_name and key not in _BOOKKEEPING:
            writer.fault()
        return True

    def _read_name(self) -> Steps[bool]:
        scanner = self._scanner
        yield from self._skip_punctuation()
        found = yield from scanner.match(_NAME)
        if not found and (found := (yield from scanner.match(_SLOPPY_NAME))):
            self._writer.mend("markup")
        if not found:
            return False
        # An answer in JSON may well have a name. Without a marker, only arguments make it a call.
        is_usual = "" in self._syntax.lead[:1] and self._writer.find_tool(found[1]) == found[1]
        is_sure = self._marked or is_usual or self._has_arguments
        if not is_sure and not (yield from scanner.match(_ARGUMENTS_ARE_NEXT)):
            return False
        return self._start(found[1])

    def _start(self, name: str) -> bool:
        self._has_name = self._writer.start(name, self._marked)
        if self._has_name:
            self._writer.write("".join(self._before_name))
        return self._has_name

    def _read_arguments(self) -> Steps[None]:
        call = self._writer.arguments()
        call.outer_keys = (self._name_key, *self._arguments_keys, *_BOOKKEEPING)
        if not self._has_name:
            call.out, call.schema = self._before_name.append, ValueSchema.of(None)
        self._has_arguments = True
        return Json().read(call)

    def _read_key(self) -> Steps[str]:
        """Read a key and its colon. Empty if none is next."""
        scanner = self._scanner
        if key := (yield from scanner.match(_KEY)):
            return key[1]
        may_slip = self._marked or self._has_name
        may_slip = may_slip or (yield from scanner.peek("name", '"name', "'name"))
        if may_slip and (key := (yield from scanner.match(_SLOPPY_KEY))):
            self._writer.mend("markup")
            return key[1]
        return ""

    def _skip_punctuation(self, due: str = "", may_open: bool = False) -> Steps[None]:
        """Read as far as the next word or value. All on the way but what is `due` is a slip."""
        scanner, start = self._scanner, self._scanner.offset
        punctuation = " \t\r\n,:" + "{" * (may_open and not self._has_name)
        while following := (yield from scanner.skip(punctuation)):
            stray = yield from scanner.accept(*self._syntax.tags, "]")
            if not stray:
                break
            if not (yield from scanner.match(_KEY_IS_NEXT)):
                scanner.unread(stray[0])
                following = ""
                break
        is_last = following in ("", "}")
        if scanner.text_since(start).strip() != ("" if is_last else due) and not scanner.cut:
            self._writer.mend("markup")
