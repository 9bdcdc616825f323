"""Whatever a client sends, each real template shows all of it, in order."""

from dataclasses import replace

import pytest

from modelyard.prompt.tools import read_arguments
from modelyard_adapters.tasks import Message, Tool, ToolCall
from tests.prompt.chats import (
    CHATML,
    QWEN,
    WEATHER,
    assistant,
    chat_templates,
    exchange,
    render,
    user,
)

pytestmark = pytest.mark.real


def turns(*roles):
    return [Message(role, f"Text{n}") for n, role in enumerate(roles)], [
        f"Text{n}" for n in range(len(roles))
    ]


def called_with(arguments):
    call, result = exchange("Oslo")
    return [user("Hi"), replace(call, calls=(replace(call.calls[0], arguments=arguments),)), result]


CONVERSATIONS = {
    "developer": turns("developer", "user"),
    "two openings": turns("system", "developer", "user"),
    "late system": turns("user", "assistant", "system", "user"),
    "late developer": turns("user", "developer", "assistant", "user"),
    "user twice": turns("user", "user"),
    "assistant twice": turns("user", "assistant", "assistant", "user"),
    "assistant first": turns("assistant", "user"),
    "assistant last": turns("user", "assistant"),
    "empty": ([user("Hi"), assistant(""), user("Text0")], ["Text0"]),
    "one call": ([user("Hi"), *exchange("Oslo")], ["Oslo", "Result0"]),
    "two calls": ([user("Hi"), *exchange("Oslo", "Rome")], ["Oslo", "Rome", "Result1"]),
    "two rounds": (
        [user("Hi"), *exchange("Oslo"), *exchange("Rome")],
        ["Oslo", "Result0", "Rome"],
    ),
    "call with a preface": (
        [user("Hi"), *exchange("Oslo", content="Looking.", reasoning="Hm.")],
        ["Oslo", "Result0"],
    ),
    "user after a result": ([user("Hi"), *exchange("Oslo"), user("Text0")], ["Result0", "Text0"]),
    "broken arguments": (called_with('{"city": "Osl'), ["Osl", "Result0"]),
    "no arguments": (called_with(""), ["Result0"]),
}

TOOLS = {
    "only a name": Tool("odd_tool"),
    "no properties": Tool("odd_tool", "Odd.", {"type": "object"}),
    "empty parameters": Tool("odd_tool", None, {}),
    "as Pydantic and Zod write them": Tool(
        "odd_tool",
        "Odd.",
        {
            "type": "object",
            "properties": {
                "optional": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
                "nullable": {"type": ["string", "null"]},
                "referred": {"$ref": "#/$defs/Color"},
                "anything": {},
                "list": {"type": "array"},
                "map": {"type": "object", "additionalProperties": True},
            },
            "$defs": {"Color": {"enum": ["red"]}},
        },
    ),
}


async def check_every_template(check):
    failures = []
    for name in chat_templates():
        try:
            await check(name)
        except Exception as error:
            failures.append(f"{name}: {str(error)[:150]!r}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("case", CONVERSATIONS)
async def test_every_template_shows_the_whole_conversation(case):
    messages, expected = CONVERSATIONS[case]
    tools = (WEATHER,) if any(message.calls for message in messages) else ()

    async def check(name):
        text = await render(name, *messages, tools=tools)
        places = [text.index(word) for word in expected]
        assert places == sorted(places), "out of order"
        assert "None" not in text.replace("NoneType", ""), "None"
        assert '\\"city\\":\\"Oslo' not in text, "encoded twice"

    await check_every_template(check)


@pytest.mark.parametrize("case", TOOLS)
async def test_every_template_takes_the_tool(case):
    async def check(name):
        assert "odd_tool" in await render(name, user("Hi"), tools=(TOOLS[case],))

    await check_every_template(check)


async def test_each_turn_of_a_tool_loop_extends_the_last_prompt():
    async def check(name):
        messages, shared = [Message("system", "Be brief."), user("Hi")], ""
        for city in ("Oslo", "Rome", "Lima"):
            messages += exchange(city, city + "2", reasoning="Hm.")
            text = await render(name, *messages, tools=(WEATHER,))
            # This one shows the reasoning of the latest turn alone.
            assert text.startswith(shared) or name == "LFM2.5-VL"
            shared = text[: text.rindex("Result1")]

    await check_every_template(check)


@pytest.mark.parametrize(
    "name", [QWEN, "openai-gpt-oss-120b", "mistralai-Ministral-3-14B-Reasoning-2512", "GLM-4.6"]
)
async def test_reasoning_comes_back_under_the_field_that_the_template_reads(name):
    text = await render(name, user("Hi"), *exchange("Oslo", reasoning="Ponder"), tools=(WEATHER,))
    assert text.count("Ponder") == 1


async def test_developer_is_system_unless_the_template_knows_the_role():
    messages = Message("developer", "Be brief."), user("Hi")
    assert (await render(CHATML, *messages)).startswith("<|im_start|>system\nBe brief.")
    knowing = (
        "{% for m in messages %}{{ 'DEV' if m.role == 'developer' }}{{ m.content }}{% endfor %}"
    )
    assert await render(knowing, *messages) == "DEVBe brief.Hi"


async def test_content_is_a_list_for_a_template_that_reads_only_lists():
    source = "{% for m in messages %}{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endfor %}"
    assert await render(source, user("Hi")) == "[Hi]"


async def test_a_rewritten_call_id_still_pairs_the_call_with_its_result():
    name = "mistralai-Mistral-Nemo-Instruct-2407"
    text = await render(name, user("Hi"), *exchange("Oslo"), tools=(WEATHER,))
    call_id = text.partition('"id": "')[2].partition('"')[0]
    assert len(call_id) == 9
    assert f'"call_id": "{call_id}"' in text


async def test_calls_that_are_split_up_keep_their_own_results_in_any_order():
    calls = (ToolCall("a", "first", "{}"), ToolCall("b", "second", "{}"))
    results = Message("tool", "two", call_id="b"), Message("tool", "one", call_id="a")
    text = await render("openai-gpt-oss-120b", user("Hi"), assistant("", calls=calls), *results)
    assert 'functions.first to=assistant<|channel|>commentary<|message|>"one"' in text
    assert 'functions.second to=assistant<|channel|>commentary<|message|>"two"' in text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"a": 1}', {"a": 1}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        (" ", {}),
        ("null", {}),
        ("[1]", {"arguments": [1]}),
        ('{"a": ', {"arguments": '{"a":'}),
    ],
)
def test_past_arguments_are_always_an_object(text, expected):
    assert read_arguments(text) == expected
