"""What spans say, under OpenTelemetry's conventions for GenAI and HTTP.

The only text of a client's in them is two names: the model's and the conversation's. So there is
no stop string, and an error has only its code.
"""

from typing import Any

from modelyard.request import Request, RequestContext
from modelyard.request.timeline import Attempt

MAX_NAME = 256
_SAMPLING = (
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)

Attributes = dict[str, Any]


def span_name(context: RequestContext) -> str:
    """The span's name. It has the config's name for the model, so clients can't make new ones."""
    if context.operation:
        return f"{context.operation} {context.model}".rstrip()
    return f"{context.method or 'modelyard'} {context.route or ''}".rstrip()


def request_attributes(context: RequestContext) -> Attributes:
    attributes: Attributes = {
        "http.request.method": context.method,
        "http.route": context.route,
        "http.response.status_code": context.status,
        "error.type": context.error and context.error.code,
        "modelyard.request_id": context.id,
        "modelyard.key": context.key or None,
        "modelyard.outcome": context.outcome,
        "modelyard.replica": context.replica,
    }
    if context.operation:
        attributes |= _operation(context)
    if context.request:
        attributes |= _parameters(context.request)
    return _present(attributes)


def attempt_attributes(attempt: Attempt) -> Attributes:
    return _present(
        {
            "error.type": attempt.outcome if attempt.failed else None,
            "modelyard.model": attempt.model,
            "modelyard.replica": attempt.replica,
            "modelyard.outcome": attempt.outcome,
        }
    )


def _operation(context: RequestContext) -> Attributes:
    usage, model, streamed = context.usage, context.model or None, context.streamed
    asked = (context.request and context.request.model) or model
    return {
        "gen_ai.operation.name": context.operation,
        "gen_ai.provider.name": "modelyard",
        "gen_ai.request.model": _name(asked) if model else None,  # else it is no model's name
        "gen_ai.request.stream": streamed or None,
        "gen_ai.conversation.id": _name(context.conversation),
        "gen_ai.response.model": model if context.replica is not None else None,
        "gen_ai.response.finish_reasons": context.finish_reasons or None,
        "gen_ai.response.time_to_first_chunk": context.first_token if streamed else None,
        "gen_ai.usage.input_tokens": usage.prompt_tokens or None,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.output_tokens": usage.completion_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
    }


def _parameters(request: Request) -> Attributes:
    attributes = {f"gen_ai.request.{name}": request.sampling.get(name) for name in _SAMPLING}
    return attributes | {
        "gen_ai.request.choice.count": request.n if request.n != 1 else None,
        "gen_ai.output.type": "json" if request.inputs[0].schema is not None else None,
    }


def _name(text: str | None) -> str | None:
    """A name, cut short. It may be from a header, whose bytes need not be UTF-8."""
    return text[:MAX_NAME].encode(errors="replace").decode() if text else None


def _present(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}
