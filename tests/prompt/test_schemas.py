"""Schemas are checked, rewritten for engines, and validated against in bounded time."""

import datetime
import enum
import json
from typing import Annotated, Literal
from unittest.mock import ANY

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from modelyard import schemas
from modelyard.schemas import Schemas, strings, validation
from modelyard_adapters.errors import InvalidRequest

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


async def compiled(schema):
    return await Schemas().compile(schema, "response_format.schema")


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def closed(**properties):
    return record(**properties) | {"additionalProperties": False}


def nested(depth):
    return record(a=nested(depth - 1)) if depth else STRING


def chain(length, link):
    """Definitions that each use the next one, as `link` says."""
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": STRING}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a={"type": "str"}), "#/properties/a/type, expected one of"),
        (record(a="string"), "#/properties/a, expected a schema"),
        ({"required": "a"}, "#/required"),
        ({"minLength": -1}, "#/minLength"),
        ({"anyOf": []}, "#/anyOf"),
        ({"pattern": "("}, "#/pattern, the pattern is invalid"),
        ({"patternProperties": {"[": {}}}, "#/patternProperties, the pattern is invalid"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "repeat to over"),
        ({"pattern": "(" * 40 + "a" + ")+" * 40}, "repeat to over"),
        ({"pattern": f"[{'ab' * 1000}]{{20000}}"}, "repeat to over"),
        ({"pattern": "(?x)(a{1000}) {1000}"}, "kind of group"),
        (record(a={"$ref": "http://127.0.0.1:1/a.json"}), "a/$ref, references to other documents"),
        ({"$ref": "other.json#/a"}, "never fetched"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        ({"$dynamicRef": "#a"}, "only $ref"),
        ({"$ref": "#"}, "loop"),
        ({"$defs": {"a": {"anyOf": [STRING, {"$ref": "#/$defs/a"}]}}}, "loop"),
        (chain(2000, dict), "chain more than"),
        (chain(14, lambda link: {"anyOf": [link, link, link]}), "expand to more than"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 5}]}] * 30}, "too many cases"),
        ({"const": "x" * 100_000, "anyOf": [{}] * 5000}, "too many cases"),
        (nested(40), "nested more than"),
        (nested(300), "too deep"),
        ({"description": "x" * 300_000}, "larger than"),
        ({"anyOf": [{}] * 11_000}, "subschemas"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value can match"),
        (record(a=False), "no value can match"),
        (record(a={"not": {}}), "no value can match"),
        ({"required": ["a", "b"], "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, "no value"),
        ({"patternProperties": {"a": {}}, "unevaluatedProperties": False}, "together"),
    ],
)
async def test_a_bad_schema_is_refused_with_the_place(schema, words):
    with pytest.raises(InvalidRequest) as caught:
        await compiled(schema)
    assert words in caught.value.message
    assert caught.value.param == "response_format.schema"


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (record(a=STRING) | {"title": "A", "x-guidance": {}}, closed(a=STRING)),
        ({"type": "object"}, record() | {"additionalProperties": True}),
        (
            record(a=STRING) | {"additionalProperties": INTEGER},
            record(a=STRING) | {"additionalProperties": INTEGER},
        ),
        ({"allOf": [record(a=STRING), record(b=INTEGER)]}, closed(a=STRING, b=INTEGER)),
        ({"oneOf": [STRING, INTEGER]}, {"anyOf": [STRING, INTEGER]}),
        (
            {"type": ["string", "null"], "maxLength": 3},
            {"anyOf": [STRING | {"maxLength": 3}, {"type": "null"}]},
        ),
        (
            {"minimum": 1, "anyOf": [INTEGER, STRING]},
            {"anyOf": [INTEGER | {"minimum": 1}, STRING]},
        ),
        (
            {"$ref": "#/definitions/n", "maximum": 5, "definitions": {"n": INTEGER}},
            INTEGER | {"maximum": 5},
        ),
        (INTEGER | {"minimum": 0, "exclusiveMinimum": True}, INTEGER | {"exclusiveMinimum": 0}),
        (
            {"type": "array", "items": [STRING], "additionalItems": False},
            {"type": "array", "prefixItems": [STRING], "maxItems": 1},
        ),
        (STRING | {"enum": ["a", None]}, {"enum": ["a"]}),
        (STRING | {"format": "path"}, STRING),
        ({"format": "uuid4"}, STRING | {"pattern": ANY}),
        (
            {"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True},
            {"enum": [[], ["a"], ["b"], ["a", "b"], ["b", "a"]]},
        ),
        (
            {"type": "array", "items": {"enum": [*"abcdef"]}, "uniqueItems": True},
            {"type": "array", "items": {"enum": [*"abcdef"]}, "maxItems": 6},
        ),
        ({"enum": ["a", "bb", "cc"], "minLength": 2, "not": {"const": "cc"}}, {"enum": ["bb"]}),
        ({"type": ["string", "null"], "not": {"type": "null"}}, STRING),
        (INTEGER | {"minimum": -(2**63), "maximum": 1e308}, INTEGER | {"minimum": -9 * 10**18}),
        (STRING | {"pattern": r"^[\d-.]+?"}, STRING | {"pattern": r"^[\x2D-\x2E0-9]+[\s\S]*$"}),
        (STRING | {"pattern": r"^(?<x>a)\b$"}, STRING | {"pattern": "^a$"}),
        (STRING | {"pattern": r"^[ab]+(?<!ab)$"}, STRING | {"pattern": "^[a-b]+$"}),
        (STRING | {"pattern": r"^(a)\1$"}, STRING),
        (record(pattern=STRING, **{"$ref": INTEGER}), closed(pattern=STRING, **{"$ref": INTEGER})),
    ],
)
async def test_the_schema_for_engines(schema, expected):
    assert (await compiled(schema)).decoding == expected


