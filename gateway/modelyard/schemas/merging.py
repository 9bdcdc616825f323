"""What several subschemas, here called parts, say together about one value."""

from typing import Any

from modelyard.schemas import formats
from modelyard_adapters.tasks import JSON

_BOUNDS = {
    "object": ("minProperties", "maxProperties"),
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_HINTS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties"),
    "array": ("items", "prefixItems"),
    "string": ("pattern",),
    "number": (),
}
_MAX_BOUND = 9 * 10**18
_NO_BOUND = 1e300
"""A bound as large as this says only that the number is a float."""


def values(parts: list[JSON], keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def without(parts: list[JSON], index: int, keyword: str) -> list[JSON]:
    """The parts, with a keyword taken out of one of them."""
    rest = {key: value for key, value in parts[index].items() if key != keyword}
    return [part for part in (*parts[:index], rest, *parts[index + 1 :]) if part]


def types(parts: list[JSON]) -> list[str] | None:
    """The types that every part allows, or else those that their keywords imply."""
    stated = [[kind] if isinstance(kind, str) else kind for kind in values(parts, "type")]
    if not stated:
        used = {keyword for part in parts for keyword in part}
        if any(map(formats.pattern_of, values(parts, "format"))):
            used.add("pattern")
        return [kind for kind in _HINTS if used & {*_HINTS[kind], *_BOUNDS[kind]}] or None
    return [
        kind
        for kind in dict.fromkeys(kind for kinds in stated for kind in kinds)
        if all(kind in kinds or (kind == "integer" and "number" in kinds) for kinds in stated)
    ]


def has_type(value: Any, kinds: list[str]) -> bool:
    if type(value) in (int, float):
        return "number" in kinds or ("integer" in kinds and value % 1 == 0)
    names = {dict: "object", list: "array", str: "string", bool: "boolean"}
    return names.get(type(value), "null") in kinds


def bounds(parts: list[JSON], kind: str) -> JSON:
    """The tightest of each bound that applies to this type."""
    tightest = {}
    for keyword in _BOUNDS.get("number" if kind == "integer" else kind, ()):
        if given := values(parts, keyword):
            tightest[keyword] = min(given) if "max" in keyword.lower() else max(given)
    return tightest


def within_64_bits(number: JSON) -> JSON:
    """A number's schema without bounds past 64 bits, which llguidance refuses.

    Such bounds are as a rule only those of a type, such as `float32`.
    """
    written = dict(number)
    for keyword, bound in number.items():
        if keyword.endswith("imum") and abs(bound) > _MAX_BOUND:
            is_outer = (bound > 0) == ("max" in keyword.lower())
            if is_outer and abs(bound) < _NO_BOUND:
                written[keyword] = _MAX_BOUND if bound > 0 else -_MAX_BOUND
            else:
                del written[keyword]
    return written


def is_empty(written: JSON) -> bool:
    """Whether a lower bound lies above its upper one."""
    lows = [(k, v) for k, v in written.items() if "min" in k.lower()]
    highs = [(k, v) for k, v in written.items() if "max" in k.lower()]
    return any(
        low > high or (low == high and "exclusive" in one + other)
        for one, low in lows
        for other, high in highs
    )


def item(part: JSON, index: int) -> Any:
    """The subschema for an array's item at this index."""
    prefix = part.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else part.get("items", True)


def either(branches: list[JSON | None]) -> JSON | None:
    """One schema for any of these branches, or None if no value can match any of them."""
    flat = [one for b in branches if b is not None for one in b.get("anyOf", [b])]
    return {"anyOf": flat} if len(flat) > 1 else next(iter(flat), None)
