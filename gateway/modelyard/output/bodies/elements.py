"""Arguments as nested elements, such as `<days><item>1</item><item>2</item></days>`."""

from dataclasses import dataclass

from modelyard.output.bodies.arguments import Arguments
from modelyard.output.bodies.literals import LiteralReader
from modelyard.output.bodies.strings import escape, escaping
from modelyard.output.bodies.value_schema import ValueSchema
from modelyard.output.markers import Markers, markers
from modelyard.output.scanner import Sink, Steps


@dataclass(slots=True)
class _Parent:
    """An element that is still open, and has elements within it."""

    key: str
    schema: ValueSchema
    brackets: str = ""
    """`[]` or `{}`, which its first child decides."""
    length: int = 0


@dataclass(frozen=True)
class Elements:
    """The syntax in which each value is an element that is named after its key."""

    prefix: str
    """The control token before every tag, which is what tells tags from text."""

    @property
    def tags(self) -> tuple[str, ...]:
        return (self.prefix,)

    def read(self, call: Arguments) -> Steps[None]:
        scanner = call.scanner
        if (yield from scanner.skip()) == "{":
            yield from LiteralReader(call, is_json=True).read_object()
            return
        parents = [_Parent("", call.schema, "{}")]
        while not (yield from call.is_over()) and not (yield from scanner.peek(*call.openers)):
            key = yield from self._read_tag(call, parents[-1])
            if not key:
                return None if scanner.cut else call.fault()
            if key.startswith("/"):
                if key[1:] != parents[-1].key:
                    call.mend("markup")
                elif len(parents) > 1:
                    _close(call, parents.pop())
                continue
            if parents[-1].brackets == "[]" and key != "item":
                call.mend("markup")  # A list has no keys, so it was left open.
                _close(call, parents.pop())
            child = _start_child(call, parents[-1], key)
            if not (yield from self._read_leaf(call, key, child)):
                parents.append(_Parent(key, child))
            elif not (yield from scanner.skip()) and scanner.cut:
                return
        if scanner.cut and not (yield from scanner.skip()):
            return
        if len(parents) > 1:
            call.mend("markup")
        while parents and parents[0].length:
            _close(call, parents.pop())

    def _read_tag(self, call: Arguments, parent: _Parent) -> Steps[str]:
        """Read a tag, and return what is in it. Empty if none can be made out."""
        scanner = call.scanner
        if tag := (yield from scanner.accept(self.prefix + "<{key}>")):
            return tag["key"]
        call.mend("markup")
        while (yield from scanner.accept(self.prefix, ">")):
            if (yield from call.is_over()) or (yield from scanner.peek(*call.openers)):
                return "/"
        if (yield from scanner.peek(*(end.removeprefix(self.prefix) for end in call.ends))):
            yield from scanner.accept("<{key}>")
            return "/"
        if tag := (yield from scanner.accept("<{key}>")):
            return tag["key"]
        # A value without its opening tag still has its name in the closing one.
        start = scanner.offset
        text, _ = yield from scanner.read_until(markers(self.prefix))
        tag = yield from scanner.accept("</{key}>")
        scanner.rewind(start)
        is_named = tag and text and not {"<", ">"} & set(text) and tag["key"] != parent.key
        return tag["key"] if tag and is_named else ""

    def _read_leaf(self, call: Arguments, key: str, schema: ValueSchema) -> Steps[bool]:
        """Read an element's text and end. False if it has children instead."""
        scanner, out, start = call.scanner, call.out, call.scanner.offset
        may_nest = not schema.types or key == "item" or bool(schema.field(key).types)
        may_nest = may_nest or ("object" in schema.types and not schema.keys)
        again = yield from scanner.accept(self.prefix + "<{key}>")
        if again and again["key"] == key and not may_nest:
            call.mend("markup")  # The opening tag is doubled.
        else:
            scanner.rewind(start)
        if schema.types == {"string"}:
            out('"')
            if (yield from self._read_text(call, key, escaping(out))) is None:
                return True
            out('"')
            return True
        parts: list[str] = []
        is_closed = yield from self._read_text(call, key, parts.append, may_be_parent=True)
        text = "".join(parts)
        if is_closed is False and not text.strip():
            return False
        if is_closed is False:
            call.mend("markup")
        if not text and "string" not in schema.types:
            text = _empty_value(schema)
        out(schema.to_json(text))
        return True

    def _read_text(
        self, call: Arguments, key: str, out: Sink, may_be_parent: bool = False
    ) -> Steps[bool | None]:
        """Pass text on as far as the next tag. Whether that closes it, or None if none comes."""
        scanner, closer = call.scanner, f"</{key}>"
        stops = Markers((self.prefix, closer + self.prefix))
        text_start = scanner.offset
        marker = yield from scanner.stream_until(stops, out)
        if not marker:
            return None
        start = scanner.offset - len(self.prefix)
        if (yield from scanner.accept(self.prefix)):
            call.mend("markup")
        tag = yield from scanner.accept("</{key}>")
        if tag and tag["key"] == key:
            if marker != self.prefix:
                out(closer)
            return True
        scanner.rewind(start)
        if start == text_start and not may_be_parent:
            call.fault()  # The text may as well come after a stray tag.
        if marker != self.prefix or not may_be_parent:
            call.mend("markup")
        return marker != self.prefix


def _start_child(call: Arguments, parent: _Parent, key: str) -> ValueSchema:
    """Write all that comes before a child's value, and return its schema."""
    if not parent.brackets:
        types = parent.schema.types
        is_list = key == "item" and ("array" in types or "object" not in types)
        parent.brackets = "[]" if is_list else "{}"
    call.out(", " if parent.length else parent.brackets[0])
    parent.length += 1
    if not parent.key:
        if key in call.seen:
            call.fault()
        call.seen.add(key)
    if parent.brackets == "[]":
        return parent.schema.item(parent.length - 1)
    call.out(f'"{escape(key)}": ')
    return parent.schema.field(key)


def _close(call: Arguments, parent: _Parent) -> None:
    call.out(parent.brackets[1:] or _empty_value(parent.schema))


def _empty_value(schema: ValueSchema) -> str:
    if "array" in schema.types:
        return "[]"
    return "{}" if "object" in schema.types else "null"
