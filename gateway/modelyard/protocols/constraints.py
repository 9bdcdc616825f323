"""The fields that constrain an answer: OpenAI's `response_format`, and vLLM's, old and new."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import orjson
from pydantic import BeforeValidator, ConfigDict, Field

from modelyard.protocols.base import Wire, refuse_fields
from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.regexes import one_of
from modelyard_adapters.tasks import JSON

_INSTEAD = "use a JSON schema, a choice or a regex"
_REFUSED = {
    "grammar": "use response_format",
    "guided_grammar": _INSTEAD,
    "structural_tag": _INSTEAD,
    "guided_whitespace_pattern": "JSON is spaced as the engine chooses",
}


@dataclass(frozen=True, slots=True)
class Constraint:
    """What an answer must match: a schema, a pattern or neither."""

    field: str = "response_format"
    """Where the client put it, which is how an error must name it."""
    schema: JSON | None = None
    pattern: str | None = None

    @property
    def field_names(self) -> dict[str, str]:
        return {"response_format": self.field, "pattern": self.field}


def _parsed(schema: object) -> object:
    return orjson.loads(schema) if isinstance(schema, str) else schema


SchemaOrText = Annotated[JSON, BeforeValidator(_parsed)]
SchemaOrEmpty = Annotated[SchemaOrText, BeforeValidator(lambda value: {} if value == "" else value)]
Choices = Annotated[list[str], Field(fail_fast=True)]


class NamedSchema(Wire):
    schema_: JSON | None = Field(None, alias="schema")


class ResponseFormat(Wire):
    type: Literal["text", "json_object", "json_schema"]
    schema_: SchemaOrText | None = Field(None, alias="schema")
    json_schema: NamedSchema | None = None

    def to_schema(self) -> JSON | None:
        if self.type == "text":
            return None
        schema = self.json_schema.schema_ if self.json_schema else self.schema_
        if schema is None and self.type == "json_schema":
            param = "response_format.json_schema.schema"
            raise InvalidRequest(f"{param}: this is required", param=param)
        return {"type": "object"} if schema is None else schema


class StructuredOutputs(Wire):
    """vLLM's `structured_outputs`. Each key asks for something, so an unknown one is refused."""

    model_config = ConfigDict(extra="allow")

    json_: SchemaOrEmpty | None = Field(None, alias="json")
    json_object: bool | None = None
    choice: Choices | None = None
    regex: str | None = None

    def constraints(self) -> Iterator[Constraint]:
        for name, value in (self.model_extra or {}).items():
            if value:
                reason = "it takes only json, json_object, choice and regex"
                raise Unsupported(f"structured_outputs.{name[:100]}", reason)
        if self.json_object:
            yield Constraint("structured_outputs.json_object", {"type": "object"})
        yield from _constraints("structured_outputs.", self.json_, self.choice, self.regex)


class ConstraintFields(Wire):
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: SchemaOrEmpty | None = None
    guided_choice: Choices | None = None
    guided_regex: str | None = None
    grammar: Any = None
    guided_grammar: Any = None
    structural_tag: Any = None
    guided_whitespace_pattern: Any = None

    @cached_property
    def constraint(self) -> Constraint:
        """What the answer must match. A client may say the same thing in several fields."""
        refuse_fields(vars(self), _REFUSED)
        given = list(self._given())
        for other in given[1:]:
            if (other.schema, other.pattern) != (given[0].schema, given[0].pattern):
                message = f"{other.field}: this conflicts with {given[0].field}; send only one"
                raise InvalidRequest(message, param=other.field)
        return given[0] if given else Constraint()

    def _given(self) -> Iterator[Constraint]:
        if self.response_format and (schema := self.response_format.to_schema()) is not None:
            yield Constraint("response_format", schema)
        if self.structured_outputs:
            yield from self.structured_outputs.constraints()
        yield from _constraints("guided_", self.guided_json, self.guided_choice, self.guided_regex)


def _constraints(
    prefix: str, schema: JSON | None, choices: list[str] | None, regex: str | None
) -> Iterator[Constraint]:
    """The constraints in one family of vLLM's fields. An empty value asks for nothing."""
    if schema:
        yield Constraint(f"{prefix}json", schema)
    if choices:
        yield Constraint(f"{prefix}choice", pattern=one_of(choices))
    if regex:
        yield Constraint(f"{prefix}regex", pattern=regex)
