"""The life of a request, over HTTP or from Python: open, run, perhaps abort, and finish."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol

from structlog.typing import FilteringBoundLogger

from modelyard.request.context import RequestContext
from modelyard.request.errors import Aborted, ShuttingDown
from modelyard.request.interruption import Interruption
from modelyard.request.shortage import Overloaded, is_shortage
from modelyard_adapters.errors import InvalidRequest, ModelyardError

Observer = Callable[[RequestContext], Awaitable[None] | None]
"""Is told once of each finished request. What it returns is awaited before the response ends."""


class Follower(Protocol):
    """An observer that must also see each request open, to ask for facts that are not free."""

    def open(self, context: RequestContext, headers: Mapping[str, str]) -> None: ...

    def observe(self, context: RequestContext) -> Awaitable[None] | None: ...


class Lifecycle:
    """Lists the running requests, aborts them, and tells the observers when each has ended."""

    def __init__(self, observers: Sequence[Observer], log: FilteringBoundLogger) -> None:
        self.running: dict[str, RequestContext] = {}
        self.draining = False
        """Whether clients should go elsewhere."""
        self.refusing = False
        """While this is set, no request may begin to run."""
        self.followers: Sequence[Follower] = ()
        self._interruptions: dict[str, Interruption] = {}
        self._observers = observers
        self._log = log

    @asynccontextmanager
    async def open(
        self, context: RequestContext, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[None]:
        """The block is the request's whole life. However it ends, the observers are told."""
        observers = self._observers
        try:
            for follower in self.followers:
                follower.open(context, headers or {})
                observers = [*observers, follower.observe]
            yield
        except Exception as error:
            # A bug's own traceback is in the log, and is not chained to what the client gets.
            raise self.record_failure(context, error) from error.__cause__
        except asyncio.CancelledError:
            context.cancelled = True
            raise
        finally:
            await self._finish(context, observers)

    @contextmanager
    def run(self, context: RequestContext) -> Iterator[None]:
        """The block is an open request's work on a model, which is listed and can be aborted."""
        if self.refusing:
            raise ShuttingDown
        if context.id in self.running:
            raise InvalidRequest("A request with this id is running.", param="request_id")
        with Interruption() as interruption:
            self.running[context.id] = context
            self._interruptions[context.id] = interruption
            try:
                yield
            finally:
                del self.running[context.id], self._interruptions[context.id]

    def abort(self, request_id: str) -> bool:
        """End a running request with an error. False if there is none with this id."""
        if request_id not in self.running:
            return False
        self._interruptions[request_id].throw(Aborted("The request was aborted."))
        return True

    def shut_down(self) -> None:
        """End every running request with an error, and refuse new ones."""
        self.draining = self.refusing = True
        for interruption in self._interruptions.values():
            interruption.throw(ShuttingDown())

    def record_failure(self, context: RequestContext, error: Exception) -> ModelyardError:
        """Record a request's failure, and return it as an error that the client may see."""
        if is_shortage(error):
            error = Overloaded()
        if not isinstance(error, ModelyardError):
            self._log_bug(context, error)
            error = ModelyardError(f"The gateway failed; its log has more under {context.id}.")
        context.error = error
        return error

    async def _finish(self, context: RequestContext, observers: Sequence[Observer]) -> None:
        """Tell each observer. A bug in one is logged, and harms neither the reply nor the rest."""
        context.ended = time.monotonic()
        pending = []
        for observer in observers:
            try:
                if work := observer(context):
                    pending.append(work)
            except Exception as error:
                self._log_bug(context, error)
        if pending:
            # A client that leaves now must not keep its usage from being counted.
            results = await asyncio.shield(asyncio.gather(*pending, return_exceptions=True))
            for failure in filter(None, results):
                self._log_bug(context, failure)

    def _log_bug(self, context: RequestContext, error: BaseException) -> None:
        self._log.error("unexpected error", request_id=context.id, exc_info=error)
