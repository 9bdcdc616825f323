"""Grammars, judged by the real server: it is fed a text as already written, and takes it or not."""

import json
from datetime import date
from typing import Annotated, Literal
from uuid import UUID

import httpx
import pytest
from pydantic import BaseModel, Field

from modelyard.schemas import Schemas
from modelyard.schemas.formats import pattern_of
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.gbnf import grammars
from modelyard_adapters.gbnf.schema import START, write_grammar
from tests.adapters.driving import run, turn

pytestmark = pytest.mark.real


def string(**keywords):
    return {"type": "string", **keywords}


def formatted(name):
    return string(pattern=pattern_of(name))


def number(**keywords):
    return {"type": "number", **keywords}


def integer(**keywords):
    return {"type": "integer", **keywords}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


SELF = {"$ref": "#"}
NULL = {"type": "null"}
SAFE = 2**53 - 1

# Each is a schema, values that it must take, and values that it must refuse.
CASES = {
    "classes": (string(pattern=r"^\d{3}-\w+\s\S$"), ["123-a_1 x"], ["12-a x", "123-é x"]),
    "unanchored": (string(pattern=r"\d"), ["a1b", "1"], ["ab"]),
    "half anchored": (string(pattern=r"^https://"), ["https://x"], [" https://"]),
    "anchored branches": (string(pattern="^a$|^bc$"), ["a", "bc"], ["ab", "bcd"]),
    "escapes": (string(pattern=r'^"[^a]\\\n.$'), ['""\\\né'], ['"a\\\nb', '"b\\\n\n']),
    "named group": (string(pattern=r"^(?<x>ab)+?$"), ["abab"], ["aba"]),
    "unicode": (string(pattern=r"^\p{Lu}[\p{L} ]+$"), ["Éa 字"], ["éa", "A1"]),
    "pattern and length": (string(pattern="^a[b-z]+$", maxLength=3), ["abc"], ["abcd", "a"]),
    "nested counts": (string(pattern=r"^(\w{1,63}\.){1,125}x$"), ["a.b.x"], ["a..x"]),
    "empty repeat": (string(pattern="^(a*)*$"), ["aa", ""], ["ab"]),
    "hyphen beside a class": (string(pattern=r"^[\w-.]{3,8}$"), ["a-.1"], ["a/b", "ab"]),
    "lengths across parts": (
        string(pattern="^[a-z]+(-[a-z]+)*$", minLength=3, maxLength=5),
        ["a-b", "ab-cd"],
        ["ab", "ab-cde", "abcd-"],
    ),
    "least length": (string(pattern="^(ab|c)+$", minLength=4), ["abab", "ccabcc"], ["abc"]),
    "unspellable branch": (string(pattern=r"^(a\x01|b)$"), ["b"], ["a", "c"]),
    "back reference": (string(pattern=r"^(a)\1$"), ["aa"], [1]),
    "impossible class": (string(pattern=r"^[^\s\S]$"), ["loosened"], [1]),
    "length": (string(minLength=2, maxLength=3), ["a\n", "😀😀😀"], ["a", "abcd"]),
    "long": (string(minLength=1, maxLength=2500), ["a" * 2500, "a" * 1000], ["", "a" * 2501]),
    "endless": (string(maxLength=2**40), ["a"], [1]),
    "date": (formatted("date"), ["2024-02-29", "1999-12-31"], ["2023-02-29", "2024-04-31"]),
    "date-time": (formatted("date-time"), ["2024-01-01T10:00:00Z"], ["2024-01-01T10:00:00"]),
    "email": (formatted("email"), ["a.b@c-d.org"], ["a@", "a b@c.d"]),
    "ipv4": (formatted("ipv4"), ["10.0.255.1"], ["10.0.256.1"]),
    "ipv6": (formatted("ipv6"), ["::1", "fe80::1:2"], [":::"]),
    "uri": (formatted("uri"), ["urn:a:b?c=%20"], ["a b"]),
    "duration": (formatted("duration"), ["P1DT2H"], ["P", "P10000000D"]),
    "integers": (integer(minimum=-12, exclusiveMaximum=205), [-12, 0, 99, 204], [-13, 205, 1.5]),
    "zod integers": (integer(minimum=-SAFE, maximum=SAFE), [SAFE, -SAFE], [SAFE + 1]),
    "fractional bounds": (integer(minimum=0.5, maximum=2.5), [1, 2], [0, 3]),
    "floats": (number(exclusiveMinimum=0, maximum=1), [0.001, 1, 1.0], [0, 0.0, 1.01, -0.5]),
    "negative floats": (number(minimum=-2.5, maximum=-0.25), [-2.5, -1, -0.3], [-2.51, -0.2, 0]),
    "any size": (number(minimum=0), [0, 6.02e23, 12.5], [-1]),
    "vast": (number(minimum=-1.7e308, maximum=1.7e308), [1.5], ["a"]),
    "multiples": (integer(multipleOf=7, minimum=10), [14, 7007], [7, 15]),
    "round multiples": (integer(multipleOf=3600), [0, 7200, -86400], [3500, 360]),
    "quarters": (number(multipleOf=0.25), [1.5, -0.75, 2], [0.3, 1.2]),
    "empty range": (integer(minimum=2, maximum=1), [5], ["a"]),
    "enum": ({"enum": ["a", "ab", 'q"\\', 1, 12, None]}, ["ab", 'q"\\', 1, 12, None], ["b", 2]),
    "large enum": ({"enum": [f"v{n}" for n in range(5000)]}, ["v4999"], ["v5000"]),
    "types": ({"type": ["string", "null"], "maxLength": 1}, ["a", None], ["ab", 1]),
    "optional": (
        record(["b"], a=NULL, b=NULL, c=NULL),
        [{"b": None}, {"a": None, "b": None, "c": None}],
        [{}, {"a": None}, {"b": None, "d": None}],
    ),
    "other keys": (
        record([], a=NULL) | {"additionalProperties": integer(), "maxProperties": 3},
        [{}, {"a": None, "ab": 1, "": 2}, {"b": 1}],
        [{"a": 1}, {"b": None}, {"a": None, "b": 1, "c": 1, "d": 1}],
    ),
    "other keys by pattern": (
        record(xa=NULL) | {"patternProperties": {"^x": integer()}, "minProperties": 2},
        [{"xa": None, "xb": 1}],
        [{"xa": None}, {"xa": None, "b": 1}],
    ),
    "odd names": (record(**{"": NULL, 'é"\n': NULL}), [{"": None, 'é"\n': None}], [{"": None}]),
    "wide": (
        record(["p30"], **{f"p{n}": NULL for n in range(500)}),
        [dict.fromkeys(f"p{n}" for n in each) for each in ([30], [0, 30, 299, 300, 400, 499])],
        [dict.fromkeys(f"p{n}" for n in each) for each in ([31], [30, 400, 299], [30, 500])],
    ),
    "map": (
        {"type": "object", "additionalProperties": integer(), "maxProperties": 1},
        [{}, {"a": 1}],
        [{"a": "b"}, {"a": 1, "b": 2}],
    ),
    "keys": ({"patternProperties": {"^x": NULL}}, [{"xa": None}], [{"a": None}]),
    "any object": ({"type": "object"}, [{"a": [1, {"b": "c"}]}], [[]]),
    "anything": ({}, [1, "a", [None]], []),
    "items": ({"items": NULL, "minItems": 1, "maxItems": 2}, [[None]], [[], [None] * 3, [1]]),
    "tuple": (
        {"type": "array", "prefixItems": [integer(), NULL], "items": False, "minItems": 1},
        [[1], [1, None]],
        [[], [1, None, 1], [None]],
    ),
    "chain": (
        {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"enum": ["x"]}}},
        ["x"],
        ["y"],
    ),
    "tree": (record([], next=SELF), [{"next": {"next": {}}}], [{"next": 1}]),
    "linked list": (
        record(next={"anyOf": [SELF, NULL]}),
        [{"next": {"next": None}}],
        [{"next": {}}, {"next": {"next": 1}}],
    ),
    "itself": ({"anyOf": [SELF, NULL]}, [None], [1]),
    "ambiguous": (
        {"anyOf": [{"items": SELF}, {"items": SELF, "maxItems": 9}]},
        [json.loads("[" * 40 + "]" * 40)],
        [[1]],
    ),
    "many tagged": (
        {"anyOf": [record(name={"const": f"t{n}"}, x=integer(maximum=n)) for n in range(400)]},
        [{"name": "t399", "x": 399}],
        [{"name": "t3", "x": 4}],
    ),
}


