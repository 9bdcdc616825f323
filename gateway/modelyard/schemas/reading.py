"""Check a schema of any draft, and restate it in 2020-12 with one table of references.

Nothing that names another document survives this, so no later step has anything to fetch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from modelyard.schemas.keywords import (
    BRANCHES,
    CONDITIONS,
    MAPS_OF_SCHEMAS,
    PLAIN_VALUES,
    SINGLE_SCHEMA,
)
from modelyard.schemas.patterns import MAX_WEIGHT, Pattern
from modelyard_adapters.references import BrokenReference, References
from modelyard_adapters.regexes import Irregular
from modelyard_adapters.tasks import JSON

MAX_DEPTH = 32
MAX_SUBSCHEMAS = 10_000

DEFS = "#/$defs/"
Node = JSON | bool


class SchemaError(Exception):
    def __init__(self, place: str, reason: str) -> None:
        self.place = place if len(place) <= 200 else f"{place[:100]}…{place[-100:]}"
        self.reason = reason


@dataclass(slots=True)
class Document:
    """A schema that has been checked. Each `$ref` in it is a key of `targets`."""

    root: Node = True
    targets: dict[str, Node] = field(default_factory=dict)
    """What each `$ref` in the document stands for."""
    patterns: dict[str, Pattern] = field(default_factory=dict)
    """Each pattern, compiled."""
    pattern_weight: int = 0


def read_schema(schema: Any) -> Document:
    return _Reader(schema).read()


class _Reader:
    """Restates a schema as nodes. A `place` is a JSON pointer to one, for error messages."""

    def __init__(self, schema: Any) -> None:
        self.document = Document()
        self._source = schema
        self._references = References(schema)
        self._count = 0
        self._by_source: dict[int, Node] = {}
        """The node for each object of the source, by that object's `id`."""
        self._by_place: dict[str, Node] = {}
        self._keyword_places: dict[str, str] = {}
        self._referrers: list[tuple[JSON, str]] = []
        """Each node that has a `$ref`, and the place of that keyword."""

    def read(self) -> Document:
        self.document.root = self._read(self._source, "#", 0)
        names: dict[int, str] = {}
        # The list grows meanwhile, when a target lies outside the keywords that were read.
        for node, place in self._referrers:
            target = self._target(node["$ref"], place)
            node["$ref"] = names.setdefault(id(target), f"{DEFS}d{len(names)}")
            self.document.targets[node["$ref"]] = target
        sizes: dict[int, tuple[int, int]] = {}
        for node, place in self._referrers:
            self._measure(node, place, sizes, ())
        self._check_unevaluated()
        return self.document

    def _read(self, schema: Any, place: str, depth: int) -> Node:
        if id(schema) in self._by_source:
            return self._by_source[id(schema)]
        if depth > MAX_DEPTH:
            raise SchemaError(place, f"it is nested more than {MAX_DEPTH} deep")
        self._count += 1
        if self._count > MAX_SUBSCHEMAS:
            raise SchemaError(place, f"it has more than {MAX_SUBSCHEMAS} subschemas")
        if not isinstance(schema, dict | bool):
            raise SchemaError(place, "expected a schema, which is an object")
        if isinstance(schema, bool):
            self._by_place[place] = schema
            return schema
        node: JSON = {}
        self._by_source[id(schema)] = self._by_place[place] = node
        for keyword, value in _modernize(schema).items():
            self._keyword_places[keyword] = place
            self._read_keyword(node, keyword, value, f"{place}/{keyword}", depth + 1)
        if "$ref" in node:
            self._referrers.append((node, f"{place}/$ref"))
        return node

    def _read_keyword(self, node: JSON, keyword: str, value: Any, place: str, depth: int) -> None:
        if keyword in SINGLE_SCHEMA:
            node[keyword] = self._read(value, place, depth)
        elif keyword in (*BRANCHES, "prefixItems"):
            if not isinstance(value, list) or (keyword in BRANCHES and not value):
                raise SchemaError(place, "expected a list of schemas")
            node[keyword] = [self._read(v, f"{place}/{n}", depth) for n, v in enumerate(value)]
        elif keyword in MAPS_OF_SCHEMAS:
            if not isinstance(value, dict):
                raise SchemaError(place, "expected an object of schemas")
            read = {k: self._read(v, f"{place}/{_escape(k)}", depth) for k, v in value.items()}
            if keyword not in ("$defs", "definitions"):
                node[keyword] = read
        elif keyword in PLAIN_VALUES:
            expected, fits = PLAIN_VALUES[keyword]
            if not fits(value):
                raise SchemaError(place, f"expected {expected}")
            node[keyword] = value
        elif keyword in ("$dynamicRef", "$recursiveRef"):
            raise SchemaError(place, "only $ref is supported")
        if keyword in ("pattern", "patternProperties"):
            for pattern in [value] if keyword == "pattern" else value:
                self._compile(pattern, place)

    def _compile(self, source: str, place: str) -> None:
        document = self.document
        if source in document.patterns:
            return
        try:
            pattern = Pattern(source, MAX_WEIGHT - document.pattern_weight)
        except Irregular as error:
            raise SchemaError(place, f"the pattern is invalid ({error})") from None
        document.patterns[source] = pattern
        document.pattern_weight += pattern.weight

    def _target(self, reference: str, place: str) -> Node:
        """The node that a reference stands for."""
        target_place = unquote(reference)
        # A pointer may use a keyword as `_modernize` restates it, which the source lacks.
        restated = self._by_place.get(target_place)
        try:
            source = self._references.resolve(reference)
        except BrokenReference as error:
            if restated is None:
                raise SchemaError(place, str(error)) from None
            return restated
        if isinstance(source, bool):
            return source
        if isinstance(source, list) and restated is not None:
            return restated
        return self._read(source, target_place, 0)

    def _measure(
        self, node: Node, place: str, sizes: dict[int, tuple[int, int]], path: tuple[int, ...]
    ) -> tuple[int, int]:
        """How many subschemas apply to one value through this one, and in how long a chain."""
        if id(node) in path:
            raise SchemaError(place, "references form a loop that never reaches a value")
        if id(node) not in sizes and len(path) <= MAX_DEPTH:
            below = [
                self._measure(n, place, sizes, (*path, id(node))) for n in self._applied_with(node)
            ]
            count = 1 + sum(count for count, _ in below)
            chain = 1 + max((chain for _, chain in below), default=0)
            sizes[id(node)] = count, chain
        count, chain = sizes.get(id(node), (0, MAX_DEPTH))
        if len(path) + chain > MAX_DEPTH:
            raise SchemaError(place, f"references chain more than {MAX_DEPTH} deep")
        if count > MAX_SUBSCHEMAS:
            raise SchemaError(place, f"references expand to more than {MAX_SUBSCHEMAS} subschemas")
        return count, chain

    def _applied_with(self, node: Node) -> Iterator[Node]:
        """The subschemas that apply to the same value as this one."""
        if isinstance(node, dict):
            if "$ref" in node:
                yield self.document.targets[node["$ref"]]
            yield from (branch for keyword in BRANCHES for branch in node.get(keyword, ()))
            yield from (node[keyword] for keyword in CONDITIONS if keyword in node)
            yield from node.get("dependentSchemas", {}).values()

    def _check_unevaluated(self) -> None:
        # For this pair, jsonschema runs patterns itself, with no time limit.
        places = self._keyword_places
        if "unevaluatedProperties" in places and "patternProperties" in places:
            reason = "unevaluatedProperties is not supported together with patternProperties"
            raise SchemaError(places["unevaluatedProperties"], reason)


def _modernize(schema: JSON) -> JSON:
    """Restate what older drafts and OpenAPI write differently."""
    new = {key: value for key, value in schema.items() if value is not None or key == "const"}
    if isinstance(new.get("items"), list):
        new["prefixItems"], new["items"] = new["items"], new.get("additionalItems", True)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(new.get(exclusive), bool):  # In draft 4, it is a flag on the bound.
            is_exclusive = new.pop(exclusive)
            if is_exclusive and bound in new:
                new[exclusive] = new.pop(bound)
    if new.get("nullable") is True and isinstance(new.get("type"), str):
        new["type"] = [new["type"], "null"]
    if new.get("contentEncoding") in ("base64", "base64url"):
        new.setdefault("format", new["contentEncoding"])
    if isinstance(needs := new.get("dependencies"), dict):
        new["dependentRequired"] = {k: v for k, v in needs.items() if isinstance(v, list)}
        new["dependentSchemas"] = {k: v for k, v in needs.items() if not isinstance(v, list)}
    return new


def _escape(name: str) -> str:
    return name.replace("~", "~0").replace("/", "~1")
