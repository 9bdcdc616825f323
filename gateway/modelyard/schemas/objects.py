"""An object's keys for engines: those that are listed, those that match a pattern, and others."""

from collections.abc import Callable

from modelyard.schemas.merging import values
from modelyard.schemas.reading import Node
from modelyard.schemas.strings import Strings
from modelyard_adapters.regexes import one_of
from modelyard_adapters.tasks import JSON

Write = Callable[[list[Node]], JSON | None]
"""Gives one schema for the values that match all these, or None if there are none."""
Matches = Callable[[str, str], bool]
"""Whether a pattern matches a name."""


def write_object(
    bounds: JSON, parts: list[JSON], keys: JSON, write: Write, matches: Matches, strings: Strings
) -> JSON | None:
    """An object's schema for engines, or None if no object can match all the parts.

    `keys` is what `propertyNames` allows, as it is written for engines.
    """
    required = dict.fromkeys(name for names in values(parts, "required") for name in names)
    listed = [
        k for by in values(parts, "properties") for k, node in by.items() if node is not False
    ]
    named = _names(keys)
    properties = {}
    for name in dict.fromkeys((*listed, *named, *required)):
        value = write([node for part in parts for node in _property(part, name, matches)])
        if value is not None:
            properties[name] = value
        elif name in required:
            return None
    written: JSON = bounds | {"properties": properties, "required": list(required)}

    stated = values(parts, "additionalProperties")
    extra = write(stated)
    keyed = {p: [node] for by in values(parts, "patternProperties") for p, node in by.items()}
    if key_pattern := _pattern(keys):
        keyed = keyed or {key_pattern: stated}
        extra = None
    earlier: list[str] = []
    for pattern, nodes in keyed.items():
        # llguidance wants one schema for each key, so a pattern yields to those before it.
        names = [name for name in properties if matches(pattern, name)]
        taken = [*earlier, f"^{one_of(names)}$"] if names else earlier
        usable, value = strings.write_key(pattern, taken), write(nodes)
        if usable and value is not None:
            written.setdefault("patternProperties", {})[usable] = value
        earlier.append(pattern)

    # Left open, small models invent keys until they run out of tokens.
    enough = written.get("minProperties", 0) <= len(properties)
    closed_by_default = not stated and (keyed or (listed and enough))
    if extra is None or named or closed_by_default:
        return written | {"additionalProperties": False}
    return written | {"additionalProperties": extra or True}


def _property(part: JSON, name: str, matches: Matches) -> list[Node]:
    """All that one part asks of a property's value."""
    keyed = part.get("patternProperties", {})
    nodes = [node for pattern, node in keyed.items() if matches(pattern, name)]
    if name in part.get("properties", ()):
        return [part["properties"][name], *nodes]
    return nodes or [part.get("additionalProperties", True)]


def _names(keys: JSON) -> list[str]:
    """The only names that are allowed, if they are given as an enum or as a union of enums."""
    branches = keys.get("anyOf", [keys])
    if not all("enum" in branch for branch in branches):
        return []
    return [name for branch in branches for name in branch["enum"]]


def _pattern(keys: JSON) -> str | None:
    if "pattern" in keys or not keys.keys() & {"minLength", "maxLength"}:
        return keys.get("pattern")
    most = int(keys["maxLength"]) if "maxLength" in keys else ""
    return rf"^[\s\S]{{{int(keys.get('minLength', 0))},{most}}}$"