async def test_a_long_pattern_is_written_out_twice_at_most():
    dates = {f"p{n}": STRING | {"format": "date-time"} for n in range(3000)}
    assert json.dumps((await compiled(record(**dates))).decoding).count('"pattern"') == 2


async def test_patterns_that_there_is_no_time_to_rewrite_are_still_validated(monkeypatch):
    monkeypatch.setattr(strings, "MAX_SECONDS", 0)
    schema = await compiled(STRING | {"pattern": "^a$"})
    assert schema.decoding == STRING
    assert "does not match" in await schema.problem('"b"')


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    color: Color = Field(description="Its coat.")


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = Field(max_length=2)


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    code: str = Field(pattern=r"^\d{3}$")
    rent: str = Field(json_schema_extra={"pattern": r"^(?!^[-+.]*$)[+-]?\d*\.?\d*$"})
    since: datetime.date | None
    rooms: dict[Color, int]
    at: tuple[float, float]
    tags: set[str]


HOME = {
    "pet": {"kind": "dog", "friends": [{"kind": "dog", "friends": []}]},
    "code": "123",
    "rent": "1.50",
    "since": "2024-02-29",
    "rooms": {"red": 1},
    "at": [1.5, 2],
    "tags": ["a"],
}


@pytest.mark.parametrize(
    "change",
    [
        {"pet": {"kind": "cat", "color": "green"}},
        {"pet": {"kind": "dog", "friends": [{"kind": "cat"}]}},
        {"code": "12"},
        {"rent": "much"},
        {"rooms": {"green": 1}},
        {"at": [1]},
    ],
)
async def test_what_pydantic_writes_stays_enforceable(change):
    schema = await compiled(Home.model_json_schema())
    engine = jsonschema.Draft202012Validator(schema.decoding)
    assert engine.is_valid(HOME)
    assert await schema.problem(json.dumps(HOME)) is None
    assert not engine.is_valid(HOME | change)
    assert await schema.problem(json.dumps(HOME | change))


@pytest.mark.real
async def test_llguidance_compiles_the_rewritten_schema_strictly():
    from llguidance import LLMatcher

    decoding = (await compiled(Home.model_json_schema())).decoding
    assert LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(decoding)) == ""


