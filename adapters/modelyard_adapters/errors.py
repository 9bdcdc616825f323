"""Every failure that a client can be told of. Adapters translate their engine's errors to these."""


class ModelyardError(Exception):
    """`message` is for the client, so it holds no address, path or key. `detail` is for the log."""

    status = 500
    code = "internal_error"
    retryable = False
    """Whether another replica or a fallback model might succeed."""

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        detail: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.detail = detail
        self.retry_after = retry_after

    @property
    def reason(self) -> str:
        """The most that can be told to an operator."""
        return self.detail or self.message

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle or a copy skips the constructor, whose arguments vary from class to class."""
        return _new_error, (type(self), self.message), vars(self)


def _new_error(kind: type[ModelyardError], message: str) -> ModelyardError:
    return kind.__new__(kind, message)


class InvalidRequest(ModelyardError):
    status = 400
    code = "invalid_request"


class Unsupported(InvalidRequest):
    """A known field that this engine or model can't honour."""

    code = "unsupported_parameter"

    def __init__(self, param: str, reason: str) -> None:
        subject = "This request" if param == "model" else param
        super().__init__(f"{subject} is not supported here: {reason}.", param=param)


class ContextExceeded(InvalidRequest):
    code = "context_length_exceeded"

    def __init__(self, tokens: int, limit: int) -> None:
        # Anthropic's clients look for these words, and then compact their history.
        super().__init__(f"prompt is too long: {tokens} tokens > {limit} maximum")
        self.tokens = tokens
        self.limit = limit


class EngineError(ModelyardError):
    """The engine is alive, but failed this request."""

    status = 502
    code = "engine_error"


class OutOfMemory(EngineError):
    status = 503
    code = "out_of_memory"


class EngineBusy(EngineError):
    """The engine is alive, but has no room now."""

    status = 503
    code = "engine_busy"
    retryable = True


class EngineDown(EngineError):
    """The engine can't be reached or loaded, or its reply is cut or malformed. It is ejected."""

    status = 503
    code = "engine_unavailable"
    retryable = True


class Unreachable(EngineDown):
    """No connection was made, so the request itself can't be what brought the engine down."""


class NoAnswer(EngineDown):
    """A call ran out of time. The engine may be frozen, or only too busy to answer."""


class EngineLost(EngineDown):
    """The engine has died or hung, with all its requests. Only a new load can bring it back."""