async def takes(server, rules, value):
    body = {
        "prompt": "a",
        "n_predict": 1,
        "grammar": f'root ::= {START} "!"{rules}',
        "grammar_type": "tool_calls",
        "generation_prompt": json.dumps(value, ensure_ascii=False) + "!",
    }
    async with httpx.AsyncClient(timeout=60, verify=False) as client:
        return (await client.post(f"{server.url}/completion", json=body)).is_success


async def assert_takes_only(server, rules, good, bad):
    """A newer build can't be fed a text. It takes any value, so long as the grammar parses."""
    is_fed = not await takes(server, write_grammar(NULL), 1)
    values = good + bad if is_fed else good
    assert [value for value in values if await takes(server, rules, value)] == good


@pytest.mark.parametrize(("schema", "good", "bad"), CASES.values(), ids=CASES)
async def test_the_grammar_takes_what_the_schema_does(llama, schema, good, bad):
    await assert_takes_only(llama, write_grammar(schema), good, bad)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    born: date


class Owner(BaseModel):
    id: UUID
    code: str = Field(pattern=r"^\w{2}\d$")
    score: float = Field(gt=0, lt=1)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    spot: tuple[bool, Literal["x"]] | None


async def test_a_pydantic_model_comes_out_valid(llama_cpp):
    schema = (await Schemas().compile(Owner.model_json_schema(), "schema")).decoding
    result = await run(llama_cpp, turn("Invent a pet owner."), schema=schema, max_tokens=250)
    assert Owner.model_validate_json(result.text)


