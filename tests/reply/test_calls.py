"""Tool calls, and the phases that guarantee them."""

import re
from dataclasses import replace

import pytest

from modelyard import reply as replies
from modelyard.reply.guarantees import InvalidOutput
from modelyard.schemas import Schemas
from modelyard_adapters.contract import Prompt
from modelyard_adapters.errors import ContextExceeded, InvalidRequest
from modelyard_adapters.events import CallArguments, CallStart
from modelyard_adapters.tasks import Task, Tool
from tests.reply.scripted import (
    CITY,
    PING,
    WEATHER,
    Reply,
    ScriptedGeneration,
    chat,
    chat_format_of,
    write,
)

TOOLS, STRICT = (WEATHER, PING), (replace(WEATHER, strict=True), PING)
OSLO = '{"city": "Oslo"}'
OPENED = '<tool_call>\n{"name": "weather", "arguments":'
XML_OPENED = "<tool_call>\n<function=weather>\n"
XML_OSLO = "<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"


def hermes(name, arguments="{}"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


async def test_two_calls_have_distinct_ids_that_every_template_takes_back():
    reply = await write(chat(tools=TOOLS), hermes("weather", OSLO) + "\n" + hermes("ping"))
    assert reply.calls == [("weather", OSLO), ("ping", "{}")]
    assert (reply.text, reply.finish.reason, reply.finish.faults) == ("", "tool_calls", 0)
    ids = {event.id for event in reply.events if isinstance(event, CallStart)}
    assert len(ids) == 2 and all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)


async def test_without_parallel_calls_the_model_is_stopped_after_one():
    reply = await write(chat(tools=TOOLS, parallel_calls=False), hermes("ping") * 2)
    assert (reply.calls, reply.finish.reason) == ([("ping", "{}")], "tool_calls")
    assert reply.finish.usage.completion_tokens < len(hermes("ping"))


@pytest.mark.parametrize(
    ("written", "calls", "faults"),
    [
        ('<tool_call>{"name": "ping"}</tool_call>', [("ping", "{}")], 0),
        (hermes("weather", "{Oslo?}"), [("weather", "{Oslo?}")], 1),
        (hermes("nothing", "{x}"), [("nothing", "{x}")], 1),
        (hermes("nothing"), [("nothing", "{}")], 1),
        ('<tool_call>{"name": "weather", "town": "Oslo"}</tool_call>', [("weather", "{}")], 1),
    ],
)
async def test_a_call_counts_once_its_name_is_read(written, calls, faults):
    reply = await write(chat(tools=TOOLS), written)
    assert (reply.calls, reply.text, reply.finish.faults) == (calls, "", faults)
    assert reply.finish.reason == "tool_calls"


async def test_markup_without_a_name_comes_back_as_text_and_is_counted():
    reply = await write(chat(tools=TOOLS), "<tool_call>?</tool_call>")
    assert reply.text == "<tool_call>?</tool_call>"
    assert (reply.finish.reason, reply.finish.faults) == ("stop", 1)


@pytest.mark.parametrize(
    ("asked", "family", "script"),
    [
        (chat(tools=TOOLS), "hermes", hermes("weather", OSLO)),
        (chat(tools=TOOLS, tool_choice=WEATHER), "hermes", OSLO),
        (chat(tools=STRICT), "qwen-xml", XML_OPENED + XML_OSLO),
    ],
)
async def test_a_limit_inside_a_call_is_length(asked, family, script):
    limit = script.index("lo")
    reply = await write(asked, script, chat_format=chat_format_of(family), max_tokens=limit)
    assert reply.calls == [("weather", '{"city": "Os')]
    assert (reply.finish.reason, reply.finish.faults) == ("length", 0)


async def test_tool_choice_none_ends_the_reply_where_a_call_begins():
    reply = await write(chat(tools=TOOLS, tool_choice="none"), "Wait.\n" + hermes("ping"))
    assert (reply.text, reply.calls, reply.finish.reason) == ("Wait.", [], "stop")


