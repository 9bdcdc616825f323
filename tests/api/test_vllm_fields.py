"""The fields that programs written for vLLM send."""

import json
import re

import pytest

import modelyard
from modelyard_adapters.errors import ModelyardError
from tests.parts import models, plugin
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import HELLO, on, serving, streamed_text

DIGIT = {"type": "object", "properties": {"a": {"enum": [7]}}, "required": ["a"]}
CLOCK = {"type": "function", "function": {"name": "clock"}}
PREFILL = [*HELLO, {"role": "assistant", "content": "Good"}]
ASKS_FOR_NOTHING = {
    "min_tokens": 0,
    "stop_token_ids": [],
    "thinking_token_budget": -1,
    "structured_outputs": {
        "json": None,
        "choice": [],
        "json_object": False,
        "grammar": None,
        "disable_any_whitespace": False,
    },
    "guided_json": {},
    "guided_choice": [],
    "guided_regex": "",
    "guided_grammar": None,
    "continue_final_message": False,
    "add_generation_prompt": True,
}


def content(response):
    assert response.is_success, response.text
    return response.json()["choices"][0]["message"]["content"]


def refusal(response):
    """The field that a 400 blames, which its message must name too."""
    assert response.status_code == 400, response.text
    error = response.json()["error"]
    assert error["param"] in error["message"]
    return error["param"]


@pytest.fixture
async def engine():
    async with FakeLlama() as engine:
        yield engine


@pytest.fixture
async def gateway(engine):
    async with serving({"chat": on(engine)}) as gateway:
        yield gateway


@pytest.fixture
async def third_party(tmp_path, monkeypatch):
    """A gateway whose adapter knows none of these fields."""
    plugin.install(tmp_path, monkeypatch)
    async with serving(plugin.parrots("polly")) as gateway:
        yield gateway


