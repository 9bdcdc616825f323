"""The gateway's own refusals. They extend the adapters' tree, so that all errors look alike."""

import math
from datetime import UTC, datetime

from modelyard_adapters.errors import InvalidRequest, ModelyardError


class Unauthorized(ModelyardError):
    status = 401
    code = "invalid_api_key"


class Forbidden(ModelyardError):
    status = 403
    code = "permission_denied"


class NotFound(ModelyardError):
    status = 404
    code = "not_found"


class ModelNotFound(NotFound):
    code = "model_not_found"


class MethodNotAllowed(ModelyardError):
    status = 405
    code = "method_not_allowed"


class ClientTooSlow(ModelyardError):
    status = 408
    code = "request_timeout"


class Conflict(ModelyardError):
    status = 409
    code = "conflict"


class Aborted(ModelyardError):
    status = 410  # not 409 or 5xx, which the SDKs would send again
    code = "request_aborted"


class BodyTooLarge(ModelyardError):
    status = 413
    code = "request_too_large"


class RateLimited(ModelyardError):
    status = 429
    code = "rate_limit_exceeded"

    def __init__(self, name: str, limit: int, reset: float) -> None:
        advice = _try_again(reset)
        if name == "concurrent":
            advice = "Try again when one of its requests has ended."
        message = f"This key has reached its limit, {name}: {limit}. {advice}"
        super().__init__(message, retry_after=reset)


class QuotaSpent(ModelyardError):
    status = 429
    code = "insufficient_quota"

    def __init__(self, name: str, limit: int | None, resets: datetime) -> None:
        super().__init__(
            f"This key has spent its budget, {name}: {limit}. "
            f"It resets at {resets:%Y-%m-%dT%H:%M:%SZ}.",
            retry_after=(resets - datetime.now(UTC)).total_seconds(),
        )


class QueueFull(ModelyardError):
    status = 429
    code = "queue_full"
    retryable = True

    def __init__(self, size: int) -> None:
        message = f"The model is busy, and its queue is full (queue_size: {size})."
        super().__init__(f"{message} {_try_again(1)}", retry_after=1)


class QueueTimeout(ModelyardError):
    status = 503
    code = "queue_timeout"
    retryable = True

    def __init__(self, seconds: float, detail: str | None = None) -> None:
        message = f"The model had no room for {seconds:g} seconds (queue_timeout)."
        super().__init__(f"{message} {_try_again(5)}", detail=detail, retry_after=5)


class ShuttingDown(ModelyardError):
    status = 503
    code = "shutting_down"

    def __init__(self) -> None:
        super().__init__("The gateway is shutting down.", retry_after=1)


class ConfigError(InvalidRequest):
    """An invalid config. The message has a line for each error, with its place and a fix."""

    code = "invalid_config"


def _try_again(seconds: float) -> str:
    """`Retry-After` in words, since most clients show their user only the message."""
    whole = max(math.ceil(seconds), 1)
    return "Try again in 1 second." if whole == 1 else f"Try again in {whole} seconds."
