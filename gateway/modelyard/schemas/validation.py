"""Validate JSON text against a checked schema, in bounded time."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from fractions import Fraction
from typing import Any

import orjson

from modelyard.schemas.reading import Document, Node
from modelyard_adapters.tasks import JSON

MAX_SECONDS = 2.0

Errors = Iterator[Any]
Keyword = Callable[[Any, Any, Any, JSON], Errors]

# Named outright, since jsonschema checks more of them when optional packages are installed.
_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")


def find_problem(document: Document, text: str) -> str | None:
    """Why this JSON text does not match the schema, or None if it does."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        return f"it is not JSON ({error})"
    try:
        return Validation(document).problem(value)
    except TimeoutError:
        return f"validating it takes more than {MAX_SECONDS:g} s"
    except (RecursionError, orjson.JSONEncodeError):
        return "it is nested too deeply to validate"


class Validation:
    """One validation. It replaces the keywords of jsonschema that have no bound on their time."""

    def __init__(self, document: Document) -> None:
        import jsonschema

        self._document = document
        self._error = jsonschema.ValidationError
        keywords: dict[str, Any] = {
            **jsonschema.Draft202012Validator.VALIDATORS,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": self._unique_items,
            "multipleOf": self._multiple_of,
        }
        formats = jsonschema.FormatChecker(_FORMATS)
        formats.checks("date-time", ValueError)(_is_date_time)
        timed = {name: self._timed(keyword) for name, keyword in keywords.items()}
        kind = jsonschema.validators.extend(jsonschema.Draft202012Validator, timed)  # type: ignore[no-untyped-call]
        definitions = {ref.rpartition("/")[2]: node for ref, node in document.targets.items()}
        schema = {"allOf": [document.root], "$defs": definitions}
        self._validator = kind(schema, format_checker=formats)
        self._deadline = time.thread_time() + MAX_SECONDS

    def problem(self, value: Any) -> str | None:
        from jsonschema.exceptions import best_match

        first = next(self._validator.iter_errors(value), None)
        if first is None:
            return None
        error = best_match([first])
        message = str(error.message)
        brief = message if len(message) <= 240 else f"{message[:100]}…{message[-140:]}"
        return f"at {error.json_path[:200]}, {brief}"

    def may_accept(self, node: Node, value: Any) -> bool:
        """False if the value is found not to match this subschema in the time that is left."""
        try:
            return next(self._validator.descend(value, node), None) is None
        except (TimeoutError, RecursionError):
            return True

    def _time_left(self) -> float:
        left = self._deadline - time.thread_time()
        if left <= 0:
            raise TimeoutError
        return left

    def _timed(self, keyword: Keyword) -> Keyword:
        def timed(validator: Any, rule: Any, value: Any, schema: JSON) -> Errors:
            self._time_left()
            return keyword(validator, rule, value, schema)

        return timed

    def _matches(self, pattern: str, text: str) -> bool:
        return self._document.patterns[pattern].search(text, self._time_left())

    def _pattern(self, validator: Any, pattern: str, value: Any, schema: JSON) -> Errors:
        if isinstance(value, str) and not self._matches(pattern, value):
            yield self._error(f"{value!r} does not match {pattern!r}")

    def _pattern_properties(self, validator: Any, rules: JSON, value: Any, schema: JSON) -> Errors:
        for name in value if isinstance(value, dict) else ():
            for pattern, rule in rules.items():
                if self._matches(pattern, name):
                    yield from validator.descend(value[name], rule, path=name)

    def _additional_properties(self, validator: Any, rule: Any, value: Any, schema: JSON) -> Errors:
        listed, keyed = schema.get("properties", ()), schema.get("patternProperties", ())
        for name in value if isinstance(value, dict) else ():
            if name in listed or any(self._matches(pattern, name) for pattern in keyed):
                continue
            if rule is False:
                yield self._error(f"{name!r} is not an allowed property")
            else:
                yield from validator.descend(value[name], rule, path=name)

    def _unique_items(self, validator: Any, unique: bool, value: Any, schema: JSON) -> Errors:
        if unique and isinstance(value, list) and len(set(map(_identity, value))) < len(value):
            yield self._error("the items are not unique")

    def _multiple_of(self, validator: Any, step: float, value: Any, schema: JSON) -> Errors:
        # As decimals, because in floating point 0.07 is no multiple of 0.01.
        if type(value) in (int, float) and Fraction(str(value)) % Fraction(str(step)):
            yield self._error(f"{value} is not a multiple of {step}")


def _identity(value: Any) -> Any:
    """Equal for values that JSON Schema calls equal: 1 and 1.0, but not 1 and true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_identity, value))
    return (bool, value) if isinstance(value, bool) else value


def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or bool(datetime.fromisoformat(value.upper()))
