"""Render a reply through each real template, as its model would write it, and feed it back."""

import json
import re
from dataclasses import replace
from functools import cache

import pytest

from modelyard.output.detection import detect
from modelyard.output.formats import FORMATS
from modelyard.prompt.chat_format import ChatFormat
from modelyard.prompt.template import Template
from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import Chat, Message, Tool, ToolCall
from tests.parts.models import templates
from tests.parts.programs import ROOT
from tests.reply.scripted import CITY, write

pytestmark = pytest.mark.real

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
ARGUMENTS = {
    "code": '  if a < b:\n    say("雪 & it\'s")\n  x',
    "zip": "01234",
    "year": "2024",
    "count": 3,
    "force": False,
    "options": {"tags": ["a", "b"], "depth": {"max": 1.5}},
}
TYPES = {str: "string", int: "integer", bool: "boolean", dict: "object"}
FIELDS = {key: {"type": TYPES[type(v)], "description": "It."} for key, v in ARGUMENTS.items()}
FIELDS["options"]["additionalProperties"] = {}
WRITE = Tool("write_file", "Write.", {"type": "object", "properties": FIELDS, "required": ["code"]})
ASKED = Chat((Message("user", "QUESTION"),), (WRITE, Tool("get-time", "Time.", CITY)))
CALLS = (
    ToolCall("a1b2c3d4e", "write_file", json.dumps(ARGUMENTS)),
    ToolCall("b2c3d4e5f", "get-time", '{"city": "Oslo"}'),
)


class Model:
    """Writes what its template would write, less what the prompt and the engine take care of."""

    def __init__(self, name):
        sources = {"default": templates()[name]}
        self.render = Template(sources, TOKENS).render
        self.chat_format = ChatFormat(ModelInfo(slots=1, templates=sources, special_tokens=TOKENS))

    def turn(self, **message):
        history = replace(ASKED, messages=(*ASKED.messages, Message("assistant", **message)))
        return self.render(history, False).rpartition("QUESTION")[2]

    def output(self, **message):
        """The reply, and the prompt that it follows."""
        prompt = self.render(ASKED, True)
        unmatched = prompt.rpartition("QUESTION")[2]
        pieces = re.findall(r"<[^<>\s]+>|\w+|\W", self.turn(**message))
        while pieces and unmatched.startswith(pieces[0]):
            unmatched = unmatched.removeprefix(pieces.pop(0))
        text, format = "".join(pieces), self.chat_format.output_format
        if format.trailing_marker(prompt) in format.reasoning_markers.open and "A thought." in text:
            return self.as_engine_shows(text[text.index("A thought.") :]), prompt
        return self.as_engine_shows(text), prompt.removesuffix(unmatched)

    def as_engine_shows(self, text):
        """It stops where the turn ends, and hides control tokens unless it is asked for them."""
        shown = self.chat_format.output_format.markers(tools=True)
        ending = self.turn(content="ANSWER").rpartition("ANSWER")[2]
        text = text.removesuffix(ending)
        for end in {*re.findall(r"<[^<>\s]+>", ending), "<|tool_response>"} - shown:
            text = text.removeprefix(end).partition(end)[0]
        return re.sub(r"<[|｜][^<>\s]+[|｜]>", lambda token: token[0] * (token[0] in shown), text)

    async def reply(self, **message):
        text, prompt = self.output(**message)
        format = self.chat_format.output_format
        if (
            format.trailing_marker(prompt) in format.reasoning_markers.open
            and "A thought." not in text
        ):
            # Templates leave out empty reasoning, but a model has to close what was opened.
            text = format.reasoning_markers.close[0] + text
        return await write(ASKED, text, chat_format=self.chat_format, prompt=prompt)


model = cache(Model)


def writes_calls(name):
    """Judged by the source, so that a template which we fail to render still counts."""
    return bool(re.search(r"""\.tool_calls|['"]tool_calls['"]""", templates()[name]))


async def round_trips(name):
    if not model(name).chat_format.output_format.native:
        return False
    for calls in (CALLS[:1], CALLS):
        try:
            text, _ = model(name).output(calls=calls)
        except InvalidRequest:
            return calls == CALLS  # Llama 3 takes one call a turn
        reply = await model(name).reply(calls=calls)
        expected = [(call.name, json.loads(call.arguments)) for call in calls if call.name in text]
        if reply.finish.faults or reply.text or not expected:
            return False
        if [(name, json.loads(arguments)) for name, arguments in reply.calls] != expected:
            return False
    return True


def family_of(name):
    calls = model(name).chat_format.output_format.calls
    return next((f"`{key}`" for key, known in FORMATS.items() if known.calls == calls), "inferred")


@pytest.fixture(scope="module")
async def outcomes():
    """The templates that write calls, by format, or under `none` if the call doesn't come back."""
    found = {}
    for name in filter(writes_calls, templates()):
        found.setdefault(family_of(name) if await round_trips(name) else "none", []).append(name)
    return found


@pytest.fixture(scope="module")
def understood(outcomes):
    return [name for family, names in outcomes.items() if family != "none" for name in names]


def test_nearly_every_template_round_trips(outcomes, understood):
    assert len(understood) >= 9 * len(outcomes.get("none", ()))


def test_the_docs_list_the_templates_that_do_and_those_that_do_not(outcomes, understood):
    page = (ROOT / "docs/reference/tools.md").read_text("utf-8")
    table = page.partition("| Format | Templates |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (\S+) \| (.+) \|$", table, re.MULTILINE)[1:]
    listed = {family: re.findall(r"`(.+?)`", names) for family, names in rows}
    assert {family: names for family, names in listed.items() if names} == outcomes
    assert {f"`{name}`" for name in FORMATS} <= listed.keys()
    assert f"{len(understood)} of the {sum(map(len, outcomes.values()))} " in page


async def test_reasoning_and_text_come_back_from_every_template(understood):
    wrong = {}
    for name in understood:
        text, _ = model(name).output(content="An answer.", reasoning="A thought.")
        reply = await model(name).reply(content="An answer.", reasoning="A thought.")
        expected = ("A thought." if "A thought." in text else "", "An answer.")
        if (reply.reasoning.strip(), reply.text.strip()) != expected:
            wrong[name] = (text, reply.reasoning, reply.text)
    assert not wrong


async def test_the_call_that_we_open_is_one_that_the_format_reads(understood):
    for name in understood:
        chat_format, prompt = model(name).chat_format, model(name).render(ASKED, True)
        format, named = chat_format.output_format, replace(ASKED, tool_choice=ASKED.tools[1])
        scripts = [""] * format.may_think(prompt) + [CALLS[1].arguments]
        forced = await write(named, *scripts, chat_format=chat_format, prompt=prompt)
        assert forced.calls == [("get-time", CALLS[1].arguments)], name
        whole = forced.afters[-1] + CALLS[1].arguments
        again = await write(ASKED, whole, chat_format=chat_format, prompt=prompt)
        assert (again.calls, again.text, again.reasoning) == (forced.calls, "", ""), name


@pytest.mark.parametrize("name", ["google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct"])
def test_a_template_that_writes_no_calls_gets_the_built_in_format(name):
    assert model(name).chat_format.output_format == replace(FORMATS["hermes"], native=False)


def test_an_override_replaces_the_calls_and_keeps_the_thinking():
    format = detect(model("Qwen-Qwen3-0.6B").render, "qwen-xml")
    assert (format.calls, format.native) == (FORMATS["qwen-xml"].calls, True)
    assert format.reasoning == model("Qwen-Qwen3-0.6B").chat_format.output_format.reasoning
