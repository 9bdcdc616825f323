"""JSON Schema's keywords, by the kind of value that each takes."""

from collections.abc import Callable
from typing import Any

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
BRANCHES = ("allOf", "anyOf", "oneOf")
CONDITIONS = ("not", "if", "then", "else")
SINGLE_SCHEMA = (
    *CONDITIONS,
    *("items", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_COUNTED = ("Length", "Items", "Properties", "Contains")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    return value in _TYPES or (_is_names(value) and bool(value) and set(value) <= set(_TYPES))


PLAIN_VALUES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "type": (f"one of {', '.join(_TYPES)}, or a list of them", _is_types),
    "const": ("a value", lambda _: True),
    "enum": ("a list of values", lambda v: isinstance(v, list) and bool(v)),
    "required": ("a list of names", _is_names),
    "dependentRequired": (
        "lists of names, by name",
        lambda v: isinstance(v, dict) and all(map(_is_names, v.values())),
    ),
    "multipleOf": ("a number above 0", lambda v: _is_number(v) and v > 0),
    "uniqueItems": ("true or false", lambda v: isinstance(v, bool)),
    **dict.fromkeys(("pattern", "format", "$ref"), ("a string", lambda v: isinstance(v, str))),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), ("a number", _is_number)
    ),
    **dict.fromkeys(
        (end + counted for end in ("min", "max") for counted in _COUNTED),
        ("a whole number, 0 or more", lambda v: _is_number(v) and v >= 0 and v % 1 == 0),
    ),
}
"""For each keyword that holds no schema: its value in words, and a test of it."""