ALL_SKIPPED = [{"role": "assistant", "content": [{"type": "novelty"}]}]
REFUSED = [
    ({"structured_outputs": {"grammar": 'root ::= "a"'}}, "structured_outputs.grammar"),
    ({"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
    ({"structured_outputs": {"choices": ["a"]}}, "structured_outputs.choices"),
    ({"structured_outputs": {"choice": "a"}}, "structured_outputs.choice"),
    ({"structured_outputs": {"json": "{"}}, "structured_outputs.json"),
    ({"structured_outputs": {"json": {"type": "word"}}}, "structured_outputs.json"),
    ({"structured_outputs": {"regex": "("}}, "structured_outputs.regex"),
    ({"structured_outputs": {"choice": ["a"], "regex": "b"}}, "structured_outputs.regex"),
    ({"guided_grammar": 'root ::= "a"'}, "guided_grammar"),
    ({"guided_json": {"$ref": "#/nowhere"}}, "guided_json"),
    ({"guided_choice": [1]}, "guided_choice[0]"),
    ({"guided_choice": ["a" * 300_000]}, "guided_choice"),
    ({"guided_choice": ["\x04"]}, "guided_choice"),
    ({"guided_regex": r"(a)\1"}, "guided_regex"),
    ({"guided_regex": r"a\x01"}, "guided_regex"),
    ({"guided_regex": "a", "response_format": {"type": "json_object"}}, "guided_regex"),
    ({"guided_regex": "a", "tools": [CLOCK], "tool_choice": CLOCK}, "guided_regex"),
    ({"min_tokens": 3, "max_tokens": 2}, "min_tokens"),
    ({"min_tokens": -1}, "min_tokens"),
    ({"stop_token_ids": [10**6]}, "stop_token_ids"),
    ({"thinking_token_budget": -2}, "thinking_token_budget"),
    ({"continue_final_message": True}, "continue_final_message"),
    ({"messages": ALL_SKIPPED, "continue_final_message": True}, "messages"),
    ({"messages": ALL_SKIPPED}, "messages"),
    (
        {"messages": PREFILL, "continue_final_message": True, "add_generation_prompt": True},
        "continue_final_message",
    ),
]


async def test_a_refusal_names_the_field_as_it_was_written(gateway, engine):
    blamed = [refusal(await gateway.chat(**fields)) for fields, _ in REFUSED]
    assert blamed == [field for _, field in REFUSED]
    assert not engine.requests


async def test_what_asks_for_nothing_passes_on_any_adapter(third_party):
    assert content(await third_party.chat(**ASKS_FOR_NOTHING)) == "polly"
    assert content(await third_party.chat(structured_outputs={})) == "polly"
    body = {"prompt": "Hello", **ASKS_FOR_NOTHING}
    assert (await third_party.http.post("/v1/completions", json=body)).is_success


async def test_an_adapter_gets_no_field_that_it_lacks(third_party):
    assert content(await third_party.chat(thinking_token_budget=5)) == "polly"
    for field, value in [("min_tokens", 1), ("stop_token_ids", [1]), ("guided_choice", ["a"])]:
        assert refusal(await third_party.chat(**{field: value})) == field
    # With tools, the constrained phase would come only after a free one.
    response = await third_party.chat(structured_outputs={"regex": "a"}, tools=[CLOCK], stream=True)
    assert refusal(response) == "structured_outputs.regex"


async def test_a_request_can_turn_a_default_off(tmp_path, monkeypatch):
    plugin.install(tmp_path, monkeypatch)
    defaults = {"min_tokens": 2, "stop_token_ids": 5}
    async with serving(plugin.parrots("polly", defaults=defaults)) as gateway:
        assert refusal(await gateway.chat(min_tokens=0)) == "stop_token_ids"
        assert refusal(await gateway.chat(stop_token_ids=[])) == "min_tokens"
        assert content(await gateway.chat(min_tokens=0, stop_token_ids=[])) == "polly"


async def test_the_same_constraint_may_come_under_both_names(gateway, engine):
    engine.reply = ["no"]
    both = {"guided_choice": ["no"], "structured_outputs": {"choice": ["no"]}}
    assert content(await gateway.chat(**both)) == "no"


async def test_messages_honours_a_constraint_too(gateway):
    body = {"messages": HELLO, "model": "chat", "structured_outputs": {"choice": ["no"]}}
    response = await gateway.http.post("/v1/messages", json=body)
    assert response.status_code == 502
    response = await gateway.http.post("/v1/messages", json=body | {"guided_regex": "("})
    assert response.status_code == 400 and "guided_regex" in response.text


async def test_an_answer_that_breaks_its_pattern_is_no_success(gateway):
    response = await gateway.chat(guided_regex="Hello")
    assert (response.status_code, response.json()["error"]["code"]) == (502, "invalid_model_output")


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"continue_final_message": True, "add_generation_prompt": False}, "assistant\nGood"),
        ({"continue_final_message": True}, "assistant\nGood"),
        ({"add_generation_prompt": False}, "Good<|im_end|>\n"),
        ({"add_generation_prompt": True}, "Good<|im_end|>\n<|im_start|>assistant\n"),
    ],
)
async def test_the_prompt_ends_as_asked(gateway, engine, fields, ending):
    content(await gateway.chat(messages=PREFILL, **fields))
    assert engine.requests[-1]["prompt"].endswith(ending)


@pytest.mark.parametrize(
    ("least", "stop", "text"),
    [
        (0, ".", "a"),
        (2, ".", "a.b"),
        (1, ".", "a"),
        (2, ".b", "a"),
        (3, ".b", "a.b.c"),
        (5, ".", "a.b.c"),
    ],
)
async def test_a_stop_string_counts_if_it_ends_after_min_tokens(gateway, engine, least, stop, text):
    engine.reply = list("a.b.c")
    assert content(await gateway.chat(min_tokens=least, stop=stop)) == text


async def test_a_pattern_follows_the_thinking(engine):
    engine.template += "{{ '<think>' if add_generation_prompt }}"
    engine.reply = lambda prompt: ["no"] if "</think>" in prompt else ["Hm", "</think>", "Maybe"]
    async with serving({"chat": on(engine)}) as gateway:
        response = await gateway.chat(guided_choice=["yes", "no"], stop="o")
    assert content(response) == "no"
    assert response.json()["choices"][0]["message"]["reasoning_content"] == "Hm"
    assert ["grammar" in request for request in engine.requests] == [False, True]


