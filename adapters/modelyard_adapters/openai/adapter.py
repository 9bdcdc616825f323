"""The adapter for one OpenAI-compatible upstream, and its config keys."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any, Self, cast
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from modelyard_adapters.calls import Call, Embed, Embeddings, R, Rerank
from modelyard_adapters.contract import Adapter, ChatAdapter, ModelInfo
from modelyard_adapters.errors import EngineDown, ModelyardError
from modelyard_adapters.events import Event, Text
from modelyard_adapters.openai.refusals import Attempt, Refused
from modelyard_adapters.openai.reply import read_reply
from modelyard_adapters.openai.request import add_extra_body, write_request
from modelyard_adapters.openai.retrieval import Retrieval
from modelyard_adapters.openai.transcription import transcribe
from modelyard_adapters.openai.values import ExtraBody, UpstreamURLs
from modelyard_adapters.openai.vendors import (
    GPU_SERVERS,
    NATIVE_ADAPTERS,
    OPTIONAL_FIELDS,
    Vendor,
    vendor_of_models,
    vendor_of_url,
)
from modelyard_adapters.remote.client import PROBE_SECONDS, Events, Remote
from modelyard_adapters.remote.headers import Headers
from modelyard_adapters.remote.settings import DEFAULT_SLOTS, RemoteSettings
from modelyard_adapters.speech import Transcribe
from modelyard_adapters.tasks import JSON, Chat, Task

_CONTEXT_KEYS = ("max_model_len", "context_length", "context_window", "n_ctx")


class OpenAISettings(RemoteSettings):
    url: UpstreamURLs
    model: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    headers: Headers = Field(default_factory=dict, repr=False)
    extra_body: ExtraBody = Field(default_factory=dict, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key and "authorization" in map(str.lower, self.headers):
            raise ValueError("give api_key or an Authorization header, not both")
        return self

    def replicas(self) -> Mapping[str, Adapter]:
        return {url: OpenAI(url, self) for url in self.url}


class OpenAI(ChatAdapter):
    """The adapter for one upstream. It learns the vendor at load, and writes requests to suit."""

    _retrieval: Retrieval

    def __init__(self, url: str, settings: OpenAISettings) -> None:
        parts = urlsplit(url)
        on_azure = (parts.hostname or "").endswith(".openai.azure.com")
        path = parts.path or ("/openai/v1" if on_azure else "/v1")
        self._url = parts._replace(path=path, query="").geturl()
        self._settings = settings
        self._model = settings.model or ""
        self._vendor = vendor_of_url(url)
        self._refused = Refused()
        self._longest_completion: int | None = None
        self._remote = settings.remote(
            parts._replace(path=path).geturl(),
            headers=settings.headers,
            # Only a TLS handshake costs enough to be worth a pool of connections.
            keep_alive=parts.scheme == "https",
        )

    async def load(self) -> ModelInfo:
        listed = await self._list_models()
        if not self._settings.model:
            if len(listed) != 1:
                detail = f"set model: {self._url}/models lists {list(listed)[:20] or 'none'}"
                raise EngineDown("The upstream's model is not known.", detail=detail)
            (self._model,) = listed
        entry = listed.get(self._model, {})
        if len(listed) == 1:  # A server of one model may answer to any name.
            (entry,) = listed.values()
        self._vendor = vendor_of_models([entry] if entry else listed.values()) or self._vendor
        self._refused = Refused()  # An upstream that has restarted may serve another model.
        fields = self._settings.extra_body | {"model": self._model}
        context = _find_context_length(entry)
        self._retrieval = Retrieval(self._remote, self._open_root, self._vendor, fields, context)
        slots = self._settings.slots
        if not slots and self._vendor == "llama.cpp":
            slots = await self._count_llama_slots()
        self._longest_completion = context if self._vendor in GPU_SERVERS else None
        return ModelInfo(
            slots=slots or DEFAULT_SLOTS,
            context_length=context,
            optional_fields=OPTIONAL_FIELDS.get(self._vendor, frozenset()),
            advice=_advise(self._vendor),
            context_is_estimate=self._vendor not in NATIVE_ADAPTERS,
        )

    async def close(self) -> None:
        await self._remote.close()

    async def probe(self) -> Mapping[str, float]:
        await self._list_models()
        return {}

    def answer(self, task: Task) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        return aclosing(self._reply(task))

    async def perform(self, call: Call[R]) -> R:
        match call:
            case Embed():
                return cast(R, await self._retrieval.embed(call))
            case Rerank():
                return cast(R, await self._retrieval.rerank(call))
            case Transcribe():
                fields = self._settings.extra_body | {"model": self._model}
                return cast(R, await transcribe(self._remote, call, fields))
        return await super().perform(call)

    async def embed(self, inputs: Sequence[str | tuple[int, ...]]) -> Embeddings:
        return await self.perform(Embed(inputs))

    async def _reply(self, task: Task) -> AsyncGenerator[Event]:
        """Stream the reply, and ask again for less after a refusal that comes before any of it."""
        attempt = Attempt(task, self._refused, self._longest_completion)
        has_begun = False
        while True:
            try:
                chunks = await self._send(attempt.task)
                events = read_reply(chunks, task.sampling.logprobs, attempt.uncapped)
                async with chunks, aclosing(events):
                    async for event in events:
                        if not has_begun and event != Text(""):
                            has_begun = True
                            attempt.note_success()
                        yield event
                return
            except ModelyardError as error:
                if has_begun or not attempt.concede(error):
                    raise

    async def _send(self, task: Task) -> Events:
        path = "/chat/completions" if isinstance(task.input, Chat) else "/completions"
        body = write_request(task, self._vendor) | {"model": self._model}
        body = add_extra_body(body, self._settings.extra_body)
        return await self._remote.stream(path, body, pings=True)

    async def _list_models(self) -> dict[str, JSON]:
        listing = await _get_optional(self._remote, "/models")
        entries = listing.get("data") if isinstance(listing, dict) else listing
        if not isinstance(entries, list):
            return {}
        return {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}

    def _open_root(self) -> Remote:
        return self._settings.remote(self._url.removesuffix("/v1"), headers=self._settings.headers)

    async def _count_llama_slots(self) -> int | None:
        root = self._open_root()
        try:
            props = await _get_optional(root, "/props")
        finally:
            await root.close()
        return props.get("total_slots") if isinstance(props, dict) else None


def _advise(vendor: Vendor) -> str:
    if vendor not in NATIVE_ADAPTERS:
        return ""
    return (
        f"use `adapter: {vendor}` with this server's root as url, and the gateway renders its "
        "prompts, enforces tool calls, counts tokens and keeps streams alive through a failure"
    )


def _find_context_length(entry: JSON) -> int | None:
    meta = entry.get("meta")
    fields = entry | meta if isinstance(meta, dict) else entry
    for key in _CONTEXT_KEYS:
        if type(length := fields.get(key)) is int:
            return length or None
    return None


async def _get_optional(remote: Remote, path: str) -> Any:
    """A route's JSON, or None if the upstream is up but lacks the route or denies it this key."""
    try:
        return await remote.call(path, wait=PROBE_SECONDS)
    except EngineDown:
        raise
    except ModelyardError:
        return None
