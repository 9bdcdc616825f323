"""Rewrite a schema in the keywords that every engine enforces alike.

Engines ignore the siblings of `anyOf` and `$ref`, differ on `allOf` and `oneOf`, and differ on
whether an object takes unlisted keys. What is left out here is still checked by validation.
"""

import math
from functools import partial
from itertools import permutations
from typing import Any

import orjson

from modelyard.schemas import exclusions, merging
from modelyard.schemas.merging import either, is_empty, values
from modelyard.schemas.objects import write_object
from modelyard.schemas.reading import (
    DEFS,
    MAX_DEPTH,
    MAX_SUBSCHEMAS,
    Document,
    Node,
    SchemaError,
)
from modelyard.schemas.strings import Strings
from modelyard.schemas.validation import Validation
from modelyard_adapters.tasks import JSON

_MAX_STEPS = 20 * MAX_SUBSCHEMAS
_MAX_REPEATED_PATTERN = 80
"""A pattern of more characters than this goes into `$defs` if it is used again."""
_MAX_SET = 5
"""The most values whose arrays of unique items are listed. Five values make 326 arrays."""

Path = tuple[str, ...]
"""An entry for each level above: the reference that was written out there, if any."""


def for_decoding(document: Document) -> JSON:
    """The schema that engines are given for a document."""
    return _Rewriter(document).rewrite()


