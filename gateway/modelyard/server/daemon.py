"""The app on a socket: from the first connection to the last stream drained."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from aiohttp import web

from modelyard.config import Config
from modelyard.request.errors import ConfigError
from modelyard.server.app import App, Loop
from modelyard.server.streaming.readers import Readers
from modelyard.telemetry import Telemetry

BACKLOG = 4096
RESTART_SECONDS = 1.0
ABORT_SECONDS = 1.0
"""Seconds in which aborted requests may still send their errors."""


class Daemon:
    """Serves the app during its `async with` block.

    Leaving the block cuts the requests that `drain` has not waited for.
    """

    def __init__(self, read_config: Callable[[], Config], telemetry: Telemetry) -> None:
        config = read_config()
        self._server = config.server
        self.app = App(read_config, config, telemetry)
        # aiohttp reports a malformed request with a traceback that quotes it, key and all.
        silent = logging.Logger("aiohttp", logging.CRITICAL)
        self._runner = web.AppRunner(
            self.app.web,
            access_log=None,
            logger=silent,
            handler_cancellation=True,
            shutdown_timeout=ABORT_SECONDS,
            # It also bounds the wait for headers. A proxy should be the one to close an idle link.
            keepalive_timeout=2 * config.server.client_timeout,
        )
        self._background: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        try:
            await self.app.start()
            await self._listen()
        except ConfigError:
            await self.__aexit__()
            raise
        assert self._runner.server is not None
        self._readers = Readers(self._runner.server)
        for loop in self.app.background():
            self.run_in_background(loop)
        self.run_in_background(partial(self._readers.drop_stalled, self._client_timeout))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.app.gateway.close()
        await self._runner.cleanup()
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self.app.close()

    @property
    def url(self) -> str:
        """Where a client on this machine finds it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._server.host, self._server.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self._runner.addresses[0][1]}"

    def run_in_background(self, loop: Loop) -> None:
        """Keep it running until the `async with` block ends."""
        self._background.append(asyncio.create_task(self._keep_running(loop)))

    async def drain(self) -> None:
        """Prepare to stop: fail `/ready`, and give replies the grace period to end and be read.

        New work is refused, unless there is a `drain_delay`. A balancer that needs one may also
        leave a client's open connection here, so then every request that comes is served.
        """
        gateway = self.app.gateway
        requests, server = gateway.requests, gateway.config.server
        requests.draining, requests.refusing = True, not server.drain_delay
        gateway.telemetry.log.info("draining", requests=len(requests.running))
        await asyncio.sleep(server.drain_delay)
        with suppress(TimeoutError):
            async with asyncio.timeout(server.grace):
                while True:
                    await self.app.finish_requests()
                    await self._readers.catch_up()
                    if requests.refusing or not self.app.is_busy:
                        return

    async def _keep_running(self, loop: Loop) -> None:
        """Start a loop again after a bug. Else a revoked key, say, would work until a restart."""
        while True:
            try:
                return await loop()
            except Exception as error:
                self.app.gateway.telemetry.log.error("unexpected error", exc_info=error)
            await asyncio.sleep(RESTART_SECONDS)

    async def _listen(self) -> None:
        host, port = self._server.host, self._server.port
        try:
            await web.TCPSite(self._runner, host, port, backlog=BACKLOG).start()
        except OSError as error:
            message = f"Can't listen on {host}:{port} ({error.strerror}). Try --host or --port."
            raise ConfigError(message) from None

    def _client_timeout(self) -> float:
        return self.app.gateway.config.server.client_timeout
