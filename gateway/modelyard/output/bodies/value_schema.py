"""What a tool's schema says of a value, for syntaxes that write `5` and `"5"` alike."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson

from modelyard.output.bodies.key_patterns import KeyPatterns
from modelyard_adapters.references import BrokenReference, References

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_IMPLIED_TYPES = {
    "string": ("pattern", "minLength", "maxLength"),
    "array": ("items", "prefixItems"),
    "object": ("properties", "patternProperties"),
}
"""Keywords that show which type was meant, in a schema that names none."""


class ValueSchema:
    """The subschemas that may apply to one value in a call's arguments.

    They are a client's, and unchecked unless the tool is strict. A malformed part says nothing.
    """

    def __init__(
        self, schemas: Iterable[object], references: References, patterns: KeyPatterns
    ) -> None:
        self._schemas = list(schemas)
        self._references = references
        self._patterns = patterns

    @classmethod
    def of(cls, root: object) -> "ValueSchema":
        return cls([root], References(root), KeyPatterns())

    def field(self, key: str) -> "ValueSchema":
        schemas = []
        for option in self._options:
            keyed = _mapping(option, "patternProperties")
            listed = [keyed[source] for source in keyed if self._patterns.matches(source, key)]
            if key in _mapping(option, "properties"):
                listed.append(option["properties"][key])
            others = option.get("additionalProperties", option.get("unevaluatedProperties"))
            schemas += listed or [others]
        return ValueSchema(schemas, self._references, self._patterns)

    def item(self, index: int) -> "ValueSchema":
        schemas = []
        for option in self._options:
            first, others = option.get("prefixItems"), option.get("items")
            if isinstance(others, list):  # This is how drafts before 2020 wrote a tuple.
                first, others = others, option.get("additionalItems")
            is_listed = isinstance(first, list) and index < len(first)
            schemas.append(_listed(first)[index] if is_listed else others)
        return ValueSchema(schemas, self._references, self._patterns)

    @cached_property
    def keys(self) -> set[str]:
        """The properties that the schema names."""
        return {key for option in self._options for key in _mapping(option, "properties")}

    @cached_property
    def required(self) -> set[str]:
        """The properties that are required whichever alternative applies."""
        lists = (schema.get("required") for schema in self._schemas if isinstance(schema, dict))
        return {key for keys in lists for key in _listed(keys) if isinstance(key, str)}

    def describes(self, value: object) -> bool:
        """Whether a value has the shape that the schema gives: its types, and its keys."""
        pending = [(self, value)]
        while pending:
            schema, value = pending.pop()
            if schema.types and value is not None and _TYPES[type(value)] not in schema.types:
                return False
            if isinstance(value, list):
                pending += ((schema.item(index), item) for index, item in enumerate(value))
            elif isinstance(value, dict):
                fields = {key: schema.field(key) for key in value}
                unknown = (key for key in fields.keys() - schema.keys if not fields[key].types)
                if schema.required - fields.keys() or (schema.keys and any(unknown)):
                    return False
                pending += ((fields[key], item) for key, item in value.items())
        return True

    def narrowed(self, is_text: bool) -> "ValueSchema":
        """Take the model's word on whether this is a string, where the schema leaves that open."""
        allowed = self.types or set(_TYPES.values())
        types = allowed & {"string"} if is_text else allowed - {"string"}
        return ValueSchema.of({"type": list(types or allowed)})

    @cached_property
    def types(self) -> set[str]:
        """The JSON types that are allowed. Empty if the schema doesn't say."""
        found = set()
        for option in self._options:
            found |= {name for name in _listed(option.get("type", [])) if isinstance(name, str)}
            values = [option["const"]] if "const" in option else _listed(option.get("enum", []))
            found |= {_TYPES[type(value)] for value in values}
            if option.get("nullable"):
                found.add("null")
        if not found:
            keywords = {keyword for option in self._options for keyword in option}
            found = {name for name, signs in _IMPLIED_TYPES.items() if keywords.intersection(signs)}
        return {"number" if name == "integer" else name for name in found}

    def to_json(self, text: str) -> str:
        """A complete value as JSON. It is a string unless it reads as another type that fits."""
        word = text.strip()
        word = _PYTHON_WORDS.get(word, word)
        try:
            kind = _TYPES[type(orjson.loads(word))]
        except orjson.JSONDecodeError:
            kind = "string"
        if kind != "string" and (kind in self.types or "string" not in self.types):
            return word
        return orjson.dumps(text).decode()

    @cached_property
    def _options(self) -> list[dict[str, Any]]:
        """The schemas, and all that they refer to or combine."""
        options: dict[int, dict[str, Any]] = {}
        pending = list(self._schemas)
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict) or id(schema) in options:
                continue
            options[id(schema)] = schema
            for keyword in ("anyOf", "oneOf", "allOf", "then", "else"):
                pending += _listed(schema.get(keyword, []))
            for keyword in ("dependentSchemas", "dependencies"):
                pending += _mapping(schema, keyword).values()
            for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
                if isinstance(schema.get(keyword), str):
                    with suppress(BrokenReference):
                        pending.append(self._references.resolve(schema[keyword]))
        return list(options.values())


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _mapping(schema: dict[str, Any], keyword: str) -> dict[str, Any]:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
