"""Arguments as a run of tagged values, such as `<parameter=city>Oslo</parameter>`."""

from dataclasses import dataclass, replace

from modelyard.output.bodies.arguments import Arguments
from modelyard.output.bodies.literals import UNOPENED_LIST, LiteralReader
from modelyard.output.bodies.strings import escape, escaping
from modelyard.output.bodies.tagged_text import PUNCTUATION, Key, TaggedText, read_key
from modelyard.output.bodies.value_schema import ValueSchema
from modelyard.output.layout import pattern, tags, trigger
from modelyard.output.markers import markers
from modelyard.output.scanner import Steps, discard

_NOT_PROSE = r"(?=\s*+(?:[-\d{\[]|[tT]rue|[fF]alse|null|None))"
"""How values other than strings begin. The rest can stream before their end is seen."""


@dataclass(frozen=True)
class Tagged:
    """The syntax in which each value stands between a tag with its key and a closing tag."""

    key: str
    """The layout of all that comes before a value."""
    close: str
    padding: tuple[str, str] = ("", "")
    """Framing that may stand just inside the tags. Any other whitespace belongs to the value."""
    text_type: str = ""
    """What the layout's `{type}` is for a string."""

    @property
    def tags(self) -> tuple[str, ...]:
        return tags(self.key, self.close)

    def read(self, call: Arguments) -> Steps[None]:
        scanner = call.scanner
        if (yield from scanner.skip()) == "{":
            yield from LiteralReader(call, is_json=True).read_object()
            return
        start = scanner.offset
        unnamed = yield from self._read_unnamed_value(call)
        while key := (yield from self._read_next_key(call)):
            if key.name in call.seen or (unnamed and key.has_slip):
                call.fault()
            _write_key(call, key.name)
            field = call.schema.field(key.name)
            if self.text_type and key.type:
                field = field.narrowed(is_text=key.type == self.text_type)
            if not (yield from self._read_value(call, key.name, field)):
                return
        # Arguments that a limit cut off between two values must not look complete.
        if scanner.cut and not (yield from scanner.peek(*call.ends)):
            yield from scanner.stream_until(markers(), discard)
            return
        if not (yield from call.is_over()) and not (yield from scanner.peek(*call.openers)):
            call.fault()
        if unnamed is not None:
            _write_unnamed(call, unnamed)
        # A closing tag to spare shows that a missing argument has become part of another's text.
        is_missing = call.schema.required - call.seen
        if is_missing and scanner.text_since(start).count(self.close) > len(call.seen):
            call.fault()
        if call.seen:
            call.out("}")

    def _read_unnamed_value(self, call: Arguments) -> Steps[str | None]:
        """Read a first value of one line that has no opening tag, if that is what is next."""
        if (yield from call.scanner.look_ahead(read_key(call, self.key))):
            return None
        found = yield from call.scanner.match(r"([^<>`\n]++)\n?+" + pattern(self.close))
        return found[1] if found else None

    def _read_next_key(self, call: Arguments) -> Steps[Key | None]:
        """Read all that comes before the next value, past any markup that has strayed there."""
        scanner = call.scanner
        while (yield from scanner.skip()):
            if key := (yield from read_key(call, self.key)):
                if key.has_slip:
                    call.mend("markup")
                return key
            if (yield from scanner.peek(*call.ends)):
                if not (yield from scanner.look_ahead(self._ends_too_early(call))):
                    return None
                yield from scanner.accept(*call.ends)
            elif not (yield from scanner.accept(*call.tags, *PUNCTUATION)):
                return None
            call.mend("markup")
        return None

    def _ends_too_early(self, call: Arguments) -> Steps[bool]:
        """Whether an awaited argument comes right after the marker that should end them all."""
        if call.schema.keys <= call.seen:
            return False
        yield from call.scanner.accept(*call.ends)
        yield from call.scanner.skip()
        tag = yield from call.scanner.accept(self.key)
        return bool(tag and call.awaits(tag["key"]))

    def _read_value(self, call: Arguments, key: str, schema: ValueSchema) -> Steps[bool]:
        """Read a value and its closing tag. False if it has no end."""
        scanner, out = call.scanner, call.out
        text = TaggedText(call, self.key, self.close, key)
        yield from text.read_start(*self.padding)

        # A list or an object streams as JSON, even if it is written as in Python.
        cannot_be_text = bool(schema.types) and "string" not in schema.types
        parts: list[str] = []
        if cannot_be_text and (
            (yield from scanner.skip()) in ("{", "[") or (yield from scanner.match(UNOPENED_LIST))
        ):
            ends = (*text.closers, trigger(self.key), *call.ends)
            value = replace(call, schema=schema, ends=ends)
            yield from LiteralReader(value, is_json=True).read_value()
            is_closed = yield from text.read(parts.append)
            if rest := "".join(parts).strip():
                if rest not in ("]", "}"):
                    call.fault()
                call.mend("json")
            return is_closed

        # What can only be a string streams as one.
        if schema.types == {"string"} or not (yield from scanner.match(_NOT_PROSE)):
            out('"')
            is_closed = yield from text.read(escaping(out))
            out('"' * is_closed)
            return is_closed

        # Anything else is held, since its type is known only once it is complete.
        is_closed = yield from text.read(parts.append)
        whole = "".join(parts)
        if cannot_be_text and self.close in whole:
            call.fault()
        out(schema.to_json(whole))
        return is_closed


def _write_key(call: Arguments, key: str) -> None:
    call.out(f'{", " if call.seen else "{"}"{escape(key)}": ')
    call.seen.add(key)


def _write_unnamed(call: Arguments, text: str) -> None:
    """Give a value that came without a name to the one parameter that is left for it."""
    left = call.schema.keys - call.seen
    if len(left) != 1:
        call.fault()
        return
    key = left.pop()
    call.mend("markup")
    _write_key(call, key)
    call.out(call.schema.field(key).to_json(text))
