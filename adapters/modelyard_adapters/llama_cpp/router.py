"""One model of a llama-server in router mode, where one URL serves several.

The router runs a server for each model, starts it on demand, and stops it to make room.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from modelyard_adapters.contract import Job, ModelInfo
from modelyard_adapters.errors import EngineDown, InvalidRequest, ModelyardError
from modelyard_adapters.llama_cpp.adapter import START_SECONDS, LlamaCpp
from modelyard_adapters.llama_cpp.vocabulary import Mixed
from modelyard_adapters.remote.client import CALL_SECONDS, PROBE_SECONDS, Events, Remote
from modelyard_adapters.remote.failures import probing
from modelyard_adapters.remote.proxy import Proxy
from modelyard_adapters.tasks import JSON

_NOT_RUNNING = ("model is not loaded", "is not running", "' not found")


class RouterClient(Remote):
    """A router's client. It names one model in every request, as if that model had its own URL."""

    def __init__(
        self, url: str, key: str | None, proxy: Proxy | None, model: str, host: str | None = None
    ) -> None:
        super().__init__(url, key, proxy=proxy, host=host)
        self._model = model

    async def find_listing(self) -> JSON:
        """The model's entry in the router's list. Reading that starts no model."""
        with probing():
            models = (await self.call("/models", wait=PROBE_SECONDS))["data"]
            for model in models:
                if self._model in (model["id"], *model.get("aliases", ())):
                    return dict(model)
            names = ", ".join(model["id"] for model in models) or "none"
        detail = f"the server has no model named {self._model!r}; it has {names}"
        raise EngineDown("The engine does not have this model.", detail=detail)

    async def call(self, path: str, body: JSON | None = None, *, wait: float = CALL_SECONDS) -> Any:
        if path == "/v1/models":
            return {"data": [await self.find_listing()]}
        return await super().call(path, body, wait=wait)

    async def read(self, path: str, body: JSON | None = None, *, wait: float) -> bytearray:
        with _absence_as_outage():
            if body is None:
                return await super().read(f"{path}?{urlencode({'model': self._model})}", wait=wait)
            # The router may have to start the model before it can answer.
            named = body | {"model": self._model}
            return await super().read(path, named, wait=max(wait, START_SECONDS))

    async def stream(self, path: str, body: JSON, *, pings: bool = False) -> Events:
        with _absence_as_outage():
            return await super().stream(path, body | {"model": self._model}, pings=pings)


class RoutedLlamaCpp(LlamaCpp):
    """The adapter for one of a router's models."""

    _remote: RouterClient

    async def load(self) -> ModelInfo:
        await self._remote.find_listing()
        await self._start_model()
        return await super().load()

    async def probe(self) -> Mapping[str, float]:
        """Probe the model if it is running. One that the router has stopped counts as well."""
        if not await self._is_running():
            return {}
        try:
            return await super().probe()
        except EngineDown:
            if await self._is_running():
                raise
            return {}

    async def _encode(self, job: Job) -> str | Mixed | JSON:
        if job.prompt.images:  # Their marker is read from `/props`, which is given little time.
            await self._start_model()
        return await super()._encode(job)

    async def _start_model(self) -> None:
        try:
            await self._remote.call("/props", wait=START_SECONDS)
        except EngineDown:
            raise
        except ModelyardError as error:
            raise EngineDown("The engine could not load the model.", detail=error.reason) from error

    async def _is_running(self) -> bool:
        """A server that is no router lists its one model without a status."""
        listing = await self._remote.find_listing()
        return listing.get("status", {}).get("value") in ("loaded", None)


@contextmanager
def _absence_as_outage() -> Iterator[None]:
    """Reports the router's 400 for a model that it won't start as an outage, not a bad request."""
    try:
        yield
    except InvalidRequest as error:
        if not error.message.rstrip(".").endswith(_NOT_RUNNING):
            raise
        raise EngineDown("The engine has not loaded this model.", detail=error.message) from error
