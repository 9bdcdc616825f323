"""End a block of one task's work from outside, with an error."""

import asyncio
from typing import Self

from modelyard_adapters.errors import ModelyardError


class Interruption:
    """A `with` block that another task can end, by giving an error to `throw`.

    Like `asyncio.timeout`, it cancels the block's task, and turns that into the error on the way
    out.
    """

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._error: ModelyardError | None = None
        return self

    def throw(self, error: ModelyardError) -> None:
        """Call this from outside the block's task, or the error could land after the block."""
        if self._error is None:
            self._error = error
            self._task.cancel()

    def __exit__(self, _: object, raised: BaseException | None, __: object) -> None:
        if self._error is None:
            return
        cancelled_by_others = self._task.uncancel() > 0
        if isinstance(raised, asyncio.CancelledError) and not cancelled_by_others:
            raise self._error from None