async def test_a_hidden_token_cannot_stand_in_for_text(llama_cpp):
    schema = string(minLength=12, maxLength=12)
    result = await run(llama_cpp, turn("Hi"), schema=schema, logit_bias={1: 100})
    assert len(json.loads(result.text)) == 12


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 1e-40},
        {"temperature": 1, "repeat_penalty": 1e-40},
        {"temperature": 1, "top_p": 0, "min_p": 1},
        {"temperature": 1, "mirostat": 1},
        {"temperature": 1, "mirostat": 2, "mirostat_tau": 0},
        {"logit_bias": {2: -100}},
        {"ignore_eos": True},
    ],
    ids=str,
)
async def test_extreme_sampling_still_obeys_the_schema(llama_cpp, sampling):
    result = await run(llama_cpp, turn("Hi"), schema={"const": "a user"}, max_tokens=20, **sampling)
    assert (result.text, result.end.reason) == ('"a user"', "stop")


async def test_a_schema_holds_after_a_spelled_end_token(llama_cpp):
    schema = {"const": "<|im_end|>7q"}
    result = await run(llama_cpp, turn("Hi"), schema=schema, begun='"<|im_end|>', max_tokens=9)
    assert result.text == '7q"'


async def test_a_grammar_that_the_server_ignores_is_refused(llama_cpp, monkeypatch):
    monkeypatch.setattr(grammars, "write_grammar", lambda *_, **__: "\njson ::= missing\n")
    with pytest.raises(InvalidRequest, match=r"can't compile|failed to parse grammar"):
        await run(llama_cpp, turn("Hi"), schema={"const": "unparsed"})


def test_a_schema_too_large_for_a_grammar_is_refused():
    bounded = {f"p{n}": number(minimum=n / 7, maximum=1e9 + n / 3) for n in range(9000)}
    with pytest.raises(InvalidRequest, match="too complex"):
        write_grammar(record(**bounded))
