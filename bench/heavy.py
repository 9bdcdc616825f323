"""Requests at the limits of docs/reference/security.md. Each case makes a path and a body.

A case is answered with 200, unless its name says that it is refused.
"""

import base64
import io
import random

from PIL import Image

from bench.requests import CHAT, MESSAGES, PROSE, RESPONSES, chat

COMPLETIONS = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
SCORED = {"n": 32, "max_tokens": 1000, "logprobs": True, "top_logprobs": 20, "messages": HELLO}


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def turns(count):
    return [{"role": ("user", "assistant")[n % 2], "content": PROSE} for n in range(count - 1)]


def image(picture):
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def noise(side):
    return Image.frombytes("RGB", (side, side), random.randbytes(side * side * 3))


def file(data):
    return {"type": "file", "file": {"file_data": base64.b64encode(data).decode()}}


def schema(properties):
    return {"properties": {f"f{n}": {"type": "boolean"} for n in range(properties)}}


def calls(count):
    """A tool loop in one turn."""
    function = {"name": "search_0", "arguments": '{"path": "a"}'}
    made = [{"id": f"c{n}", "type": "function", "function": function} for n in range(count)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "b"} for call in made]
    messages = [*HELLO, {"role": "assistant", "tool_calls": made}, *results]
    return chat(tools=1).body | {"messages": messages}


def old_images(count):
    part = image(Image.new("RGB", (1, 1)))
    return {"messages": [*said(*[part] * count)["messages"], *turns(4)[1:]]}


CASES = {
    "32 choices with logprobs, whole": lambda: (CHAT, SCORED),
    "32 choices with logprobs, streamed": lambda: (CHAT, SCORED | {"stream": True}),
    "32 choices with logprobs, with a fallback": lambda: (CHAT, SCORED | {"model": "backed"}),
    "32 choices with logprobs, relayed": lambda: (CHAT, SCORED | {"model": "relayed"}),
    "32 completions with logprobs": lambda: (COMPLETIONS, SCORED | {"prompt": "a", "logprobs": 20}),
    "128 choices": lambda: (CHAT, {"messages": HELLO, "n": 128, "max_tokens": 500}),
    "128 choices with logprobs": lambda: (CHAT, SCORED | {"n": 128, "max_tokens": 50}),
    "a response of 8,000 tokens with logprobs": lambda: (
        RESPONSES,
        {"input": "a", "max_tokens": 8000, "top_logprobs": 20, "stream": True},
    ),
    "2,048 vectors of 4,096 numbers": lambda: ("/v1/embeddings", {"input": ["a"] * 2048}),
    "10,000 messages": lambda: (CHAT, {"messages": turns(10_000)}),
    "10,000 messages, relayed": lambda: (CHAT, {"messages": turns(10_000), "model": "relayed"}),
    "10,000 Messages turns": lambda: (MESSAGES, {"messages": turns(10_000)}),
    "10,000 Responses items": lambda: (RESPONSES, {"input": turns(10_000)}),
    "9,900 calls and their results": lambda: (CHAT, calls(9900)),
    "39,000 parts": lambda: (CHAT, said(*[{"type": "text", "text": "a"}] * 39_000)),
    "39,000 empty parts": lambda: (CHAT, said(*[{}] * 39_000)),
    "190,000 arrays": lambda: (CHAT, {"messages": HELLO, "padding": [[]] * 190_000}),
    "1,024 tools": lambda: (CHAT, chat(tools=1024).body),
    "a schema of 7,000 properties": lambda: (
        CHAT,
        {"messages": HELLO, "guided_json": schema(7000)},
    ),
    "64 stop strings and 1,000 biases": lambda: (
        CHAT,
        {
            "messages": HELLO,
            "stop": [random.randbytes(512).hex() for _ in range(64)],
            "logit_bias": {str(token): 1 for token in range(1000)},
        },
    ),
    "490,000 token ids": lambda: (COMPLETIONS, {"prompt": [1] * 490_000}),
    "1,024 prompts with a large schema": lambda: (
        COMPLETIONS,
        {"prompt": ["a"] * 1024, "guided_json": schema(2000)},
    ),
    "30 MB of text": lambda: (CHAT, chat(size=30_000_000).body),
    "a 20 MB image": lambda: (CHAT, said(image(noise(2580)))),
    "a 7000 x 7000 image": lambda: (CHAT, said(image(Image.new("RGBA", (7000, 7000))))),
    "100 images": lambda: (CHAT, said(*[image(noise(270))] * 100)),
    "19,000 old images": lambda: (CHAT, old_images(19_000)),
    "a 20 MB file, refused": lambda: (CHAT, said(file(b"a" * 20_000_000))),
    "loading an isolated model": lambda: (CHAT, {"messages": HELLO, "model": "isolated"}),
}
