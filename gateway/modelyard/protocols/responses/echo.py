"""The settings that a response repeats. Strict clients want each one, with all of its fields."""

from typing import Any

from modelyard_adapters.tasks import JSON

# What is said of those that the request left out. The sampling values are the API's nominal ones,
# since the format has no way to say that the engine chose.
_DEFAULTS: JSON = {
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "reasoning": None,
    "safety_identifier": None,
    "temperature": 1.0,
    "text": {},
    "tool_choice": "auto",
    "tools": (),
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
}
_FIXED: JSON = {
    "background": False,
    "max_tool_calls": None,
    "service_tier": "default",
}
_FUNCTION: JSON = {"type": "function", "description": None, "parameters": None, "strict": False}


def echo(body: JSON) -> JSON:
    """The settings of a body that has been decoded without an error."""
    settings = _DEFAULTS | {name: body[name] for name in _DEFAULTS if body.get(name) is not None}
    text = settings["text"]
    settings["text"] = text | {"format": text.get("format") or {"type": "text"}}
    settings["tools"] = [_tool(tool) for tool in settings["tools"]]
    if settings["reasoning"] is not None:
        settings["reasoning"] = {"effort": None, "summary": None} | settings["reasoning"]
    return settings | _FIXED


def _tool(tool: Any) -> Any:
    return _FUNCTION | tool if tool.get("type", "function") == "function" else tool