@pytest.mark.parametrize(
    ("schema", "good", "bad", "words"),
    [
        (record(a=INTEGER), '{"a": 1, "b": 2}', '{"a": "1"}', "at $.a, '1' is not of type"),
        (closed(a=INTEGER), '{"a": 1}', '{"a": 1, "b": 2}', "'b' is not an allowed"),
        ({}, "null", '{"a": ', "not JSON"),
        ({"pattern": r"^(?!x)\p{L}+$"}, '"é"', '"xy"', "does not match"),
        ({"pattern": "^a$"}, '"a"', '"a\\n"', "does not match"),
        ({"multipleOf": 0.01}, "0.07", "0.075", "not a multiple"),
        ({"uniqueItems": True}, "[1, true]", '[{"a": 1}, {"a": 1.0}]', "not unique"),
        ({"format": "date"}, '"2024-02-29"', '"2023-02-29"', "not a 'date'"),
        ({"format": "date-time"}, '"2024-02-29T10:00:00Z"', '"soon"', "not a 'date-time'"),
        ({"patternProperties": {"^n": INTEGER}}, '{"a": ""}', '{"n": ""}', "at $.n"),
        ({"oneOf": [INTEGER, {"minimum": 0}]}, "-1", "1", "valid under each"),
        (STRING | {"nullable": True}, "null", "1", "not of type"),
        ({"$id": "T", "type": "array", "items": {"$ref": "T"}}, "[[]]", "[[1]]", "at $[0][0]"),
        (
            record(**{"a/b": INTEGER}, c={"$ref": "#/properties/a~1b"}),
            '{"a/b": 1, "c": 1}',
            '{"a/b": 1, "c": ""}',
            "$.c",
        ),
        ({"items": {"$ref": "#"}}, "[[]]", "[" * 900 + "]" * 900, "too deeply"),
    ],
)
async def test_validation_says_what_is_wrong(schema, good, bad, words):
    schema = await compiled(schema)
    assert await schema.problem(good) is None
    assert words in await schema.problem(bad)


NAMES = st.sampled_from(["a", "b", "string", "object", "array", "integer", "#", "#/$defs/a"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=5,
)
SINGLE = "items not if then additionalProperties propertyNames contains unevaluatedItems"
PLAIN = "type enum const required minimum maxItems minLength pattern uniqueItems $ref multipleOf"


def keywords(names, values):
    return st.dictionaries(st.sampled_from(names.split()), values, max_size=2)


SCHEMAS = st.recursive(
    keywords(PLAIN, NAMES | st.integers(0, 3) | st.lists(NAMES, max_size=2) | VALUES),
    lambda inner: st.builds(
        lambda *parts: {key: value for part in parts for key, value in part.items()},
        inner,
        keywords(SINGLE, inner | st.booleans())
        | keywords("allOf anyOf oneOf prefixItems", st.lists(inner, min_size=1, max_size=2))
        | keywords("properties patternProperties $defs", st.dictionaries(NAMES, inner, max_size=2)),
    ),
    max_leaves=5,
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(SCHEMAS, VALUES)
async def test_any_schema_is_refused_or_validates_as_jsonschema_does(source, value):
    try:
        schema = await compiled(source)
    except InvalidRequest:
        return
    jsonschema.Draft202012Validator.check_schema(schema.decoding)
    problem = await schema.problem(json.dumps(value))
    reference = jsonschema.Draft202012Validator
    if reference(reference.META_SCHEMA).is_valid(source):
        assert (problem is None) == reference(source).is_valid(value)


SLOW = "^(a|a)+$"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW}, "a" * 60 + "!"),
        ({"patternProperties": {SLOW: {}}}, {"a" * 60 + "!": 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW: {}}}, {"a" * 60 + "!": 1}),
        (
            {"anyOf": [{"type": "array", "items": {"$ref": "#"}}] * 2},
            json.loads("[" * 40 + "1" + "]" * 40),
        ),
    ],
)
async def test_validation_has_a_time_limit(monkeypatch, schema, value):
    monkeypatch.setattr(validation, "MAX_SECONDS", 0.05)
    assert "takes more than" in await (await compiled(schema)).problem(json.dumps(value))


async def test_the_cache_keeps_what_was_used_last(monkeypatch):
    monkeypatch.setattr(schemas, "CACHE_BYTES", 1000)
    cache = Schemas()
    kept, dropped = await cache.compile(STRING, "a"), await cache.compile(INTEGER, "a")
    for n in range(100):
        await cache.compile({"const": n}, "a")
        assert await cache.compile(dict(STRING), "b") is kept
    assert await cache.compile(INTEGER, "a") is not dropped
