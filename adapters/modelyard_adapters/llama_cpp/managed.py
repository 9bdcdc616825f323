"""A llama-server that the gateway runs itself."""

import asyncio
import logging
import os
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from modelyard_adapters.calls import Call, Kind, R
from modelyard_adapters.contract import Job, ModelCard, ModelInfo, Output, Prompt
from modelyard_adapters.errors import EngineDown, EngineLost
from modelyard_adapters.host import free_memory
from modelyard_adapters.llama_cpp import files
from modelyard_adapters.llama_cpp.adapter import START_SECONDS, LlamaCpp
from modelyard_adapters.llama_cpp.arguments import ContextOptions
from modelyard_adapters.llama_cpp.card import read_card
from modelyard_adapters.llama_cpp.context_size import context_bytes, context_tokens
from modelyard_adapters.llama_cpp.footprint import Footprint
from modelyard_adapters.llama_cpp.metadata import Metadata, read_metadata
from modelyard_adapters.llama_cpp.pooling import batch_variables, pooling_flags
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.process import Process
from modelyard_adapters.remote.client import Remote

_POLL_SECONDS = 0.05
_EXIT_SECONDS = 0.5


class ManagedLlamaCpp(LlamaCpp):
    """The adapter for a GGUF. Each `load` starts a llama-server, and `close` kills it."""

    def __init__(
        self,
        model: str,
        mmproj: str | None,
        args: Sequence[str],
        slots: int | None,
        kind: Kind | None,
    ) -> None:
        super().__init__(Remote("", None))
        self._model = model
        self._mmproj = mmproj
        self._kind = kind
        self._args = [*(["--parallel", str(slots)] if slots else []), *args]
        self._options = ContextOptions.read(self._args, os.environ)
        self._budget: int | None = None
        self._process: Process | None = None

    async def load(self) -> ModelInfo:
        await self.close()
        try:
            command, defaults = await asyncio.to_thread(self._build_command)
            port, key = _free_port(), secrets.token_urlsafe()
            self._remote = Remote(f"http://127.0.0.1:{port}", key)
            self._process = Process(
                [*command, "--host", "127.0.0.1", "--port", str(port)],
                {**defaults, **os.environ, "LLAMA_API_KEY": key},  # others can read a command line
            )
        except OSError as error:
            raise unloadable(str(error)) from error
        try:
            info = await self._wait_until_ready(self._process)
        except BaseException:
            await self.close()
            raise
        if self._options.is_shared:
            self._sharing.assume_shared(self._options.tokens or 0)
        return info

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.stop()
        await super().close()

    async def weigh(self) -> int:
        """This downloads what is missing, so that no other model is evicted until it is here."""
        _, footprint = await asyncio.to_thread(self._inspect)
        return footprint.share_of(self._budget)

    async def read_card(self) -> ModelCard:
        sees = self._mmproj is not None
        return await asyncio.to_thread(read_card, self._model, self._options, sees=sees)

    def limit_memory(self, size: int | None) -> None:
        self._budget = size

    async def probe(self) -> Mapping[str, float]:
        async with self._detecting_a_crash():
            return await super().probe()

    async def perform(self, call: Call[R]) -> R:
        async with self._detecting_a_crash():
            return await super().perform(call)

    async def tokenize(self, prompt: Prompt) -> list[int]:
        async with self._detecting_a_crash():
            return await super().tokenize(prompt)

    async def detokenize(self, ids: Sequence[int]) -> str:
        async with self._detecting_a_crash():
            return await super().detokenize(ids)

    @asynccontextmanager
    async def generate(self, job: Job) -> AsyncIterator[AsyncIterator[Output]]:
        async with self._detecting_a_crash(), super().generate(job) as outputs:
            yield outputs

    def _build_command(self) -> tuple[list[str], dict[str, str]]:
        """The command, and variables for its defaults: an old build would refuse a new flag."""
        if not (program := shutil.which("llama-server")):
            raise unloadable("llama-server is not on PATH; install llama.cpp")
        command = [program, "--model", str(files.fetch(self._model)[0]), "--metrics"]
        if self._mmproj:
            command += ["--mmproj", str(files.fetch(self._mmproj)[0])]
        metadata, footprint = self._inspect()
        command += pooling_flags(metadata, self._kind)
        free = free_memory()
        if shortage := footprint.shortage(self._budget, free):
            logging.getLogger(__name__).warning("%s %s", self._model, shortage)
        cache_ram = footprint.cache_ram(self._budget, free) >> 20
        defaults = batch_variables(metadata, self._options)
        return command + self._args, defaults | {"LLAMA_ARG_CACHE_RAM": str(cache_ram)}

    def _inspect(self) -> tuple[Metadata, Footprint]:
        paths = files.fetch(self._model) + (files.fetch(self._mmproj) if self._mmproj else [])
        metadata = read_metadata(paths[0])
        return metadata, Footprint(
            files=sum(path.stat().st_size for path in paths),
            context=context_bytes(metadata, self._options),
            context_tokens=context_tokens(metadata, self._options),
        )

    async def _wait_until_ready(self, process: Process) -> ModelInfo:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while not await process.exits_within(_POLL_SECONDS):
                    with suppress(EngineDown):
                        return await super().load()
        raise unloadable(f"llama-server did not get ready; it {process.report()}")

    @asynccontextmanager
    async def _detecting_a_crash(self) -> AsyncIterator[None]:
        """Turns a failure into `EngineLost`, with the server's log, if the server has exited."""
        process = self._process
        try:
            yield
        except EngineLost:
            raise
        except EngineDown as error:
            # A server that `close` has stopped did not crash, and may have a successor by now.
            if process and await process.exits_within(_EXIT_SECONDS) and process is self._process:
                detail = f"llama-server {process.report()}"
                raise EngineLost("The engine stopped.", detail=detail) from error
            raise


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
