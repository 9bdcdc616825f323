"""The `openai` adapter: refusals that it gets past, in each upstream's own words."""

import base64
import io
import json

import PIL.Image
import pytest

from modelyard_adapters.errors import InvalidRequest, Unsupported
from modelyard_adapters.openai.history import IMAGE_NOTE
from modelyard_adapters.openai.refusals import REMEMBERED_EFFORTS
from modelyard_adapters.tasks import Chat, Completion, Image, Message, Sampling, Task, ToolCall
from tests.adapters.driving import loaded
from tests.adapters.test_openai import HI, answer, text_of
from tests.parts.fake_upstream import FakeUpstream, behind, delta, event
from tests.parts.gateway import serving

CALL = Message("assistant", calls=(ToolCall("1", "look", "{}"),))
NO_IMAGES = [
    (400, "Qwen/Qwen3-8B is not a multimodal model"),
    (400, "At most 0 image(s) may be provided in one prompt."),
    (400, "Model only supports text input; received unsupported content type 'image_url'."),
    (400, "Multimodal data provided, but model does not support multimodal requests."),
    (400, "Invalid content type. image_url is only supported by certain models."),
    (400, "messages[1]: unknown variant `image_url`, expected `text`"),
    (404, "No endpoints found that support image input"),
    (500, "this model is missing data required for image input"),
    (500, "image input is not supported - hint: you may need to provide the mmproj"),
    (200, {"message": "This model does not support image inputs.", "code": 400}),
]
NO_EFFORT = [
    (400, "Unexpected reasoning effort high. Supported types are xhigh, medium, and low."),
    (400, "{'type': 'literal_error', 'loc': ('body', 'reasoning_effort')}"),
    (400, {"message": "Unsupported value: 'high'.", "param": "reasoning_effort"}),
    (400, '"llama3" does not support thinking'),
    (400, 'invalid reasoning value: "high"'),
    (400, 'invalid think value: "high"'),
    (500, "Error: Jinja Exception: Unexpected reasoning effort high."),
    (200, {"message": "Harmony does not support reasoning effort high", "code": 400}),
]
NO_ROOM = [
    "max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=2048.",
    "'max_tokens' is too large: 9000. This model's maximum context length is 2048 tokens",
    "Requested token count exceeds the model's maximum context length: 9000 for the completion.",
    "max_completion_tokens is too large: 9000.This model supports at most 2048 completion tokens.",
]
TOO_LONG = [
    (400, "This model's maximum context length is 2048 tokens. However, your prompt contains"),
    (400, "The decoder prompt (length 3000) is longer than the maximum model length of 2048."),
    (400, "Input length (3000) exceeds model's maximum context length (2048)."),
    (400, "Prompt length 3000 exceeds max_model_len 2048"),
    (400, "max_tokens must be at least 1, got -952."),
    (400, "The input (3000 tokens) is longer than the model's context length (2048 tokens)."),
    (
        200,
        {"message": "Input length (3000 tokens) exceeds the maximum allowed length", "code": 400},
    ),
    (400, "the prompt is longer than the context length currently available to the model"),
    (500, "input length (3000 tokens) exceeds the model's maximum context length (2048 tokens)"),
    (200, {"message": "Your input is too much.", "code": "context_length_exceeded"}),
]


@pytest.fixture
async def upstream():
    async with FakeUpstream() as upstream, loaded("openai", url=upstream.url) as upstream.adapter:
        yield upstream


def images_in(body):
    return json.dumps(body).count('"type": "image_url"')


def screenshots(count):
    shots = [(CALL, Message("tool", (Image(f"data:{n}"),), call_id="1")) for n in range(count)]
    return Chat((*HI, *(message for pair in shots for message in pair)))


