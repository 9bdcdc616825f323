"""A loaded model, in one of its two kinds."""

from dataclasses import replace
from typing import Any

from modelyard_adapters.contract import ModelInfo
from modelyard_adapters.local.inputs import InputProcessor
from modelyard_adapters.local.options import LocalOptions
from modelyard_adapters.local.performer import Performer
from modelyard_adapters.local.runner import ModelRunner
from modelyard_adapters.local.scheduler import Scheduler


class Engine:
    """A loaded model. It generates through a `scheduler`, or takes calls through a `performer`."""

    def __init__(
        self,
        options: LocalOptions,
        inputs: InputProcessor,
        model: ModelRunner | Performer[Any, Any],
    ) -> None:
        self.inputs = inputs
        self.scheduler: Scheduler | None = None
        self.performer: Performer[Any, Any] | None = None
        self.info: ModelInfo = inputs.info
        if isinstance(model, Performer):
            self.performer = model
            self.info = model.describe(inputs.info)
        else:
            limit = None if options.prefix_cache == "auto" else options.prefix_cache
            self.scheduler = Scheduler(model, options.slots, limit, options.speculation)
            fields = frozenset({"pattern", "min_tokens", "stop_token_ids"})
            if model.capabilities.resumable:
                fields |= {"resume"}
            if not model.capabilities.rewindable:
                fields |= {"checkpoints"}
            self.info = replace(
                inputs.info,
                slots=self.scheduler.slots,
                optional_fields=fields,
                cache_tokens=self.scheduler.memory.cache_tokens,
            )

    def statistics(self) -> dict[str, float]:
        return self.scheduler.statistics() if self.scheduler else {"running": 0, "waiting": 0}
