"""A `$ref` means the same to the schema reader, to the call parser and to llama.cpp's grammar."""

import json
import subprocess
import sys

import pytest

from modelyard.output.formats import FORMATS
from modelyard.output.parser import Parser
from modelyard.schemas import Schemas
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.gbnf.schema import write_grammar
from modelyard_adapters.tasks import Tool

TARGET = {"enum": ["12"]}
DECOY = {"type": "integer"}

# Each is a reference, and the rest of a schema in which it leads to TARGET.
FOUND = {
    "~0": ("#/$defs/a~0b", {"$defs": {"a~b": TARGET, "a~0b": DECOY}}),
    "~1": ("#/$defs/a~1b", {"$defs": {"a/b": TARGET, "a~1b": DECOY}}),
    "~01": ("#/$defs/~01", {"$defs": {"~1": TARGET, "/": DECOY}}),
    "%20": ("#/$defs/a%20b", {"$defs": {"a b": TARGET, "a%20b": DECOY}}),
    "%25": ("#/$defs/a%2520b", {"$defs": {"a%20b": TARGET, "a b": DECOY}}),
    "encoded slashes": ("#%2F%24defs%2Fa", {"$defs": {"a": TARGET}}),
    "nothing encoded": ("#/$defs/Page[é 100%]", {"$defs": {"Page[é 100%]": TARGET}}),
    "array step": ("#/$defs/a/anyOf/1", {"$defs": {"a": {"anyOf": [DECOY, TARGET]}}}),
    "draft 4 tuple": ("#/$defs/a/items/1", {"$defs": {"a": {"items": [DECOY, TARGET]}}}),
    "OpenAPI": ("#/components/schemas/A", {"components": {"schemas": {"A": TARGET}}}),
    "$anchor": ("#a", {"$defs": {"default": TARGET | {"$anchor": "a"}}}),
    "draft 7 anchor": ("#a", {"definitions": {"b": TARGET | {"$id": "#a"}}}),
    "$id": ("A", {"$defs": {"b": TARGET | {"$id": "A"}}, "examples": [DECOY | {"$id": "A"}]}),
    "$id, then a pointer": ("urn:a#/not", {"$defs": {"b": {"$id": "urn:a", "not": TARGET}}}),
    "the root's $id": ("urn:a#/$defs/b", {"$id": "urn:a#", "$defs": {"b": TARGET}}),
    "odd keywords": (
        "#/$defs/a",
        {"$schema": 7, "$id": 1, "$anchor": [], "definitions": None, "$defs": {"a": TARGET}},
    ),
}
BROKEN = [
    "#/$defs/gone",
    "#gone",
    "#/",
    "#/$defs/a/enum/1",
    "#/$defs/a/enum/first",
    "#/$defs/b/minimum/x",
    "other.json#/$defs/a",
    "http://[",
]


def referring(reference, rest):
    return {"type": "object", "properties": {"x": {"$ref": reference}}, **rest}


def parsed(schema, family="glm", text="<tool_call>f<arg_key>x</arg_key><arg_value>12</arg_value>"):
    parser = Parser(FORMATS[family], {"f": Tool("f", None, schema)})
    spans = parser.feed(text) + parser.close()
    return json.loads("".join(span.text for span in spans if span.kind == "arguments"))


@pytest.mark.parametrize(("reference", "rest"), FOUND.values(), ids=FOUND)
async def test_all_three_find_the_same_target(reference, rest):
    schema = referring(reference, rest)
    compiled = await Schemas().compile(schema, "schema")
    assert list(compiled.decoding["$defs"].values()) == [TARGET]
    assert parsed(schema) == {"x": "12"}
    assert write_grammar(schema) == write_grammar(referring("#/to", {"to": TARGET}))


async def test_all_three_take_a_bare_hash_for_the_root():
    schema = {"type": "object", "properties": {"x": {"$ref": "#"}, "y": TARGET}}
    compiled = await Schemas().compile(schema, "schema")
    assert await compiled.problem('{"x": {"y": "12"}}') is None
    assert await compiled.problem('{"x": {"y": 12}}')
    call = '@<tool_call>@<invoke name="f">@<x>@<y>12@</y>@</x>@</invoke>'
    assert parsed(schema, "minimax-m3", call.replace("@", "]<]minimax[>[")) == {"x": {"y": "12"}}
    by_id = {"$id": "T", "type": "object", "properties": {"x": {"$ref": "T"}, "y": TARGET}}
    assert write_grammar(schema) == write_grammar(by_id)


@pytest.mark.parametrize("reference", BROKEN)
async def test_a_broken_reference_is_a_400_where_enforced_and_otherwise_says_nothing(reference):
    schema = referring(reference, {"$defs": {"a": TARGET, "b": {"minimum": 1}}})
    with pytest.raises(InvalidRequest, match=r"points to nothing|never fetched"):
        await Schemas().compile(schema, "schema")
    with pytest.raises(InvalidRequest, match=r"points to nothing|never fetched"):
        write_grammar(schema)
    assert parsed(schema) == {"x": 12}


@pytest.mark.parametrize("reference", [None, 1, ["#"], {"type": "string"}, "#/type", "#/type/0"])
def test_a_malformed_reference_in_an_unchecked_tool_says_nothing(reference):
    assert parsed(referring(reference, {"$defs": [1], "allOf": "a"})) == {"x": 12}


async def test_a_pointer_may_use_the_newer_name_of_an_older_keyword():
    schema = referring("#/$defs/a/prefixItems/0", {"$defs": {"a": {"items": [TARGET]}}})
    assert list((await Schemas().compile(schema, "schema")).decoding["$defs"].values()) == [TARGET]


def test_the_library_is_not_imported_at_start_up():
    code = (
        "import sys, modelyard.pipeline, modelyard_adapters.gbnf.schema;"
        "print('referencing' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