async def test_tool_choice_none_gets_words_from_a_model_that_only_wants_to_call():
    reply = await write(chat(tools=TOOLS, tool_choice="none"), hermes("ping"), '"It\\u0027s up."')
    assert (reply.text, reply.calls, reply.finish.faults) == ("It's up.", [], 1)


async def test_a_named_json_call_is_one_constrained_phase_that_streams():
    reply = await write(chat(tools=TOOLS, tool_choice=WEATHER), ['{"city"', ': "Oslo"}'])
    assert reply.afters == [OPENED]
    assert reply.jobs[0].schema["required"] == ["city"]
    assert reply.events[1:-1] == [CallArguments('{"city"'), CallArguments(': "Oslo"}')]
    assert reply.finish.reason == "tool_calls"


async def test_required_has_the_model_choose_a_tool_and_lets_it_call_more():
    more = '\n</tool_call>\n<tool_call>\n{"name": "ping", "arguments": {"junk": 1}}'
    asked = chat(tools=TOOLS, tool_choice="required")
    reply = await write(asked, '"weather"', OSLO, more, "{}", "\n</tool_call>Chatter.")
    assert reply.jobs[0].schema["enum"] == ["weather", "ping"]
    assert reply.afters[:3] == ['<tool_call>\n{"name":', OPENED, OPENED + OSLO + "}"]
    assert reply.afters[3] == OPENED + OSLO + "}" + more.partition(' {"junk')[0]
    assert (reply.calls, reply.text) == ([("weather", OSLO), ("ping", "{}")], "")
    assert (reply.finish.reason, reply.finish.faults) == ("tool_calls", 0)


async def test_a_strict_json_call_is_constrained_from_its_name_on():
    scripts = "Wait." + hermes("weather", "{bad}"), OSLO, "</tool_call>" + hermes("ping", "{x}")
    reply = await write(chat(tools=STRICT), *scripts)
    assert reply.afters[1] == "Wait." + OPENED
    assert (reply.text, reply.calls) == ("Wait.", [("weather", OSLO), ("ping", "{x}")])


async def test_where_every_tool_is_strict_a_name_that_is_made_up_is_chosen_again():
    tools = tuple(replace(tool, strict=True) for tool in TOOLS)
    reply = await write(chat(tools=tools), hermes("climate"), '"weather"', OSLO, "</tool_call>")
    assert (reply.calls, reply.finish.faults) == ([("weather", OSLO)], 1)


async def test_a_limit_inside_the_choice_of_a_tool_is_length():
    asked = chat(tools=TOOLS, tool_choice="required", schema=CITY)
    reply = await write(asked, '"weather"', max_tokens=3)
    assert (reply.calls, reply.text, reply.finish.reason) == ([], "", "length")


async def test_a_guaranteed_tagged_call_is_written_freely_and_held():
    asked = chat(tools=TOOLS, tool_choice=WEATHER)
    reply = await write(asked, XML_OSLO, chat_format=chat_format_of("qwen-xml"))
    assert (reply.afters, reply.jobs[0].schema) == ([XML_OPENED], None)
    assert reply.events[1:-1] == [CallArguments(OSLO)]


@pytest.mark.parametrize("bad", [XML_OSLO.replace("city", "town"), "Sorry.", ""])
async def test_a_tagged_call_that_fails_is_written_again_as_json(bad):
    asked = chat(tools=TOOLS, tool_choice=WEATHER)
    reply = await write(asked, bad, OSLO, chat_format=chat_format_of("qwen-xml"))
    assert reply.afters == [XML_OPENED, XML_OPENED]
    assert (reply.calls, reply.text, reply.finish.faults) == ([("weather", OSLO)], "", 1)


@pytest.mark.parametrize(
    "scripts",
    [["weather>\n" + XML_OSLO], ["nothing>\n", '"weather"', XML_OSLO], ["", '"weather"', XML_OSLO]],
)
async def test_an_unquoted_name_is_constrained_only_if_the_model_gets_it_wrong(scripts):
    asked = chat(tools=TOOLS, tool_choice="required")
    reply = await write(asked, *scripts, chat_format=chat_format_of("qwen-xml"))
    assert reply.afters[0] == "<tool_call>\n<function="
    assert reply.calls == [("weather", OSLO)]