@pytest.mark.parametrize("refusal", NO_IMAGES, ids=str)
async def test_a_text_only_upstream_gets_notes_and_is_remembered(upstream, refusal):
    upstream.refuse = lambda body: images_in(body) and refusal
    earlier = Message("user", ("See", Image("data:"))), Message("assistant", "Yes")
    for _ in range(2):
        events, _ = await answer(upstream.adapter, Chat((*earlier, *screenshots(1).messages)))
        assert text_of(events) == "Hello"
    assert [images_in(body) for body in upstream.bodies] == [2, 0, 0]
    texts = [message["content"] for message in upstream.bodies[-1]["messages"]]
    assert texts == [f"See\n\n{IMAGE_NOTE}", "Yes", "Hi", "", IMAGE_NOTE]
    with pytest.raises(Unsupported, match="takes no images"):
        await answer(upstream.adapter, Chat(earlier[:1]))


async def test_only_an_image_that_the_user_has_just_sent_is_refused(upstream):
    upstream.refuse = lambda body: images_in(body) and NO_IMAGES[0]
    result, shot = Message("tool", "Read", call_id="1"), Image("data:")
    forwarded = Message("user", ("Attached image(s) from tool result:", shot))
    asked = Message("user", ("What is this?", shot))
    for history in ((*HI, CALL, result, forwarded), (asked, CALL, result)):
        await answer(upstream.adapter, Chat(history))
        assert IMAGE_NOTE in str(upstream.bodies[-1]["messages"])
    for history in ((*HI, CALL, result, asked), (asked, Message("system", "Hurry"))):
        with pytest.raises(Unsupported):
            await answer(upstream.adapter, Chat(history))


async def test_an_upstream_that_takes_few_images_gets_the_newest(upstream):
    upstream.refuse = lambda body: images_in(body) > 2 and (400, "At most 2 image(s) may be")
    await answer(upstream.adapter, screenshots(3))
    await answer(upstream.adapter, screenshots(4))
    assert [images_in(body) for body in upstream.bodies] == [3, 2, 2]
    assert [f"data:{n}" in str(upstream.bodies[-1]) for n in range(4)] == [False, False, True, True]


async def test_one_bad_image_does_not_blind_the_model(upstream):
    upstream.refuse = lambda body: images_in(body) and (400, "You uploaded an unsupported image.")
    with pytest.raises(InvalidRequest):
        await answer(upstream.adapter, screenshots(1))
    assert len(upstream.bodies) == 1


