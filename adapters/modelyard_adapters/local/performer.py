"""An in-process model that takes calls, as opposed to one that generates."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from modelyard_adapters.calls import Call, R
from modelyard_adapters.contract import ModelInfo

T = TypeVar("T")
C = TypeVar("C", bound=Call[Any])


class ModelThread(Protocol):
    def call(self, function: Callable[[], T]) -> Awaitable[T]:
        """Run a function on the thread that owns the model."""


class Performer(ABC, Generic[C, R]):
    """A model that takes one kind of call, such as an embedder.

    It holds no state between forward passes, so it needs no scheduler and no cache.
    """

    takes: ClassVar[type[Call[Any]]]

    def describe(self, info: ModelInfo) -> ModelInfo:
        """The model's `ModelInfo`, given what its files say of it."""
        return info

    @abstractmethod
    async def perform(self, call: C, thread: ModelThread) -> R:
        """Do the call from the event loop, and give `thread` one short step at a time.

        Other calls then get in between the steps, and a cancelled call stops.
        """