class _Rewriter:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._validation = Validation(document)
        self._strings = Strings()
        self._referenced: list[str] = []
        self._definitions: JSON = {}
        self._string_names: dict[bytes, str] = {}
        self._steps = 0

    def rewrite(self) -> JSON:
        root = self._write([self._document.root], ())
        if root is None:
            raise SchemaError("#", "no value can match it")
        for reference in self._referenced:  # The list grows meanwhile.
            written = self._write([self._document.targets[reference]], ())
            self._definitions[reference.removeprefix(DEFS)] = written or {}
        return {**root, "$defs": self._definitions} if self._definitions else root

    def _write(self, nodes: list[Node], path: Path) -> JSON | None:
        """One schema for the values that match all these, or None if there are none."""
        parts = [node for node in nodes if isinstance(node, dict) and node]
        self._spend(1 + len(nodes) + sum(map(len, parts)))
        if len(path) > 3 * MAX_DEPTH:
            raise SchemaError("#", "it is too deep once its references are merged")
        if any(map(exclusions.is_never, nodes)):
            return None
        for index, part in enumerate(parts):
            for keyword in ("allOf", "$ref", "anyOf", "oneOf"):
                if keyword in part:
                    others = merging.without(parts, index, keyword)
                    return self._combine(keyword, part[keyword], others, path)
        return self._write_plain(parts, (*path, ""))

    def _combine(self, keyword: str, value: Any, others: list[Any], path: Path) -> JSON | None:
        if keyword == "allOf":
            return self._write([*others, *value], (*path, ""))
        if keyword == "$ref":
            target = self._document.targets[value]
            if exclusions.is_never(target) or (others and value not in path):
                return self._write([target, *others], (*path, value))
            if value not in self._referenced:
                self._referenced.append(value)
            return {"$ref": value}
        if keyword == "oneOf" and len(value) <= MAX_DEPTH:
            value = exclusions.exclusive(value, others)
        return either([self._write([*others, branch], (*path, "")) for branch in value])

    def _write_plain(self, parts: list[JSON], path: Path) -> JSON | None:
        self._spend(sum(map(_size, parts)) // 8)
        for index, part in enumerate(parts):
            if "const" in part:
                return self._write_enum([part["const"]], merging.without(parts, index, "const"))
            if "enum" in part:
                return self._write_enum(part["enum"], merging.without(parts, index, "enum"))
        kinds = merging.types(parts)
        if negated := values(parts, "not"):
            rest = [{key: part[key] for key in part if key != "not"} for part in parts]
            return self._write([*rest, *(exclusions.opposite(n, kinds) for n in negated)], path)
        if kinds is None:
            return {}
        return either([self._write_typed(kind, parts, path) for kind in kinds])

    def _write_enum(self, listed: list[Any], others: list[JSON]) -> JSON | None:
        if any(part.keys() != {"type"} for part in others):
            listed = [v for v in listed if self._validation.may_accept({"allOf": others}, v)]
        elif others:  # This is the usual case, and far quicker.
            kinds = merging.types(others) or []
            listed = [value for value in listed if merging.has_type(value, kinds)]
        return {"enum": listed} if listed else None

    def _write_typed(self, kind: str, parts: list[JSON], path: Path) -> JSON | None:
        written = {"type": kind} | merging.bounds(parts, kind)
        if is_empty(written):
            return None
        if kind == "object":
            return self._write_object(written, parts, path)
        if kind == "array":
            return self._write_array(written, parts, path)
        if kind == "string":
            written |= self._strings.write(parts)
            return None if is_empty(written) else self._shared(written)
        return merging.within_64_bits(written)

    def _shared(self, string: JSON) -> JSON:
        """The string's schema the first time, and after that a reference to it, if it is long."""
        if len(string.get("pattern", "")) <= _MAX_REPEATED_PATTERN:
            return string
        key, names = orjson.dumps(string), self._string_names
        if key not in names:
            self._spend(len(key) // 8)
            names[key] = f"s{len(names)}"
            return string
        self._definitions[names[key]] = string
        return {"$ref": DEFS + names[key]}

    def _write_array(self, written: JSON, parts: list[JSON], path: Path) -> JSON | None:
        length = max(map(len, values(parts, "prefixItems")), default=0)
        # One schema for each place of the prefix, and a last one for all the items after it.
        places = ([merging.item(part, at) for part in parts] for at in range(length + 1))
        items = [self._write(nodes, path) for nodes in places]
        *prefix, rest = items
        if None in items:
            prefix = prefix[: items.index(None)]
            written["maxItems"] = min(len(prefix), written.get("maxItems", length))
        elif not prefix or written.get("maxItems", math.inf) > length:
            written["items"] = rest
        if prefix:
            written["prefixItems"] = prefix
        if any(values(parts, "uniqueItems")):
            written = self._write_set(written, path)
        return None if is_empty(written) else written

    def _write_set(self, array: JSON, path: Path) -> JSON:
        """An array of unique items as the list of all such arrays, if they are few.

        A grammar has no other way to keep the items distinct.
        """
        choices = self._resolved(array.get("items"), path).get("enum")
        if not choices or "prefixItems" in array:
            return array
        least, most = array.get("minItems", 0), min(len(choices), array.get("maxItems", math.inf))
        if len(choices) > _MAX_SET or least > most:
            return array | {"maxItems": most}  # This much stops a model that repeats itself.
        sizes = range(int(least), int(most) + 1)
        listed = {"enum": [list(each) for size in sizes for each in permutations(choices, size)]}
        cost = _size(listed) // 8
        if self._steps + cost > _MAX_STEPS // 4:
            return array | {"maxItems": most}
        self._spend(cost)
        return listed

    def _write_object(self, written: JSON, parts: list[JSON], path: Path) -> JSON | None:
        keys: JSON = {}
        if nodes := values(parts, "propertyNames"):
            keys = self._resolved(self._write([{"type": "string"}, *nodes], path), path)
        write = partial(self._write, path=path)
        return write_object(written, parts, keys, write, self._matches, self._strings)

    def _matches(self, pattern: str, name: str) -> bool:
        self._spend(1)
        is_stated = pattern in self._document.patterns
        return is_stated and self._validation.may_accept({"pattern": pattern}, name)

    def _resolved(self, written: JSON | None, path: Path) -> JSON:
        """The enum or the string behind a reference. Any other written schema stays as it is."""
        if not written or "$ref" not in written:
            return written or {}
        reference = written["$ref"]
        if shared := self._definitions.get(reference.removeprefix(DEFS)):
            return dict(shared)
        target = self._document.targets[reference]
        if not isinstance(target, dict) or not ("enum" in target or target.get("type") == "string"):
            return {}  # Anything else may refer to itself.
        return self._resolved(self._write([target], path), (*path, reference))

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise SchemaError("#", "its anyOf, oneOf and allOf multiply to too many cases")


def _size(part: JSON) -> int:
    """The bytes of a subschema's own names and values, which each merge copies."""
    names = [*part.get("properties", ()), *part.get("patternProperties", ())]
    return len(orjson.dumps([names, *map(part.get, ("enum", "const", "pattern", "required"))]))
