"""The pipeline's work, on as much of a history as fits the context."""

from dataclasses import replace
from typing import cast

from modelyard import pipeline
from modelyard.gateway import Gateway
from modelyard.reply.choices import Send
from modelyard.request import Request, RequestContext
from modelyard.window.budget import Budget, is_overflow
from modelyard.window.cuts import Cut, cuts
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.tasks import Chat


async def generate(gateway: Gateway, request: Request, context: RequestContext, send: Send) -> None:
    """Answer the longest cut of the chat that leaves room for the reply.

    If none does, the shortest is answered or refused as it is.
    """
    budget = await Budget.open(gateway, request, context)
    room = _room_for_reply(request, budget)

    async def answer(cut: Cut, asked: Request) -> None:
        try:
            await budget.generate(replace(asked, inputs=(cut.chat,)), send)
        finally:
            if context.first_token is not None:
                context.omissions += ["turn"] * cut.dropped

    chat = cast(Chat, request.inputs[0])
    # A count may cost as much as the reply, and is of no use if no turn can go.
    if not any(cut.dropped for cut in cuts(chat)):
        return await answer(Cut(chat), replace(request, history="whole"))
    tried = []
    for cut in cuts(chat):
        tried.append(cut)
        if await budget.fits(cut.chat, room):
            try:
                return await answer(cut, request)
            except ModelyardError as error:
                if not is_overflow(error) or context.first_token is not None:
                    raise
    return await answer(_shortest(tried), replace(request, history="whole"))


async def tokenize(gateway: Gateway, request: Request, context: RequestContext) -> list[int]:
    """The ids of the prompt that `generate` would send."""
    budget = await Budget.open(gateway, request, context)
    room = _room_for_reply(request, budget)
    tried = []
    for cut in cuts(cast(Chat, request.inputs[0])):
        tried.append(cut)
        # Without a tokenizer the request is refused below, so no upstream should be asked.
        if not budget.has_tokenizer or await budget.fits(cut.chat, room):
            break
    else:
        cut = _shortest(tried)
    return await pipeline.tokenize(gateway, replace(request, inputs=(cut.chat,)), context)


def _room_for_reply(request: Request, budget: Budget) -> int:
    """The tokens to keep free. It is at most a third, since agents ask for more than they use."""
    length = budget.context_length or 0
    asked: int | None = request.sampling.get("max_tokens", budget.defaults.max_tokens)
    return min(asked or length // 8, length // 3)


def _shortest(tried: list[Cut]) -> Cut:
    return max(tried, key=lambda cut: cut.dropped)