async def test_what_still_fails_validation_is_an_error():
    with pytest.raises(InvalidOutput, match="weather"):
        await write(chat(tools=TOOLS, tool_choice=WEATHER), "{}")


@pytest.mark.parametrize("thinking", ["<think>\nHm.\n</think>\n\nProse", "<think>\nHm."])
@pytest.mark.parametrize(
    ("asked", "opened"),
    [(chat(schema=CITY), ""), (chat(tools=TOOLS, tool_choice=WEATHER), OPENED)],
)
async def test_a_thinking_model_thinks_first(asked, opened, thinking):
    reply = await write(asked, thinking, OSLO, chat_format=chat_format_of("hermes", thinks=True))
    assert [job.schema is None for job in reply.jobs] == [True, False]
    assert reply.afters[1] == "<think>\nHm.</think>" + opened
    assert (reply.reasoning, reply.text or reply.calls[0][1]) == ("Hm.", OSLO)


async def test_no_phase_is_spent_on_thinking_that_the_prompt_turned_off():
    chat_format = chat_format_of("hermes", thinks=True)
    reply = await write(
        chat(schema=CITY), OSLO, chat_format=chat_format, prompt="<think>\n</think>\n\n"
    )
    assert reply.text == OSLO


async def test_a_schema_follows_the_header_of_the_final_channel():
    thinking = "<|channel|>analysis<|message|>Hm.<|end|>"
    chat_format, prompt = chat_format_of("gpt-oss"), "<|start|>assistant"
    reply = await write(chat(schema=CITY), thinking, OSLO, chat_format=chat_format, prompt=prompt)
    assert reply.afters[1] == thinking + "<|start|>assistant<|channel|>final<|message|>"


async def test_markup_inside_a_constrained_answer_is_text():
    answer = '{"city": "<tool_call></think>"}'
    assert (await write(chat(tools=TOOLS, schema=CITY), "{", answer)).text == answer


@pytest.mark.parametrize(
    ("scripts", "text", "calls"),
    [
        ([hermes("ping") + "Done."], "", [("ping", "{}")]),
        (["Let me look.\n" + hermes("ping")], "", [("ping", "{}")]),
        (['{"town": 1}', OSLO], OSLO, []),
        (["It is Oslo.", OSLO], OSLO, []),
        (["Words. " * 999, OSLO], OSLO, []),
    ],
)
async def test_tools_and_a_schema_give_a_call_or_a_valid_answer(scripts, text, calls):
    reply = await write(chat(tools=TOOLS, schema=CITY), *scripts, max_tokens=500)
    assert (reply.text, reply.calls) == (text, calls)


async def test_a_prompt_that_is_too_long_fails_before_any_event():
    task, reply = Task(chat(tools=TOOLS, tool_choice=PING)), Reply([])
    guarantees = await replies.check(task, Schemas())
    prompt, generation = Prompt(("a",)), ScriptedGeneration([ContextExceeded(9, 8)])
    with pytest.raises(ContextExceeded):
        await replies.write(
            task, guarantees, prompt, chat_format_of("hermes"), generation, reply.emit
        )
    assert not reply.events


async def test_a_context_that_fills_between_phases_is_length():
    chat_format = chat_format_of("hermes", thinks=True)
    reply = await write(
        chat(schema=CITY), "<think>a</think>", ContextExceeded(9, 8), chat_format=chat_format
    )
    assert (reply.finish.reason, reply.finish.truncated) == ("length", True)


async def test_only_schemas_that_will_be_enforced_are_checked():
    broken = Tool("broken", parameters={"properties": {"a": {"$ref": "#/nowhere"}}})
    assert not (await replies.check(Task(chat(tools=(PING, broken))), Schemas())).arguments
    with pytest.raises(InvalidRequest, match=r"tools\[broken\]"):
        await replies.check(Task(chat(tools=(PING, broken), tool_choice="required")), Schemas())