@pytest.mark.real
async def test_a_screenshot_does_not_end_a_session_on_a_real_text_only_server(llama):
    PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    shot = [{"type": "input_image", "image_url": url}]
    history = [
        {"role": "user", "content": "Look"},
        {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": shot},
    ]
    async with serving({"chat": behind(llama)}) as gateway:
        for input, status in ((history, 200), ([{"role": "user", "content": shot}], 400)):
            body = {"input": input, "max_output_tokens": 16}
            assert (await gateway.http.post("/v1/responses", json=body)).status_code == status


@pytest.mark.parametrize("refusal", NO_EFFORT, ids=str)
async def test_a_refused_effort_is_dropped_and_only_that_value_remembered(upstream, refusal):
    upstream.refuse = lambda body: body.get("reasoning_effort") == "high" and refusal
    for effort in ("high", "high", "low"):
        await answer(upstream.adapter, Chat(HI, reasoning_effort=effort))
    assert [body.get("reasoning_effort") for body in upstream.bodies] == ["high", None, None, "low"]


async def test_nothing_is_remembered_of_a_retry_that_fails_or_after_a_new_load(upstream):
    chat = Chat(HI, reasoning_effort="high")
    upstream.refuse = lambda body: NO_EFFORT[0]
    with pytest.raises(InvalidRequest):
        await answer(upstream.adapter, chat)
    upstream.refuse = lambda body: "reasoning_effort" in body and NO_EFFORT[0]
    await answer(upstream.adapter, chat)
    await upstream.adapter.load()
    await answer(upstream.adapter, chat)
    assert [body.get("reasoning_effort") for body in upstream.bodies] == ["high", None] * 3


async def test_only_so_many_efforts_are_remembered(upstream):
    upstream.refuse = lambda body: "reasoning_effort" in body and NO_EFFORT[0]
    for number in (*range(REMEMBERED_EFFORTS + 1), 0):
        await answer(upstream.adapter, Chat(HI, reasoning_effort=f"level{number}"))
    assert upstream.bodies[-2]["reasoning_effort"] == "level0"


async def test_a_refusal_after_output_is_not_retried(upstream):
    upstream.scripts.append([delta(content="a"), event({"error": NO_EFFORT[-1][1]})])
    with pytest.raises(InvalidRequest):
        await answer(upstream.adapter, Chat(HI, reasoning_effort="high"))
    assert len(upstream.bodies) == 1


async def test_several_refusals_of_one_request_are_all_got_past(upstream):
    def refuse(body):
        if "reasoning_effort" in body:
            return NO_EFFORT[0]
        return NO_IMAGES[0] if images_in(body) else "max_tokens" in body and (400, NO_ROOM[0])

    upstream.refuse = refuse
    chat = Chat(screenshots(1).messages, reasoning_effort="high")
    assert text_of((await answer(upstream.adapter, chat, max_tokens=9000))[0]) == "Hello"
    assert len(upstream.bodies) == 4


@pytest.mark.parametrize("status", [400, 200])
@pytest.mark.parametrize("message", NO_ROOM)
async def test_a_max_tokens_that_does_not_fit_is_lifted(upstream, message, status):
    upstream.refuse = lambda body: (
        "max_tokens" in body and (status, {"message": message, "code": 400})
    )
    assert text_of((await answer(upstream.adapter, max_tokens=9000))[0]) == "Hello"


@pytest.mark.parametrize("refusal", TOO_LONG, ids=str)
async def test_an_overflow_is_known_in_any_words(upstream, refusal):
    upstream.refuse = lambda body: refusal
    with pytest.raises(InvalidRequest, match=r"^prompt is too long") as error:
        await answer(upstream.adapter)
    assert error.value.code == "context_length_exceeded"


async def test_another_gateways_overflow_keeps_its_words(upstream):
    message = "prompt is too long: 3000 tokens > 2048 maximum"
    upstream.refuse = lambda body: (400, {"message": message, "code": "context_length_exceeded"})
    with pytest.raises(InvalidRequest, match=f"^{message}$"):
        await answer(upstream.adapter)


@pytest.mark.parametrize(
    ("owner", "fields"),
    [
        (
            "vllm",
            {"min_tokens": 2, "stop_token_ids": [7], "structured_outputs": {"regex": "a+"}}
            | {"thinking_token_budget": 0, "add_generation_prompt": False},
        ),
        ("sglang", {"min_tokens": 2, "stop_token_ids": [7], "regex": "a+"}),
        ("llamacpp", {"add_generation_prompt": False}),
        ("library", {}),
        ("someone", {}),
    ],
)
async def test_optional_fields_are_declared_and_sent_under_the_vendors_names(owner, fields):
    sampling = {"min_tokens": 2, "stop_token_ids": (7,), "thinking_token_budget": 0}
    chat = {"pattern": "a+", "generation_prompt": False}
    async with FakeUpstream(owner) as upstream, loaded("openai", url=upstream.url) as adapter:
        declared = adapter.discovered.optional_fields
        chat, sampling = ({k: v for k, v in d.items() if k in declared} for d in (chat, sampling))
        await answer(adapter)
        await answer(adapter, Chat(HI, **chat), **sampling)
    plain, full = upstream.bodies
    assert full == plain | fields


@pytest.mark.real
async def test_a_real_server_leaves_the_assistants_turn_unopened(llama):
    async with loaded("openai", url=llama.url) as adapter:
        _, opened = await answer(adapter, max_tokens=1)
        _, unopened = await answer(adapter, Chat(HI, generation_prompt=False), max_tokens=1)
    assert unopened.usage.prompt_tokens < opened.usage.prompt_tokens


async def test_a_completion_takes_a_pattern(upstream):
    async with upstream.adapter.answer(Task(Completion("a", pattern="b"), Sampling())) as events:
        await anext(events)
    assert upstream.bodies[0]["structured_outputs"] == {"regex": "b"}
