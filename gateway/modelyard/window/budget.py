"""Whether a chat fits a model's context, with room left for the reply."""

from dataclasses import replace
from typing import Self

from modelyard import pipeline
from modelyard.gateway import Gateway
from modelyard.reply.choices import Collector, Send
from modelyard.request import Request, RequestContext
from modelyard.routing.profile import Capability, Profile
from modelyard.window.turns import chat_size, has_attachments
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, ModelyardError
from modelyard_adapters.tasks import Chat

UPSTREAM_BYTES_PER_TOKEN = 2.5
"""Fewer than prose or code has. A prompt that fits an upstream at this rate is not counted."""
PROBE_TOKENS = 16
"""The least `max_tokens` that every upstream takes."""


def is_overflow(error: ModelyardError) -> bool:
    """Whether the prompt was too long. An upstream's error has the code, but not the class."""
    return error.code == ContextExceeded.code


class Budget:
    """One request's model and its context, against which shorter chats are tried."""

    def __init__(
        self, gateway: Gateway, request: Request, context: RequestContext, profile: Profile | None
    ) -> None:
        self.context_length = profile.info.context_length if profile else None
        self.has_tokenizer = profile is not None and profile.can(Capability.TOKENIZE)
        self.defaults = gateway.catalog.find(request.model, context.allowed).config.defaults
        self._gateway = gateway
        self._request = request
        self._context = context
        self._tokens_per_byte = 0.0
        """As in the last chat that was counted."""

    @classmethod
    async def open(cls, gateway: Gateway, request: Request, context: RequestContext) -> Self:
        """Load the model, to learn its context. If it is down, a fallback may yet answer."""
        model = gateway.catalog.find(request.model, context.allowed)
        context.assign(model.name)
        try:
            async with model.use(context) as profile:
                context.context_length = profile.info.context_length
                return cls(gateway, request, context, profile)
        except ModelyardError as error:
            if not (error.retryable and model.config.fallbacks):
                raise
            return cls(gateway, request, context, None)

    async def fits(self, chat: Chat, room: int) -> bool:
        """Whether the chat leaves `room` tokens for the reply.

        It is True if that can't be told, since the engine still refuses what is too long.
        """
        if self.context_length is None:
            return True
        limit, size = self.context_length - room, chat_size(chat)
        if size <= limit * (1 if self.has_tokenizer else UPSTREAM_BYTES_PER_TOKEN):
            if not has_attachments(chat):  # their size is only a guess
                return True
        elif size * self._tokens_per_byte > 2 * limit:
            return False
        try:
            tokens = await self._count(chat)
        except ModelyardError as error:
            if not (is_overflow(error) or error.retryable):
                raise
            return error.retryable
        self._tokens_per_byte = tokens / size
        return tokens <= limit

    async def generate(self, request: Request, send: Send) -> None:
        """Run `pipeline.generate`. If the prompt is refused, its omissions are not counted."""
        omissions = list(self._context.omissions)
        try:
            await pipeline.generate(self._gateway, request, self._context, send)
        except InvalidRequest:
            self._context.omissions = omissions
            raise

    async def _count(self, chat: Chat) -> int:
        """The chat's tokens. An upstream tells them only in a reply, so it is asked for one."""
        request = replace(self._request, inputs=(chat,))
        asked = self._context
        scratch = RequestContext(asked.id, allowed=asked.allowed, session=asked.session)
        if self.has_tokenizer:
            return len(await pipeline.tokenize(self._gateway, request, scratch))
        probe = replace(request, sampling={"max_tokens": PROBE_TOKENS})
        await pipeline.generate(self._gateway, probe, scratch, Collector().send)
        return scratch.usage.prompt_tokens
