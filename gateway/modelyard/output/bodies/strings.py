"""Read a quoted string in JSON or in a literal, whose quotes and escapes may be amiss."""

from json.encoder import encode_basestring

from modelyard.output.bodies.arguments import Arguments
from modelyard.output.markers import markers
from modelyard.output.scanner import Sink, Steps

KEY_IS_NEXT = r"""(?=[\s,]*+["']?+(?P<key>[\w$@-][\w.-]*+)["']?+\s*+[:=])"""
PYTHON_QUOTES = ('"""', "'''", '"', "'")
_JSON_ESCAPE = r"""["\\/bfnrt]|u\p{AHex}{4}"""
_PYTHON_ESCAPE = _JSON_ESCAPE + r"|'|x\p{AHex}{2}|U00(?:0[1-9a-fA-F]|10)\p{AHex}{4}"
_WINDOWS_PATH = rf'(?=[A-Za-z]:\\)(?=(?:[^"\\]|\\(?:{_JSON_ESCAPE}))*+\\[^"])[^"\n]*+(?=")'
"""A path with an invalid escape in it, which shows that none of its backslashes is one."""

# Some templates don't escape quotes, and so neither do their models. A quote ends a string only
# before what can follow one: punctuation, the next keyword, the end of the call, or nothing.
_AFTER_KEYWORD = r"(?=\s*+(?:,\s*+[\w.-]++\s*+=|,?\s*+\)[\s,;]*+(?:[\]<]|[\w.-]++\()))"
_PROSE_AFTER_COMMA = r"""(?=,\s*+\w[\w.-]*+[^\w:"'])"""
_QUOTED_KEY = r"""(?=["'][\w$@.-]++["']\s*+:)"""
_APOSTROPHE = r"(?=(?:s|t|d|m|re|ve|ll)\W)"
_QUOTED_ITEM = r"""(?=(["'])\w[^"'\n]*+\1\s*+[,\])])"""
_WORD = r"[\s,]*+(?P<key>[\w.-]+?)(?:\s*+(?=[='\"])|(?=\d++[,)]))"