async def test_a_pattern_and_a_minimum_go_on_across_a_failover():
    async with (
        FakeLlama(list("123456")) as first,
        FakeLlama(list("123456")) as second,
        serving({"chat": on(first, second)}) as gateway,
    ):
        # The fault strikes whichever replica is asked first.
        second._faults, second.requests = first._faults, first.requests
        first.fail("end", after=2)
        response = await gateway.chat(guided_regex=r"\d+", min_tokens=5, stream=True)
    assert streamed_text(response) == "123456"
    asked = [(each["grammar"].partition("\n")[0], each.get("n_predict")) for each in first.requests]
    assert asked == [("root ::= output", 5), ("root ::= rest", 3), ("root ::= rest", None)]


async def test_python_takes_the_same_fields(engine):
    engine.reply = ["no"]
    async with modelyard.AsyncEngine(models={"chat": on(engine)}) as library:
        reply = await library.chat.completions.create(messages=HELLO, guided_choice=("yes", "no"))
        assert reply.choices[0].message.content == "no"
        with pytest.raises(ModelyardError, match=r"^guided_regex is not supported") as refused:
            await library.completions.create(prompt="a", guided_regex=r"a\x01")
    assert refused.value.param == "guided_regex"


@pytest.fixture(scope="module", params=["llama.cpp", "transformers", "mlx"])
async def real(request):
    if request.param == "llama.cpp":
        model = on(request.getfixturevalue("llama"))
    else:
        model = {"adapter": request.param, "model": str(models.folder())}
    async with serving({"chat": model | {"defaults": {"temperature": 0}}}) as gateway:
        yield gateway


@pytest.fixture
def complete(real):
    async def complete(**fields):
        body = {"prompt": "1, 2, 3,", "max_tokens": 16, **fields}
        response = await real.http.post("/v1/completions", json=body)
        assert response.is_success, response.text
        (choice,) = response.json()["choices"]
        assert choice["finish_reason"] == "stop"
        return choice["text"]

    return complete


@pytest.mark.real
async def test_a_choice_is_raw_text(real):
    choices = ["yes (a.k.a. *true*)", "no|never"]
    assert content(await real.chat(structured_outputs={"choice": choices})) in choices


@pytest.mark.real
async def test_a_choice_may_be_among_thousands(complete):
    labels = [f"label {number * 7919}" for number in range(3000)]
    assert await complete(guided_choice=labels) in labels


@pytest.mark.parametrize("pattern", [r"^\d{1,3}$", r'(?i){"a":\s?[^\W\d]}', r"\<\/é{,2}-\>"])
@pytest.mark.real
async def test_a_regex_holds(complete, pattern):
    assert re.fullmatch(pattern, await complete(guided_regex=pattern))


@pytest.mark.real
async def test_a_schema_may_come_as_text(complete):
    assert json.loads(await complete(guided_json=json.dumps(DIGIT), min_tokens=9)) == {"a": 7}


@pytest.mark.real
async def test_a_stop_token_counts_only_after_min_tokens(complete):
    comma = 28
    assert await complete(stop_token_ids=[comma], min_tokens=2) == " 4"
    assert await complete(stop=",", min_tokens=3) == " 4, 5"


async def test_responses_takes_a_constraint_too():
    body = {"input": "Well?", "structured_outputs": {"choice": ["yes", "no"]}}
    async with FakeLlama(["yes"]) as engine, serving({"chat": on(engine)}) as gateway:
        reply = (await gateway.http.post("/v1/responses", json=body)).json()
        assert reply["output"][0]["content"][0]["text"] == "yes"
        assert engine.requests[0]["grammar"]
        both = body | {"text": {"format": {"type": "json_object"}}}
        refused = await gateway.http.post("/v1/responses", json=both)
    assert refusal(refused) == "structured_outputs.choice"
