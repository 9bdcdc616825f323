"""Arguments in JSON. What is valid is passed on exactly as written."""

from dataclasses import dataclass, replace

import orjson

from modelyard.output.bodies.arguments import Arguments
from modelyard.output.bodies.literals import LiteralReader
from modelyard.output.bodies.strings import KEY_IS_NEXT
from modelyard.output.scanner import Scanner, Steps

_FENCE = r"```(?:json)?+\s*+(?=\{)"


@dataclass(frozen=True)
class Json:
    """The syntax in which the arguments are one JSON object."""

    tags = ()

    def read(self, call: Arguments) -> Steps[None]:
        scanner = call.scanner
        if (yield from scanner.skip()) != "{":
            yield from _skip_to_object(call)
        if (yield from scanner.peek("{")):
            yield from LiteralReader(call, is_json=True).read_object()
        elif (key := (yield from scanner.match(KEY_IS_NEXT))) and call.awaits(key["key"]):
            call.mend("json")
            yield from LiteralReader(call, is_json=True).read_object()
        elif not (yield from call.is_over()) and not (yield from scanner.peek("}", ",")):
            yield from self._read_other(call)

    def _read_other(self, call: Arguments) -> Steps[None]:
        """Read arguments that are no object. Models that saw them in a string write them so."""
        parts: list[str] = []
        yield from LiteralReader(replace(call, out=parts.append), is_json=True).read_value()
        text = "".join(parts).strip()
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            value = text
        if not isinstance(value, str) or value is text or not value.lstrip().startswith("{"):
            call.out("" if value is None else value if isinstance(value, str) else text)
            return
        call.mend("json")
        inner = Scanner()
        inner.feed(value.strip())
        inner.ended = True
        yield from LiteralReader(replace(call, scanner=inner), is_json=True).read_object()
        if (yield from inner.skip(" \t\r\n}")):
            call.fault()


def _skip_to_object(call: Arguments) -> Steps[None]:
    """Read a stray tag, a punctuation mark or a fence, if the arguments' object follows it."""
    scanner = call.scanner
    start = scanner.offset
    stray = (yield from scanner.match(_FENCE)) or (yield from scanner.accept(*call.tags, *'>:=",}'))
    if stray and stray[0] not in call.openers and (yield from scanner.match(r'\s*+(?=\{\s*+"\w)')):
        call.mend("markup")
    else:
        scanner.rewind(start)
