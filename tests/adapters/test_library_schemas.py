"""Schemas in the shapes that Zod and Pydantic emit, as both kinds of grammar enforce them."""

import datetime
import enum
import ipaddress
import json
from fractions import Fraction
from typing import Annotated

import pydantic
import pytest

from modelyard.schemas import Schemas
from modelyard_adapters.gbnf.schema import write_grammar
from tests.adapters.test_llama_schemas import assert_takes_only, integer, number, record, string
from tests.parts import tiny

pytestmark = pytest.mark.real

NEVER = {"not": {}}
V4 = "0b0e7e8a-5f7c-4a52-9d3b-1c2d3e4f5a6b"
V1 = V4.replace("-4a", "-1a")


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


def of(annotation, **constraints):
    return pydantic.TypeAdapter(Annotated[annotation, pydantic.Field(**constraints)]).json_schema()


def patterns(*sources, **keywords):
    return string(allOf=[{"pattern": source} for source in sources], **keywords)


def keyed(keys, value):
    return {"type": "object", "propertyNames": keys, "additionalProperties": value}


# Each is a schema, values that a grammar must take, and values that it must refuse.
CASES = {
    "never": (record(["b"], a=NEVER, b=integer()), [{"b": 1}], [{"a": 1, "b": 1}]),
    "never, by reference": (
        record([], a={"$ref": "#/definitions/no"}) | {"definitions": {"no": NEVER}},
        [{}],
        [{"a": 1}],
    ),
    "optional": ({"anyOf": [NEVER, string()]}, ["a"], [1, None]),
    "no items": ({"type": "array", "items": NEVER}, [[]], [[1]]),
    "no entries": (keyed(string(), NEVER), [{}], [{"a": 1}]),
    "hyphen beside a class": (string(pattern=r"^[\w-.]{3,8}$"), ["a-.1"], ["a/b", "ab"]),
    "needless escapes": (string(pattern=r"^id\_\ \é\<"), ["id_ é<x"], ["id_ é"]),
    "starts and ends": (patterns("^id_.*", ".*_x$"), ["id_x", "id_a_x"], ["id_a", "a_x"]),
    "includes": (patterns("^a", "mid", "z$", maxLength=6), ["amidz"], ["amiz", "aamidzz"]),
    "password": (
        string(pattern=r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d).{8,20}$"),
        ["Passw0rd", "1 b C 4 5"],
        ["password1", "Password", "Pass0rd"],
    ),
    "email, with look-aheads": (
        string(format="email", pattern=r"^(?!\.)(?!.*\.\.)[\w'.]*\w@([a-z]+\.)+[a-z]{2,}$"),
        ["o'brien.j@example.org"],
        [".a@example.org", "a..b@example.org"],
    ),
    "email, with an ending": (string(format="email", pattern=r"\.org$"), ["a@b.org"], ["b.org"]),
    "url, with a start": (
        string(format="uri", pattern="^https://.*"),
        ["https://u:p@example.org:8080/a?b=%20#c"],
        ["https://", "https://a b", "http://example.org"],
    ),
    "date, with a laxer pattern": (
        string(format="date", pattern=r"^\d{4}-\d\d-\d\d$"),
        ["2024-02-29"],
        ["2023-02-29", "0000-01-01"],
    ),
    "decimal": (
        string(pattern=r"^(?!^[-+.]*$)[+-]?(\d{0,3}|(?=[\d.]{1,5}$)\d{0,3}\.\d{0,2})$"),
        ["-12.50", "123.4", ".5"],
        ["", "-", ".", "123.45"],
    ),
    "emoji": (string(pattern=r"^\p{Extended_Pictographic}+$"), ["🙂🚀"], ["a"]),
    "empty or whole": (string(pattern=r"^$|^(?:[a-z]{2})+=$"), ["", "ab="], ["a=", "x"]),
    "base64": (string(contentEncoding="base64"), ["aGk=", ""], ["aGk", "a b="]),
    "float32": (number(minimum=-3.4028234663852886e38, maximum=3.4028234663852886e38), [1.5], [""]),
    "int64": (integer(minimum=-(2**63), maximum=2**63 - 1), [2**62], [2**63]),
    "keys by length": (keyed(string(minLength=2), integer()), [{"ab": 1}], [{"a": 1}]),
    "keys by union": (
        keyed({"anyOf": [string(const="a"), string(const="b")]}, integer()),
        [{"b": 1}],
        [{"c": 1}],
    ),
    "keys that overlap": (
        {"patternProperties": {"^x": integer(), ".*": number()}},
        [{"xa": 1, "a": 1.5}],
        [{"xa": 1.5}],
    ),
    "one of several keys": (
        record([], a=integer(), b=integer()) | {"oneOf": [{"required": [key]} for key in "ab"]},
        [{"a": 1}, {"b": 1}],
        [{}, {"a": 1, "b": 1}],
    ),
    "not these": (string(**{"not": {"enum": ["", "no"]}}), ["n", "not"], ["", "no"]),
    "not a number": ({"not": number()}, ["a", None, {}], [0, 1.5]),
    "not both": (
        record([], a=integer(), b=integer())
        | {"not": {"allOf": [{"required": [k]} for k in "ab"]}},
        [{"a": 1}, {"b": 1}, {}],
        [{"a": 1, "b": 1}],
    ),
    "dsn": (of(pydantic.PostgresDsn), ["postgres://u:p@db:5432/app"], ["db app"]),
    "set": (of(set[Color]), [["blue", "red"], []], [["red", "red"]]),
    "uuid4": (of(pydantic.UUID4), [V4], [V1]),
    "uuids": (of(dict[pydantic.UUID4, pydantic.UUID4]), [{V4: V4}], [{V1: V4}, {V4: V1}]),
    "timedelta": (of(datetime.timedelta), ["P1DT2H3.5S"], ["P1D1Y", "PT"]),
    "any address": (of(pydantic.IPvAnyAddress), ["10.0.0.1", "::1"], ["host"]),
    "interface": (of(ipaddress.IPv4Interface), ["10.0.0.1/24"], ["10.0.0.1/33"]),
    "fraction": (of(Fraction), ["-1/3"], ["1/0"]),
    "flags": (of(str, pattern=r"(?i)^ab\pL\z"), ["AbÉ"], ["ab1"]),
    "slug": (of(str, pattern=r"^\w+(-\w+)*$", max_length=4), ["a-bc"], ["ab-cd"]),
    "thousands": (of(int, multiple_of=1000, gt=0), [3000], [0, 2500]),
}
each_case = pytest.mark.parametrize(("source", "good", "bad"), CASES.values(), ids=CASES)


@pytest.fixture(scope="module")
def llguidance_takes():
    from modelyard_adapters.local.grammar import Grammars
    from modelyard_adapters.local.tokenizer import Tokenizer

    vocabulary = tiny.tokenizer()
    end = vocabulary.eos_token_id
    grammars = Grammars(Tokenizer(vocabulary, len(vocabulary)), {end})

    def takes(schema, value):
        grammar = grammars.start(schema)
        for token in vocabulary.encode(json.dumps(value, ensure_ascii=False)):
            if grammar.complete or not grammar.allowed()[token]:
                return False
            grammar.advance(token)
        return grammar.complete or grammar.allowed()[end]

    return takes


@each_case
async def test_on_llama_cpp(llama, source, good, bad):
    rules = write_grammar((await Schemas().compile(source, "schema")).decoding)
    await assert_takes_only(llama, rules, good, bad)


@each_case
async def test_on_llguidance(llguidance_takes, source, good, bad):
    schema = await Schemas().compile(source, "schema")
    assert [value for value in good + bad if llguidance_takes(schema.decoding, value)] == good
    assert [await schema.problem(json.dumps(value)) for value in good] == [None] * len(good)
