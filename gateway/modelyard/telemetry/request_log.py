"""The observer that writes one log line for each request."""

from structlog.typing import FilteringBoundLogger

from modelyard.request import RequestContext


def log_request(log: FilteringBoundLogger, context: RequestContext) -> None:
    """Log a finished request. Only an error's code is shown: its message may quote the client."""
    usage = context.usage
    line = {
        "request_id": context.id,
        "trace_id": context.trace and context.trace.id,
        "method": context.method,
        "route": context.route,
        "status": context.status,
        "outcome": context.outcome,
        "key": context.key or None,
        "model": context.model or None,
        "replica": context.replica,
        "tokens_in": usage.prompt_tokens or None,
        "tokens_cached": usage.cached_tokens or None,
        "tokens_out": usage.completion_tokens or None,
        "first_token": context.first_token and round(context.first_token, 4),
        "duration": round(context.elapsed, 4),
    }
    write = log.debug if context.routine else log.info
    if context.error and context.error.status >= 500:
        write, line["reason"] = log.warning, context.error.detail
    write("request", **{name: value for name, value in line.items() if value is not None})
