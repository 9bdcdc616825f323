"""Output as models really write it: with slips, and with markup that is only quoted."""

import json
from dataclasses import replace

import pytest

from modelyard.output.detection import detect
from modelyard.output.formats import FORMATS
from modelyard.output.parser import Parser
from modelyard.prompt.template import Template
from modelyard_adapters.tasks import Tool
from tests.output.writing import EDIT, TOOLS, parse, write
from tests.parts.models import templates
from tests.reply import scripted

ARGUMENTS = {"path": "a.py", "text": "x"}
CALL = ("edit_file", ARGUMENTS)
HERMES, QWEN = FORMATS["hermes"], FORMATS["qwen-xml"]
GOOD = write(QWEN, CALL)
PATH, TEXT = "<parameter=path>\na.py\n", "<parameter=text>\nx\n"
END = "</parameter>\n"


def qwen(body):
    return f"<tool_call>\n<function=edit_file>\n{body}</function>\n</tool_call>"


def hermes(arguments, name="edit_file"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def read(format, text, **options):
    reading = parse(format, [text], **options)
    assert parse(format, text, **options) == reading
    return reading


# fmt: off
MARKUP = [
    ("qwen-xml", qwen(PATH + TEXT + END)),
    ("qwen-xml", qwen(PATH + END + TEXT)),
    ("qwen-xml", qwen(PATH + TEXT)),
    ("qwen-xml", qwen(PATH + END + END + TEXT + END)),
    ("qwen-xml", qwen(PATH + END + "</function>\n" + TEXT + END)),
    ("qwen-xml", qwen('<parameter name="path">\na.py\n' + END + TEXT + END)),
    ("qwen-xml", qwen(PATH + "</parameter\n" + TEXT + END)),
    ("qwen-xml", GOOD + "\n</tool_call>"),
    ("qwen-xml", hermes(json.dumps(ARGUMENTS))),
    ("qwen-xml", f"```xml\n{GOOD}\n```\n"),
    ("glm", "<tool_call>edit_file<arg_key>path</arg_key>a.py</arg_value>"
            "<arg_key>text</arg_key><arg_value>x</arg_value></tool_call>"),
    ("hermes", hermes(json.dumps(ARGUMENTS)).removeprefix("<tool_call>")),
    ("hermes", '```json\n{"name": "edit_file", "arguments": {"path": "a.py", "text": "x"}}\n```'),
    ("hermes", hermes(json.dumps(ARGUMENTS)).replace("\n{", "\n```json\n{")
                                            .replace("}\n", "}\n```\n")),
    ("hermes", '<tool_call>{"name": "edit_file", "path": "a.py", "text": "x"}</tool_call>'),
]

JSON = {
    '{"path": "a", "tags": ["b",],}': {"path": "a", "tags": ["b"]},
    "{'path': 'it\\'s \"a\"'}": {"path": 'it\'s "a"'},
    '{"a": True, "b": [False, None]}': {"a": True, "b": [False, None]},
    '{"path": "a\n\tb"}': {"path": "a\n\tb"},
    r'{"path": "\d+\.\n"}': {"path": "\\d+\\.\n"},
    r'{"path": "C:\Users\new"}': {"path": r"C:\Users\new"},
    '{path: "a", count: 1}': {"path": "a", "count": 1},
    '{"path": "a" "count": 1}': {"path": "a", "count": 1},
    '{"path": "a", "tags": ["b"': {"path": "a", "tags": ["b"]},
    '{"path": "a"}, "count": 1}': {"path": "a", "count": 1},
    '{"path": "print("hi", 1)"}': {"path": 'print("hi", 1)'},
    '{"path": "a", // the file\n"count": 1}': {"path": "a", "count": 1},
    json.dumps("{'path': 'a',}"): {"path": "a"},
}

QUOTED = [
    f"A call looks like this:\n```\n{GOOD}\n```\nThat is all.",
    f"```\n{GOOD}\n```\nThat is all.",
    f"Like so:\n~~~xml\n{GOOD}\n{GOOD}\n~~~",
    f"Like so:\n````\n```\n{GOOD}\n```\n````",
    f"Write `{GOOD}` to call.",
    "Begin with `<tool_call>`, then ``<function=ping>``.",
    "Begin so:\n```\n<tool_call>\n<function=edit_file>\n<parameter=path>\n```\nAnd go on.",
]

CODE = [
    "```sh\nls `pwd`\n```",
    'close = "</parameter>"\nopen = "<parameter=count>"',
    "<parameter=path>\nis given later",
    "<parameter=count>\n1\n</parameter>\nis balanced",
    "</function>\n</tool_call>\nends a call",
    f"</function>\n</tool_call>\nends one, and this is another:\n{GOOD}",
    f"An example:\n```\n{GOOD}\n```\nAnd another:\n{GOOD}\n",
]

SCHEMAS = [
    {"patternProperties": {"^z": {"type": "string"}}},
    {"unevaluatedProperties": {"type": "string"}},
    {"if": {"required": ["a"]}, "then": {"properties": {"zip": {"type": "string"}}}},
    {"dependentSchemas": {"a": {"properties": {"zip": {"type": "string"}}}}},
    {"properties": {"zip": {"pattern": "^[0-9]+$"}}},
    {"properties": {"a": {"type": "string"}, "zip": {"$ref": "#/properties/a"}}},
]
# fmt: on


@pytest.mark.parametrize(("family", "text"), MARKUP)
def test_a_slip_in_the_markup_is_mended(family, text):
    reading = read(FORMATS[family], text)
    assert (reading.calls, reading.text, reading.faults) == ([CALL], "", 0)
    assert "markup" in reading.repairs


@pytest.mark.parametrize("between", ["\n", "\nAnd once more:\n"])
def test_a_value_that_is_left_open_does_not_swallow_the_next_call(between):
    assert read(QWEN, qwen(PATH + END + TEXT) + between + GOOD).calls == [CALL, CALL]


def test_a_required_argument_that_lands_in_another_value_is_a_fault():
    tools = {"edit_file": replace(EDIT, parameters=EDIT.parameters | {"required": ["text"]})}
    assert read(QWEN, qwen(PATH + END + "x\n" + END), tools=tools).faults


def test_a_cut_reply_ends_although_calls_begin_within_one_another_in_an_open_quote():
    start = '<|START_ACTION|>[{"tool_name": "edit_file", "parameters": <'
    reading = read(FORMATS["cohere"], f"a ```<|END_TEXT|>`<|START_TEXT|>{start}{start}", cut=True)
    assert reading.text.startswith("a ```")


@pytest.mark.parametrize(("written", "meant"), JSON.items())
def test_a_slip_in_json_is_mended(written, meant):
    reading = read(HERMES, hermes(written))
    assert (reading.calls, reading.text) == ([("edit_file", meant)], "")
    assert "json" in reading.repairs


@pytest.mark.parametrize("written", ['{"count": 1 + 2}', '{"path": "a"b"}', '{"count": NaN'])
def test_json_with_no_one_meaning_is_a_fault(written):
    reading = read(HERMES, hermes(written))
    assert reading.faults and reading.calls == [("edit_file", None)]


@pytest.mark.parametrize("name", ["Edit_File", "edit-file", "editFile", "functions.edit_file"])
def test_a_name_is_mended_if_it_can_be_only_one_tool(name):
    reading = read(HERMES, hermes('{"path": "a"}', name))
    assert (reading.calls[0][0], reading.repairs, reading.faults) == ("edit_file", ["name"], 0)
    reading = read(HERMES, hermes("{}", name), tools={**TOOLS, "EditFile": Tool("EditFile")})
    assert (reading.calls[0][0], reading.faults) == (name, 1)


@pytest.mark.parametrize("family", FORMATS)
def test_a_call_that_a_limit_cuts_is_not_completed(family):
    text = write(FORMATS[family], ("edit_file", {"path": "a.py", "count": 12, "text": "x}"}))
    for end in range(text.index("a.py"), text.rindex("x}") + 3):
        reading = parse(FORMATS[family], [text[:end]], cut=True)
        assert reading.calls == [("edit_file", None)], text[:end]


@pytest.mark.parametrize("text", QUOTED)
def test_quoted_markup_is_text_in_an_answer_and_in_reasoning(text):
    answer, thought = read(QWEN, text), read(QWEN, "<think>" + text)
    assert (answer.text, answer.calls, answer.faults) == (text, [], 0)
    assert (thought.reasoning, thought.calls) == (text, [])


def test_only_a_quote_that_closes_hides_the_end_of_reasoning():
    reading = read(QWEN, "<think>Use `</think>`.</think>Hi", tools={})
    assert (reading.reasoning, reading.text) == ("Use `</think>`.", "Hi")
    reading = read(QWEN, "<think>```\ncode</think>Hi\n```\nls\n```", tools={})
    assert (reading.reasoning, reading.text) == ("```\ncode", "Hi\n```\nls\n```")


@pytest.mark.parametrize("before", ["", "A ` mark. ", "Look:\n```python\nx\n", "Run `ls`.\n"])
@pytest.mark.parametrize("code", CODE)
def test_a_well_formed_call_is_read_whatever_it_holds_and_whatever_is_left_open(before, code):
    call = ("edit_file", {"text": code, "path": "a.py"})
    for format in (QWEN, HERMES):
        reading = read(format, before + write(format, call))
        assert (reading.calls, reading.text.strip()) == ([call], before.strip())
        assert (reading.repairs, reading.faults) == ([], 0)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_tagged_value_is_typed_from_anywhere_in_its_schema(schema):
    call = ("f", {"zip": "123"})
    assert read(QWEN, write(QWEN, call), tools={"f": Tool("f", None, schema)}).calls == [call]


@pytest.mark.parametrize(
    "patterns",
    [
        ["(" * 400 + "z" + ")" * 400],
        ["(?au)z"],
        ["z|(a{1000}){1000}"],
        ["^(z|zz)+$", "z"],
        [*(f"a{number}" for number in range(100)), "z"],
    ],
    ids=["deep", "invalid", "slow to compile", "slow to match", "too many"],
)
def test_a_costly_pattern_for_keys_says_nothing_of_a_value(patterns):
    schema = {"patternProperties": {pattern: {"type": "string"} for pattern in patterns}}
    call = ("f", {"z" * 60 + "!": 123})
    assert read(QWEN, write(QWEN, call), tools={"f": Tool("f", None, schema)}).calls == [call]


@pytest.mark.parametrize(
    "text",
    [
        'Look:\n```json\n{"name": "app", "about": "so far',
        "Use `<tool_call>` and `so far",
        qwen("<parameter=text>\n```\n<b>`a`</b>, </function>\nso far").rpartition("</f")[0],
    ],
)
@pytest.mark.parametrize("format", [QWEN, HERMES])
def test_text_that_is_not_in_doubt_streams(format, text):
    parser = Parser(format, TOOLS)
    assert "".join(span.text for c in text for span in parser.feed(c)).endswith("so far")


async def test_repairs_reach_the_reply_and_a_strict_tool_takes_a_mended_call():
    asked = scripted.chat(tools=(replace(EDIT, strict=True),))
    text = qwen(PATH + TEXT + END).replace("edit_file", "EditFile")
    reply = await scripted.write(asked, text, chat_format=scripted.chat_format_of("qwen-xml"))
    assert reply.calls == [("edit_file", json.dumps(ARGUMENTS))]
    assert (reply.finish.repairs, reply.finish.faults) == (("name", "markup"), 0)


async def test_tool_choice_none_passes_an_example_and_refuses_a_fenced_call():
    asked = scripted.chat(tools=(EDIT,), tool_choice="none")
    fenced = f"```\n{hermes('{}')}\n```"
    assert (await scripted.write(asked, f"So:\n{fenced}")).text == f"So:\n{fenced}"
    reply = await scripted.write(asked, fenced, '"No."')
    assert (reply.text, reply.calls) == ("No.", [])


@pytest.mark.real
def test_a_respelling_of_a_known_format_is_inferred():
    source = templates()["deepseek-ai-DeepSeek-V4"]
    for old, new in (
        ("tool_calls>", " calls>"),
        ("invoke", " invoke"),
        ("parameter", " parameter"),
    ):
        source = source.replace(f"dsml_token + '{old}", f"dsml_token + '{new}")
    format = detect(Template({"default": source}, {"bos_token": "<s>"}).render)
    text = (
        '<｜DSML｜ calls>\n<｜DSML｜ invoke name="edit_file">\n'
        '<｜DSML｜ parameter name="path" string="true">a.py</｜DSML｜ parameter>\n'
        '<｜DSML｜ parameter name="count" string="false">3</｜DSML｜ parameter>\n'
        "</｜DSML｜ invoke>\n</｜DSML｜ calls>"
    )
    reading = read(format, text)
    assert reading.calls == [("edit_file", {"path": "a.py", "count": 3})]
    assert (reading.text, reading.repairs, reading.faults) == ("", [], 0)
    assert format.native and "｜DSML｜" in format.markers(tools=True)
