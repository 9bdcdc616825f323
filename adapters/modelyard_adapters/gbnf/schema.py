"""A schema's structure: references, unions, objects and arrays."""

import json
from collections import Counter
from typing import Any

from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.gbnf.numbers import write_number
from modelyard_adapters.gbnf.rules import START, Choices, Rules, literal
from modelyard_adapters.gbnf.strings import write_other_key, write_string
from modelyard_adapters.references import BrokenReference, References
from modelyard_adapters.tasks import JSON

MAX_RULES = 50_000
_MAX_READINGS = 256
_IMPLIED_BY = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "string": {"pattern", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
}


def write_grammar(schema: JSON, *, counts_escapes: bool = True) -> str:
    """Rules in which `START` is the schema's JSON. The caller adds a `root`."""
    try:
        return _Writer(schema, Rules(counts_escapes=counts_escapes)).write()
    except RecursionError:
        raise _too_complex() from None
    except BrokenReference as error:
        message = f"The schema is not usable: {error}."
        raise InvalidRequest(message, param="response_format") from None


def _too_complex() -> InvalidRequest:
    return InvalidRequest("The schema is too complex for the engine.", param="response_format")


class _Writer:
    """Writes the rules for one schema.

    `readings` counts the ways in which the text before a value may be read.

    The server follows each one, and unions whose options start alike multiply them at every
    level of nesting. Past a limit, a value is left as any JSON.
    """

    def __init__(self, root: JSON, rules: Rules) -> None:
        self._root = root
        self._references = References(root)
        self._rules = rules
        self._names: dict[tuple[str, int], str] = {}
        self._pending: list[tuple[str, JSON, int]] = []

    def write(self) -> str:
        self._rules.define(START, self._value(self._root, 1))
        while self._pending:
            name, schema, readings = self._pending.pop()
            self._rules.define(name, self._union(schema, readings))
        return str(self._rules)

    def _value(self, schema: Any, readings: int) -> str:
        """The grammar for a value. One that has a `$ref` may recur, so it is written later."""
        if not _refers(schema):
            return self._union(schema, readings)
        # Rounding up to a power of two keeps the number of rules for one schema small.
        readings = 1 << (readings - 1).bit_length()
        key = _dump(schema), readings
        if key not in self._names:
            self._names[key] = f"ref{len(self._names)}"
            self._pending.append((self._names[key], schema, readings))
        return self._names[key]

    def _union(self, schema: Any, readings: int) -> str:
        if len(self._rules) > MAX_RULES:
            raise _too_complex()
        options = self._options(schema)
        constants = [_dump(value) for option in options for value in _constants(option) or ()]
        typed = [option for option in options if _constants(option) is None]
        openings = Counter(self._opening(option) for option in typed)
        # An option's rivals are those whose opening is the start of its own.
        rivals = (sum(openings[o[:size]] for size in range(len(o) + 1)) for o in openings)
        readings *= max(rivals, default=1)
        takes_anything = () in openings
        if readings > _MAX_READINGS or takes_anything or not (typed or constants):
            return "value"
        rules = [self._typed(option, readings) for option in typed]
        if constants:
            rules.append(self._rules.one_of(constants))
        return self._rules.add(*rules)

    def _options(self, schema: Any) -> list[JSON]:
        """Its alternatives, each of one type, with references followed and unions flattened."""
        options: list[JSON] = []
        pending, followed = [schema], set()
        while pending:
            match pending.pop():
                case {"$ref": reference}:
                    if reference not in followed:
                        followed.add(reference)
                        pending.append(self._references.resolve(reference))
                case {"anyOf": union} | {"oneOf": union} | {"allOf": [_] as union}:
                    pending += reversed(union)
                case dict(option) if _constants(option) is not None:
                    options.append(option)
                case dict(option):
                    implied = [kind for kind, keys in _IMPLIED_BY.items() if keys & option.keys()]
                    kinds = option.get("type") or implied or [None]
                    kinds = [kinds] if isinstance(kinds, str) else kinds
                    options += [option | {"type": kind} for kind in kinds]
                case True:
                    options.append({"type": None})
        return options

    def _opening(self, option: JSON) -> tuple[str, ...]:
        """What its text is sure to start with: its type, a first key, and that key's value."""
        if option["type"] != "object":
            return (option["type"],) if option["type"] else ()
        name, first = next(iter(option.get("properties", {}).items()), (None, None))
        if name not in option.get("required", ()):
            return ("object",)
        match [_constants(choice) for choice in self._options(first)]:
            case [[only]]:
                return "object", str(name), _dump(only)
        return "object", str(name)

    def _typed(self, schema: JSON, readings: int) -> str:
        match schema["type"]:
            case "object" if schema.get("properties") or schema.get("required"):
                return f'"{{" ws {self._fields(schema, readings)} "}}"'
            case "object":
                return f'"{{" ws {self._entries(schema, readings)} "}}"'
            case "array":
                return f'"[" ws {self._items(schema, readings)} "]"'
            case "string":
                return write_string(self._rules, schema)
            case "integer" | "number":
                return write_number(self._rules, schema, schema["type"])
        return "boolean" if schema["type"] == "boolean" else "null"

    def _fields(self, schema: JSON, readings: int) -> str:
        """The listed properties in order, and then any others. Built from the last to the first."""
        required = schema.get("required", ())
        properties = dict(schema.get("properties", {}))
        for name in required:
            properties.setdefault(name, schema.get("additionalProperties", True))
        other = self._other_entry(schema, list(properties), readings)
        least = max(int(schema.get("minProperties", 0)) - len(properties), 0)
        most = int(schema["maxProperties"]) - len(properties) if "maxProperties" in schema else None
        if most is not None and most <= 0:
            other = None
        following = ""  # The rule for whichever field may come next, after its opening quote.
        choices = Choices(self._rules)
        # The rule for all that may follow a field's value.
        tail = self._rules.repeat(f'"," ws {other}', least, most) if other else ""
        may_end = True  # Whether all the later fields are optional.
        for name, inner in reversed(properties.items()):
            needed = name in required
            if inner is False and not needed:
                continue
            # The opening quote stands outside, so that most tokens fail once and not at each name.
            field = f"{literal(_dump(name)[1:] + ':')} ws {self._value(inner, readings)} {tail}"
            if needed:
                choices = Choices(self._rules)
            following = choices.add(field)
            may_end = may_end and not needed
            tail = self._tail(rf'"," ws "\"" {following}', optional=may_end)
        if not following:
            return ""
        fields = rf'("\"" {following} ws)'
        if other and may_end:
            fields = self._rules.add(fields, self._list([], other, max(least, 1), most))
        return f"{fields}?" if may_end and not schema.get("minProperties") else fields

    def _other_entry(self, schema: JSON, listed: list[str], readings: int) -> str | None:
        """An entry whose key is not listed, if the schema says outright that there may be one."""
        by_key = schema.get("patternProperties") or {"": schema.get("additionalProperties", False)}
        entries = [
            f'{key} ":" ws {self._value(inner, readings * len(by_key))}'
            for pattern, inner in by_key.items()
            if inner is not False and (key := write_other_key(self._rules, pattern, listed))
        ]
        return self._rules.add(*entries) if entries else None

    def _entries(self, schema: JSON, readings: int) -> str:
        """An object that is a map."""
        by_key = schema.get("patternProperties") or {"": schema.get("additionalProperties", True)}
        entries = [
            f'{write_string(self._rules, {"pattern": key})} ":" ws '
            + self._value(inner, readings * len(by_key))
            for key, inner in by_key.items()
            if inner is not False
        ]
        entry = self._rules.add(*entries) if entries else None
        return self._list([], entry, schema.get("minProperties", 0), schema.get("maxProperties"))

    def _items(self, schema: JSON, readings: int) -> str:
        first = [self._value(inner, readings) for inner in schema.get("prefixItems", ())]
        inner = schema.get("items", True)
        rest = None if inner is False else self._value(inner, readings)
        return self._list(first, rest, schema.get("minItems", 0), schema.get("maxItems"))

    def _list(self, first: list[str], rest: str | None, least: int, most: int | None) -> str:
        """Values between commas: each of `first` in turn, and then any number of `rest`."""
        least = int(least)
        most = None if most is None else int(most)
        if rest and not first:
            first = [rest]  # The first value has no comma before it, so it is written apart.
        first = first[:most]
        if not first:
            return ""
        tail = ""
        if rest:
            more = None if most is None else most - len(first)
            tail = self._rules.repeat(f'"," ws {rest}', max(least - len(first), 0), more)
        for at in range(len(first) - 1, 0, -1):
            tail = self._tail(f'"," ws {first[at]} {tail}', optional=at >= least)
        values = f"({first[0]} {tail} ws)"
        return values if least else f"{values}?"

    def _tail(self, body: str, *, optional: bool) -> str:
        return self._rules.add(body, "") if optional else self._rules.add(body)


def _refers(schema: Any) -> bool:
    match schema:
        case {"$ref": _}:
            return True
        case {"anyOf": union} | {"oneOf": union} | {"allOf": union}:
            return any(map(_refers, union))
    return False


def _constants(schema: JSON) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _dump(value: Any) -> str:
    """No token spells a lone surrogate, so that alone is escaped."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
