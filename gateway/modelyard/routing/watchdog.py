"""Notices an engine that has gone silent."""

import asyncio
from time import monotonic
from typing import Self

from modelyard.request.interruption import Interruption
from modelyard_adapters.errors import EngineDown, NoAnswer


class EngineSilent(NoAnswer):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The engine sent nothing for {seconds:g} seconds.")


class Watchdog(Interruption):
    """A `with` block that raises `EngineSilent` after a wait of `silence` seconds.

    `asyncio.timeout` would need a new timer for each token. This sets one for each `silence`.
    """

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self._waiting_since: float | None = None

    def __enter__(self) -> Self:
        self.restart()
        self._set_timer(self._silence)
        return super().__enter__()

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        self._timer.cancel()
        super().__exit__(kind, raised, traceback)

    def pause(self) -> None:
        """Stop counting, while the wait is for someone else, such as a slow client."""
        self._waiting_since = None

    def restart(self) -> None:
        self._waiting_since = monotonic()

    def give_up(self) -> None:
        """End the wait for an engine that is known to be frozen, if that is who is waited for."""
        if self._waiting_since is not None:
            self.throw(EngineDown("The engine froze."))

    def _set_timer(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        if self._waiting_since is None:
            self._set_timer(self._silence)
        elif (left := self._waiting_since + self._silence - monotonic()) > 0:
            self._set_timer(left)
        else:
            self._on_silence(self._waiting_since)

    def _on_silence(self, since: float) -> None:
        self.throw(EngineSilent(self._silence))
