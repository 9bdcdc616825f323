"""A request's work when it has one result and no stream: embedding, reranking or transcribing.

route -> check the model's kind -> failover(adapter.perform)
"""

from collections.abc import Iterator
from contextlib import contextmanager

from modelyard.gateway import Gateway
from modelyard.request import RequestContext
from modelyard.routing.failover import Failover
from modelyard.routing.fallbacks import with_fallbacks
from modelyard.routing.model import Model
from modelyard.routing.profile import Capability, Profile
from modelyard_adapters.calls import GENERATING_KINDS, Call, R
from modelyard_adapters.errors import Unsupported


async def perform(gateway: Gateway, name: str | None, call: Call[R], context: RequestContext) -> R:
    """The call's result, from the named model or else from one of its fallbacks."""

    async def run(model: Model) -> R:
        async with model.use(context) as profile:
            return await perform_on(model, profile, call, context)

    return await with_fallbacks(gateway.catalog, name, context, run)


async def perform_on(model: Model, profile: Profile, call: Call[R], context: RequestContext) -> R:
    """The call's result from a model that is in use."""
    with checking_kind(profile, call), Failover(model, context) as failover:
        result = await failover.perform(call)
    context.usages = [result.usage]
    return result


@contextmanager
def checking_kind(profile: Profile, call: Call[R]) -> Iterator[None]:
    """Refuse a call, before the block or in it, if the model is of another kind.

    The refusal names the route that the model does serve.
    """
    require_kind(profile, call)
    try:
        yield
    except Unsupported as error:
        is_known = profile.can(Capability.TAKE_PROMPTS)  # An upstream's kind is only a guess.
        if error.param == "model" and is_known and profile.info.kind != call.kind:
            raise profile.wrong_kind() from None
        raise


def require_kind(profile: Profile, call: Call[R]) -> None:
    """Refuse a model of another kind. One that generates is let through, as some take calls too."""
    if profile.info.kind not in (call.kind, *GENERATING_KINDS):
        raise profile.wrong_kind()