class StringReader:
    """Reads one string, from after its opening quote, and writes its text with JSON's escapes."""

    def __init__(self, call: Arguments, quote: str, closers: str, is_json: bool) -> None:
        """`closers` are the brackets that the string's containers are due, the innermost first."""
        self._call = call
        self._scanner = call.scanner
        self._quote = quote
        self._closers = closers
        self._is_json = is_json
        self._is_keyword = closers == ")" and not is_json
        """Whether this is an argument of a Python call, in which any quote may be text."""
        self._inner_quotes = 0
        self._is_garbled = False
        """Whether its inner quotes fail to pair up as quotes in text do."""
        self._last = ""

    def read(self, out: Sink) -> Steps[bool]:
        """Pass the text on. False if the string never ends, or if it is unclear where it does."""
        scanner, quote = self._scanner, self._quote
        escapes = "\\" if quote in PYTHON_QUOTES else ""
        anywhere = markers(quote, escapes)
        # A closing quote is supplied only in a string without brackets, which can't be code.
        stops = markers(quote, escapes, *",}])", *"{[(") if self._closers else anywhere

        def write(text: str) -> None:
            self._last, escaped = text[-1], escape(text)
            if escaped != text and self._is_json:
                self._call.mend("json")
            out(escaped)

        if quote == '"' and not self._is_keyword:
            yield from self._read_start(out)
        while marker := (yield from scanner.stream_until(stops, write)):
            if marker == "\\":
                out((yield from self._read_escape()))
            elif marker == quote:
                if (yield from self._is_closed()):
                    return self._is_keyword or not (self._is_garbled or self._inner_quotes % 2)
                if self._is_keyword or quote == '"' or not (yield from scanner.match(_APOSTROPHE)):
                    self._inner_quotes += 1
                    self._is_garbled |= self._inner_quotes % 2 == 0 and self._last.isspace()
                stops = anywhere
                write(marker)
            elif marker in "{[(":
                stops = anywhere
                write(marker)
            else:
                scanner.unread(marker)
                if (yield from scanner.look_ahead(self._syntax_is_next())):
                    if not (yield from scanner.look_ahead(self._is_closed_later())):
                        self._call.mend("json" if self._is_json else "markup")
                        return True
                    stops = anywhere
                scanner.advance(1)
                write(marker)
        return False

    def may_end_here(self) -> Steps[bool]:
        """Whether what is next, after a quote, is what can follow a string. Nothing is read."""
        return self._scanner.look_ahead(self._read_follower())

    def _read_start(self, out: Sink) -> Steps[None]:
        scanner = self._scanner
        if self._is_json and (path := (yield from scanner.match(_WINDOWS_PATH))):
            self._call.mend("json")
            out(escape(path[0].replace("\\\\", "\\")))
        elif (yield from scanner.match(r'"(?=[^\s",:\]}][^"]*+"\s*+[,\]}])')):
            self._call.mend("json")  # The opening quote is doubled.

    def _read_escape(self) -> Steps[str]:
        """JSON's form of the escape whose backslash was just read. An unknown one is text."""
        is_strict = self._is_json and self._quote == '"'
        found = yield from self._scanner.match(_JSON_ESCAPE + "|'" if is_strict else _PYTHON_ESCAPE)
        sequence = found[0] if found else ""
        if is_strict and sequence in ("", "'") and not self._scanner.cut:
            self._call.mend("json")
        if sequence[:1] in ("x", "U"):
            return escape(chr(int(sequence[1:], 16)))
        return "'" if sequence == "'" else "\\" + (sequence or "\\")

    def _is_closed(self) -> Steps[bool]:
        """Whether the quote that was just read ends the string. Its double is read too."""
        scanner, start = self._scanner, self._scanner.offset
        is_raw = self._quote not in PYTHON_QUOTES
        if not is_raw and (yield from self.may_end_here()):
            return True
        may_be_doubled = is_raw or (not self._is_keyword and self._inner_quotes % 2 == 0)
        if may_be_doubled and (yield from scanner.accept(self._quote)):
            if (yield from self.may_end_here()):
                self._call.mend("json" if self._is_json else "markup")
                return True
            scanner.rewind(start)
        return is_raw

    def _read_follower(self) -> Steps[bool]:
        scanner, call, container = self._scanner, self._call, self._closers[:1]
        if self._is_keyword:
            if (yield from scanner.match(_AFTER_KEYWORD)):
                return True
            if not self._inner_quotes and (word := (yield from scanner.match(_WORD))):
                return call.awaits(word["key"])
            if self._inner_quotes:
                return not (yield from scanner.skip(" \t\r\n,)"))
            yield from scanner.skip(" \t\r\n,)]")
            return (yield from call.is_over())
        space, following = yield from scanner.read_space()
        if following == "," and container == "}" and self._is_json:
            return not (yield from scanner.match(_PROSE_AFTER_COMMA))
        if following in ",:]}" + container:
            return True
        if self._inner_quotes % 2:
            return False
        if container == "]" and space and following == self._quote:
            return True
        return bool((yield from scanner.match(_QUOTED_KEY)) or (yield from call.is_over()))

    def _syntax_is_next(self) -> Steps[bool]:
        """Whether the next argument or the end of the call is next, as if the string were over."""
        scanner, call = self._scanner, self._call
        for closer in self._closers + "}" * bool(call.outer_keys):
            yield from scanner.skip()
            if (yield from scanner.accept(",")):
                return (yield from self._member_is_next(closer))
            if not (yield from scanner.accept(closer)):
                return False
        yield from scanner.skip()
        if not (yield from scanner.peek(*call.ends)):
            yield from scanner.accept("]")  # The calls may be a list.
        return (yield from call.is_over())

    def _member_is_next(self, closer: str) -> Steps[bool]:
        scanner = self._scanner
        yield from scanner.skip()
        if closer == "]":
            is_raw = self._quote not in PYTHON_QUOTES
            return bool(
                (yield from scanner.peek(self._quote) if is_raw else scanner.match(_QUOTED_ITEM))
            )
        if self._is_json:
            return bool((yield from scanner.match(_QUOTED_KEY)))
        key = yield from scanner.match(KEY_IS_NEXT)
        return bool(key and self._call.awaits(key["key"]))

    def _is_closed_later(self) -> Steps[bool]:
        """Whether the next quote is one that the string may end with, or that is part of it."""
        text, quote = yield from self._scanner.read_until(markers(self._quote))
        if not quote:
            return self._scanner.cut
        return text.endswith("\\") or (yield from self.may_end_here())


def escape(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


def escaping(out: Sink) -> Sink:
    """A sink that escapes text on its way to `out`."""
    return lambda text: out(escape(text))
