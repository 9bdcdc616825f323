"""The loop that tries a model, and then each of its fallbacks."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from modelyard.request import RequestContext
from modelyard.routing.catalog import Catalog
from modelyard.routing.model import Model
from modelyard_adapters.errors import InvalidRequest, ModelyardError

T = TypeVar("T")


async def with_fallbacks(
    catalog: Catalog,
    name: str | None,
    context: RequestContext,
    work: Callable[[Model], Awaitable[T]],
    *,
    choices_per_prompt: int = 1,
    is_unfit: Callable[[ModelyardError], bool] = lambda error: isinstance(error, InvalidRequest),
) -> T:
    """The result of the work on the named model, or else on the first fallback that can do it.

    `is_unfit` tells whether a fallback's error says only that it can't stand in. The client then
    hears of the outage instead.
    """
    models = catalog.route(name, context.allowed)
    outage: ModelyardError | None = None
    for routed in models:
        model = catalog.models.get(routed.name, routed)  # a reload may have replaced it
        context.assign(model.name, choices_per_prompt)
        context.has_fallback = routed is not models[-1]
        try:
            return await work(model)
        except ModelyardError as error:
            if error.retryable:
                outage, failed = error, model.name
            elif not (outage and is_unfit(error)):
                raise
            if not context.can_fall_back:
                break
            context.note_fallback(error)
    assert outage is not None
    context.model = failed
    raise outage
