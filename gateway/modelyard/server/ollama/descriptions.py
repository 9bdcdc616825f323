"""What each model is and can do, found without loading it."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from time import monotonic
from weakref import WeakKeyDictionary

from structlog.typing import FilteringBoundLogger

from modelyard.config import ModelConfig
from modelyard.protocols.ollama.models import Description
from modelyard.routing.model import Model
from modelyard.routing.profile import Capability, Profile, discover
from modelyard_adapters.calls import Kind
from modelyard_adapters.contract import ModelCard

RETRY_SECONDS = 60
"""How long a card that could not be read is done without. Its hub may be out of reach."""
READERS = 2
"""How many local models' files are read at once. Each takes a thread that other work needs."""


@dataclass(slots=True)
class _Reading:
    """The latest attempt to read one model's card, and the best that is known so far."""

    modified: datetime
    card: ModelCard
    expected: Profile | None = None
    """The profile that a load would give."""
    task: asyncio.Task[None] | None = None
    loaded: Profile | None = None
    """The model's profile when the attempt began. Another may be that of other files."""
    expires: float = 0


class Descriptions:
    """Reads each model's card in the background, and describes the model by what is known."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._readings: WeakKeyDictionary[Model, _Reading] = WeakKeyDictionary()
        self._readers = asyncio.Semaphore(READERS)

    async def read(self, models: list[Model], patience: float) -> None:
        """Wait a while for these models' cards. One that is slow is there for a later request."""
        if tasks := {self._begin(model) for model in models}:
            await asyncio.wait(tasks, timeout=patience)

    def describe(self, model: Model) -> Description:
        """Describe a model by its profile if it is loaded, else by its files or its config."""
        reading, config = self._readings[model], model.config
        profile = model.profile or reading.expected
        known = profile.info if profile else config
        templates = profile.info.templates if profile else {}
        return Description(
            model.name,
            reading.card,
            _capabilities(known.kind or "text", profile, reading.card, config),
            known.context_length,
            config.template or templates.get("default", ""),
            dict(config.defaults),
            reading.modified,
            is_guess=profile is None,
        )

    def _begin(self, model: Model) -> asyncio.Task[None]:
        """The task that reads the model's card. A new one begins if the last is out of date."""
        reading = self._readings.setdefault(model, _Reading(datetime.now(UTC), ModelCard()))
        is_stale = reading.loaded is not model.profile or reading.expires < monotonic()
        if not reading.task or (reading.task.done() and is_stale):
            reading.loaded, reading.expires = model.profile, 0
            reading.task = asyncio.create_task(self._read(model, reading))
        return reading.task

    async def _read(self, model: Model, reading: _Reading) -> None:
        try:
            if model.config.settings.local:
                await self._read_local(model, reading)
            elif ready := [each for each in model.pool.replicas if each.state == "ready"]:
                reading.card = await ready[0].adapter.read_card()
            else:
                return  # The next request tries again.
            reading.expires = float("inf")
        except Exception as error:  # The files may hold anything, and a load will say what.
            reading.expires = monotonic() + RETRY_SECONDS
            reason = getattr(error, "reason", None) or repr(error)
            self._log.warning("model not described", model=model.name, reason=reason)

    async def _read_local(self, model: Model, reading: _Reading) -> None:
        adapter = model.pool.replicas[0].adapter
        async with self._readers:
            card = await adapter.read_card()
        if card.expected and not model.profile:
            reading.expected = await discover(adapter, card.expected, model.config, None)
        reading.card = card


def _capabilities(
    kind: Kind, profile: Profile | None, card: ModelCard, config: ModelConfig
) -> list[str]:
    if kind not in ("text", "vision"):
        return ["embedding"] if kind == "embedding" else []
    if profile and profile.can(Capability.TAKE_PROMPTS):
        chat_format = profile.chat_format
        calls, sees = chat_format.has_template, chat_format.takes_images
        thinks = chat_format.output_format.reasoning is not None
    else:  # An upstream says nothing of itself, so the config speaks for it.
        calls, sees = True, kind == "vision"
        thinks = config.defaults.reasoning_effort is not None
    has = {"tools": calls, "insert": card.fills_in, "vision": sees, "thinking": thinks}
    return ["completion", *(name for name in has if has[name])]
