"""What the playground's tests send, and how they read what it sent."""

import asyncio
import io
import json
import os

from PIL import Image

GREETING = ["Hello", ",", " world", "!"]
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}
WEATHER = {"name": "weather", "parameters": OBJECT}
TOOL = {"type": "function", "function": WEATHER}


def call(value):
    written = json.dumps({"name": "weather", "arguments": {"a": value}})
    return f"<tool_call>\n{written}\n</tool_call>"


def file(name, data, kind="image/png"):
    return {"name": name, "mimeType": kind, "buffer": data}


def picture(name="dot.png", kind="PNG", size=(8, 8), mode="RGB"):
    Image.new(mode, size, "teal").save(data := io.BytesIO(), kind)
    return file(name, data.getvalue(), f"image/{kind.lower()}")


def turns_of(chat):
    return [(message["role"], message["content"]) for message in chat["messages"]]


async def drop(target, name, data):
    """Whether the page took the file, so that the browser would not open it."""
    script = """(target, [name, bytes]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
        const options = { dataTransfer, bubbles: true, cancelable: true };
        return ["dragover", "drop"].every((n) => !target.dispatchEvent(new DragEvent(n, options)));
    }"""
    return await target.evaluate(script, [name, list(data)])


async def run_in_shell(command, folder=None):
    environment = {"PATH": os.environ["PATH"], "MODELYARD_API_KEY": "user-secret"}
    shell = await asyncio.create_subprocess_shell(command, env=environment, cwd=folder, stdout=-1)
    return (await shell.communicate())[0]
