"""Tools, past calls and their results, in the forms that a prompt writes them."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import orjson

from modelyard_adapters.messages import Content, join
from modelyard_adapters.tasks import JSON, Message, Tool

RESULT_OPEN, RESULT_CLOSE = "<tool_response>", "</tool_response>"


def write_tool(tool: Tool) -> JSON:
    function: JSON = {"name": tool.name}
    if tool.description is not None:
        function["description"] = tool.description
    if tool.parameters is not None:
        function["parameters"] = tool.parameters
    return {"type": "function", "function": function}


def read_arguments(text: str) -> JSON:
    """A past call's arguments as an object. What is not one is kept, under a key."""
    value: Any = text.strip() or {}
    try:
        while isinstance(value, str):  # some clients encode twice
            value = orjson.loads(value)
    except orjson.JSONDecodeError:
        pass
    if value is None:
        return {}
    return value if isinstance(value, dict) else {"arguments": value}


def in_tags(result: Content) -> Content:
    """A tool's result in Hermes' tags."""
    return join((RESULT_OPEN, result, RESULT_CLOSE), "\n")


def results_as_user(
    messages: Sequence[Message], label: Callable[[Content], Content] = in_tags
) -> list[Message]:
    """Each run of tool results as one user message."""
    turns: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        if role == "tool":
            turns.append(Message("user", join([label(result.content) for result in run], "\n")))
        else:
            turns += run
    return turns
