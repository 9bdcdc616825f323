"""A task, as an upstream's request."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from modelyard_adapters.errors import Unsupported
from modelyard_adapters.openai.history import arrange
from modelyard_adapters.openai.vendors import GPU_SERVERS, Vendor
from modelyard_adapters.remote.sampling import llama_seed
from modelyard_adapters.tasks import (
    CONTINUE,
    JSON,
    Chat,
    Completion,
    Image,
    Message,
    Sampling,
    Task,
    Tool,
    ToolCall,
)

# Where an upstream reads past reasoning. vLLM has changed from the one name to the other.
_REASONING_FIELDS: dict[Vendor, tuple[str, ...]] = {
    "openai": (),
    "ollama": ("reasoning",),
    "vllm": ("reasoning", "reasoning_content"),
}

_MIROSTAT = ("mirostat", "mirostat_tau", "mirostat_eta")
_STANDARD = ("max_tokens", "temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
_EXTENSIONS = ("top_k", "min_p", "ignore_eos")
_OPTIONAL_SAMPLING = ("min_tokens", "stop_token_ids", "thinking_token_budget")
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_LACKING = "this upstream doesn't have it"


def write_request(task: Task, vendor: Vendor) -> JSON:
    body = _write_sampling(task.sampling, vendor) | {
        "stream": True,
        "stream_options": {"include_usage": True},
        "stop": task.stop or None,
        "response_format": _write_format(task.input.schema),
    }
    body |= _write_optional_fields(task, vendor)
    logprobs = task.sampling.logprobs
    if vendor == "llama.cpp" and logprobs is not None:
        logprobs = max(logprobs, 1)  # it gives none without an alternative
    if isinstance(task.input, Completion):
        body |= _write_completion(task.input, vendor) | {"logprobs": logprobs}
    else:
        body |= _write_chat(task.input, vendor)
        if logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": logprobs}
        if vendor == "openai":
            body["max_completion_tokens"] = body.pop("max_tokens")
    return _without_none(body)


def add_extra_body(body: JSON, extra: JSON) -> JSON:
    """The body, with those of the config's fields and template variables that it doesn't set."""
    if not extra:
        return body
    if any(name in body for name in _LENGTH_FIELDS):
        extra = {name: value for name, value in extra.items() if name not in _LENGTH_FIELDS}
    merged = extra | body
    if isinstance(variables := extra.get("chat_template_kwargs"), dict):
        merged["chat_template_kwargs"] = variables | body.get("chat_template_kwargs", {})
    return merged


def _write_optional_fields(task: Task, vendor: Vendor) -> JSON:
    """The fields beyond OpenAI's. The gateway has already refused those that the vendor lacks."""
    body = {name: getattr(task.sampling, name) for name in _OPTIONAL_SAMPLING}
    if (pattern := task.input.pattern) is not None:
        regex = {"regex": pattern}
        body |= {"structured_outputs": regex} if vendor == "vllm" else regex
    if isinstance(task.input, Chat) and not task.input.generation_prompt:
        body["add_generation_prompt"] = False
    return body


def _write_sampling(sampling: Sampling, vendor: Vendor) -> JSON:
    body = {name: getattr(sampling, name) for name in _STANDARD}
    if sampling.logit_bias:
        if vendor == "ollama":
            raise Unsupported("logit_bias", _LACKING)
        body["logit_bias"] = {str(id): bias for id, bias in sampling.logit_bias.items()}
    if vendor != "llama.cpp":
        sampling.refuse("mirostat", reason="only llama.cpp has it")
    if vendor in ("openai", "ollama"):  # one refuses these even when off, the other ignores them
        sampling.refuse(*_EXTENSIONS, reason=_LACKING)
        if sampling.repeat_penalty not in (None, 1):
            raise Unsupported("repeat_penalty", _LACKING)
        return body
    body |= {name: getattr(sampling, name) for name in _EXTENSIONS}
    if vendor != "llama.cpp":
        top_k = -1 if sampling.top_k == 0 else sampling.top_k
        return body | {"top_k": top_k, "repetition_penalty": sampling.repeat_penalty}
    if sampling.max_tokens == 0:
        raise Unsupported("max_tokens", "this upstream always makes one token")
    body["seed"] = None if sampling.seed is None else llama_seed(sampling.seed)
    return body | {name: getattr(sampling, name) for name in ("repeat_penalty", *_MIROSTAT)}


