"""Real templates render the bytes that transformers does, inside a sandbox."""

import pytest

from modelyard.prompt import template as template_module
from modelyard.prompt.template import Template
from modelyard.prompt.template.sandbox import compile_template
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import Chat, Message, ToolCall
from tests.parts import models
from tests.prompt.chats import QWEN, SPECIAL_TOKENS, WEATHER, assistant, render, user

FUNCTION = {"name": WEATHER.name, "description": WEATHER.description}
TOOLS = [{"type": "function", "function": FUNCTION | {"parameters": WEATHER.parameters}}]
CALL = {"name": "get_weather", "arguments": {"city": "Zürich <&'>"}}
ASKED = (
    user(" Hi, <b>世界</b> & 'you'\n"),
    {"role": "user", "content": " Hi, <b>世界</b> & 'you'\n"},
)
SYSTEM = (Message("system", "Be brief."), {"role": "system", "content": "Be brief."})
ANSWERED = (assistant("Hello."), {"role": "assistant", "content": "Hello."})
CALLED = (
    assistant("", calls=(ToolCall("abcdef123", "get_weather", '{"city":"Zürich <&\'>"}'),)),
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdef123", "type": "function", "function": CALL}],
    },
)
RESULT = (
    Message("tool", "Sunny", call_id="abcdef123"),
    {"role": "tool", "content": "Sunny", "tool_call_id": "abcdef123", "name": "get_weather"},
)


@pytest.mark.real
@pytest.mark.parametrize(
    ("turns", "tools", "at_least"),
    [
        ([ASKED], False, 70),
        ([SYSTEM, ASKED, ANSWERED, ASKED], False, 68),
        ([SYSTEM, ASKED], True, 68),
        ([ASKED, CALLED, RESULT], True, 58),
    ],
)
def test_real_templates_give_the_bytes_of_transformers(real_templates, turns, tools, at_least):
    from transformers.utils.chat_template_utils import render_jinja_template

    messages, plain = zip(*turns, strict=True)
    chat = Chat(messages, (WEATHER,) if tools else ())
    compared = 0
    for name, source in models.templates().items():
        try:
            (expected,), _ = render_jinja_template(
                [list(plain)],
                TOOLS if tools else None,
                chat_template=source,
                add_generation_prompt=True,
                **SPECIAL_TOKENS,
            )
        except Exception:
            continue
        texts = [m.content.strip()[:2] for m in messages] + ["Zürich"] * (CALLED in turns)
        if all(text in expected for text in texts) and "{'city'" not in expected:
            assert real_templates[name].render(chat) == expected, name
            compared += 1
    assert compared >= at_least


@pytest.fixture(scope="module")
def real_templates():
    return {n: Template({"default": s}, SPECIAL_TOKENS) for n, s in models.templates().items()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ ['é'] | tojson(ensure_ascii=true, indent=1) }}", '[\n "\\u00e9"\n]'),
        ("{{ [1, 2] | map('string') | tojson }}", '["1", "2"]'),
        ("{% for n in [1, 2, 3] %}{% if n > 1 %}{% break %}{% endif %}{{ n }}{% endfor %}", "1"),
        ("a{% generation %}b{% endgeneration %}c", "abc"),
        ("{{ strftime_now('%Y') | int > 2000 }}", "True"),
        ("{{ {'items': 1}['items'] }}{{ {'a': 1}.items() | list }}{{ {}.b }}", "1[('a', 1)]"),
        ("{{ '-' * 3 }}{{ 2 * 3 }}", "---6"),
        ("{% set q = [1] %}{% set _ = q.append(2) %}{{ q.pop(0) }}{{ q }}", "1[2]"),
    ],
)
def test_what_templates_may_use(source, expected):
    assert compile_template(source).render() == expected


@pytest.mark.parametrize(
    "expression",
    [
        "messages.__class__.__mro__",
        "messages[0].__class__.__mro__",
        "messages[0]['__class__']['__mro__']",
        "namespace().__class__.__mro__",
        "'{0.__class__.__mro__}'.format(messages)",
        "raise_exception.__globals__.keys()",
        "messages[0].clear()",
        "messages[0].pop('role')",
        "messages.clear()",
        "'x' * 10000000000",
    ],
)
def test_a_template_stays_in_its_sandbox(expression):
    with pytest.raises(InvalidRequest, match=r"unsafe|repetition"):
        Template({"default": f"{{{{ {expression} }}}}"}, {}).render(Chat((user("Hi"),)))


def test_a_syntax_error_names_its_line():
    with pytest.raises(ValueError, match="line 2"):
        Template({"default": "a\n{% if %}"}, {})


def test_a_refusal_is_a_400_in_the_templates_words():
    with pytest.raises(InvalidRequest, match="refuses this request: No poems") as caught:
        Template({"default": "{{ raise_exception('No poems') }}"}, {}).render(Chat((user("Hi"),)))
    assert (caught.value.status, caught.value.param) == (400, "messages")


def test_the_tool_use_variant_serves_chats_with_tools_or_calls():
    template = Template({"default": "plain", "tool_use": "tooled"}, {})
    chats = [Chat((user("Hi"),)), Chat((user("Hi"),), (WEATHER,)), Chat((CALLED[0],))]
    assert [template.render(chat) for chat in chats] == ["plain", "tooled", "tooled"]


def test_a_long_chat_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(template_module, "MAX_SECONDS", -1)
    template = Template({"default": "{% for m in messages %}{{ m.content }}{% endfor %}"}, {})
    with pytest.raises(InvalidRequest, match="so many messages"):
        template.render(Chat((user("Hi"),) * 500))


@pytest.mark.parametrize("name", ["messages", "tools", "bos_token", "raise_exception"])
def test_template_arguments_replace_nothing_of_the_gateways(name):
    with pytest.raises(InvalidRequest) as caught:
        Template({"default": "x"}, {}).render(Chat((user("Hi"),), template_kwargs={name: "x"}))
    assert caught.value.param == f"chat_template_kwargs.{name}"


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        (QWEN, "none", "<think>\n\n</think>"),
        ("openai-gpt-oss-120b", "high", "Reasoning: high"),
        ("openai-gpt-oss-120b", "none", "Reasoning: low"),
        ("deepseek-ai-DeepSeek-V3.1", "none", "<think></think>"),
        ("tencent-Hy3", "none", "reasoning_effort:no_think"),
        ("muse-glimmer", "low", "Reasoning strength: low"),
    ],
)
async def test_reasoning_effort_reaches_the_template(name, effort, expected):
    assert expected in await render(name, user("Hi"), reasoning_effort=effort)


@pytest.mark.real
async def test_an_effort_turns_thinking_on_and_template_arguments_have_the_last_word():
    name, off = "deepseek-ai-DeepSeek-V3.1", {"thinking": False}
    assert (await render(name, user("Hi"), reasoning_effort="low")).endswith("<think>")
    text = await render(name, user("Hi"), reasoning_effort="low", template_kwargs=off)
    assert text.endswith("</think>")