def _write_completion(completion: Completion, vendor: Vendor) -> JSON:
    extras = _without_none({"suffix": completion.suffix, "echo": completion.echo or None})
    if extras and vendor == "llama.cpp":
        raise Unsupported(next(iter(extras)), _LACKING)
    if completion.echo and vendor == "ollama":
        raise Unsupported("echo", _LACKING)
    return {"prompt": completion.prompt, **extras}


def _write_chat(chat: Chat, vendor: Vendor) -> JSON:
    messages = arrange(chat.messages, one_system=vendor not in ("openai", "foundry"))
    body: JSON = {
        "messages": [_write_message(message, vendor) for message in messages],
        "reasoning_effort": chat.reasoning_effort,
        **_write_template_options(chat, vendor),
    }
    if not chat.tools:
        return body
    tools, choice = chat.tools, chat.tool_choice
    if not isinstance(choice, Tool):
        body["tool_choice"] = None if choice == "auto" else choice
    elif vendor == "llama.cpp":  # it takes a named choice for `auto`
        tools, body["tool_choice"] = (choice,), "required"
    else:
        body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
    body["parallel_tool_calls"] = None if chat.parallel_calls else False
    if vendor in GPU_SERVERS and choice not in ("auto", "none"):
        # They hold even a forced call to its schema only if the tool is strict.
        tools = tuple(replace(tool, strict=True) for tool in tools)
    return body | {"tools": [_write_tool(tool) for tool in tools]}


def _write_template_options(chat: Chat, vendor: Vendor) -> JSON:
    """The template's variables. The one that asks for a prefill is a request field upstream."""
    variables = dict(chat.template_kwargs)
    continues = variables.pop(CONTINUE, False) and chat.messages[-1].role == "assistant"
    if variables and vendor in ("openai", "ollama"):
        raise Unsupported("chat_template_kwargs", _LACKING)
    if continues and vendor == "openai":
        raise Unsupported("messages", "this upstream can't go on with a final assistant message")
    prefill = {CONTINUE: True, "add_generation_prompt": False} if continues else {}
    return {"chat_template_kwargs": variables or None, **prefill}


def _write_message(message: Message, vendor: Vendor) -> JSON:
    content = message.content
    fields = {
        "role": "system" if message.role == "developer" else message.role,
        "content": content if isinstance(content, str) else [_write_part(p) for p in content],
        "name": message.name,
        "tool_calls": [_write_call(call, vendor) for call in message.calls] or None,
        "tool_call_id": message.call_id,
    }
    for name in _REASONING_FIELDS.get(vendor, ("reasoning_content",)):
        fields[name] = message.reasoning or None
    return _without_none(fields)


def _write_call(call: ToolCall, vendor: Vendor) -> JSON:
    arguments = call.arguments if vendor == "openai" else _as_object(call.arguments)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _as_object(arguments: str) -> str:
    """A past call's arguments, wrapped in a JSON object if they are not one.

    Upstreams parse them, and would refuse every chat after one badly written call.
    """
    with suppress(orjson.JSONDecodeError):
        if isinstance(orjson.loads(arguments), dict):
            return arguments
    return json.dumps({"arguments": arguments} if arguments.strip() else {}, ensure_ascii=False)


def _write_part(part: str | Image) -> JSON:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    detail = {"detail": "low"} if part.low_detail else {}
    return {"type": "image_url", "image_url": {"url": part.url, **detail}}


def _write_tool(tool: Tool) -> JSON:
    function = {
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters or {"type": "object", "properties": {}},
        "strict": tool.strict or None,
    }
    return {"type": "function", "function": _without_none(function)}


def _write_format(schema: JSON | None) -> JSON | None:
    if schema is None:
        return None
    if schema == {"type": "object"}:
        return {"type": "json_object"}
    strict = schema.get("additionalProperties") is False and _may_be_strict(schema)
    described = {"name": "response", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": described}


def _may_be_strict(schema: Any) -> bool:
    """Whether every object is closed and requires all its keys. OpenAI enforces only those."""
    if isinstance(schema, list):
        return all(map(_may_be_strict, schema))
    if not isinstance(schema, dict):
        return True
    properties = schema.get("properties") or {}
    if properties or schema.get("type") == "object":
        required = schema.get("required") or ()
        if schema.get("additionalProperties") is not False or {*properties} != {*required}:
            return False
    named = filter(None, (properties, schema.get("$defs"), schema.get("definitions")))
    members = [member for group in named for member in group.values()]
    return _may_be_strict([*members, schema.get("items"), schema.get("anyOf")])


def _without_none(fields: JSON) -> JSON:
    return {name: value for name, value in fields.items() if value is not None}
