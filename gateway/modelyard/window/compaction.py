"""Have the model summarise a history, however long it is.

A history that doesn't fit is read in passes, each of which begins with the summary so far. The
first pass is the start of the conversation's own prompt, so the engine has it in its cache.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import cast

from modelyard.gateway import Gateway
from modelyard.reply.choices import Collector, Send
from modelyard.reply.guarantees import InvalidOutput
from modelyard.request import Request, RequestContext
from modelyard.request.parts import parts_of
from modelyard.window.budget import Budget, is_overflow
from modelyard.window.turns import Turn, chat_size, size, split_turns
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, ModelyardError
from modelyard_adapters.events import CallStart, Finish, Text
from modelyard_adapters.messages import split_opening
from modelyard_adapters.tasks import Chat, Message

MAX_SUMMARY_TOKENS = 4096
MAX_PASSES = 16
"""This bounds one request's work. The last pass skips to the history's end."""
MIN_PASS_BYTES = 256

_ASK = (
    "Stop here, and write a summary of this conversation in at most {words} words. It will replace "
    "the conversation, so it must be enough to go on from: the user's goals and rules, what has "
    "been done and found, exact names and figures, and what is left to do. If there is an earlier "
    "summary above, carry over all of it that still holds. "
    "Call no tool, and write only the summary."
)
_SO_FAR = "A summary of the conversation before this point:\n\n{}"
_EXCERPT = "The next turn is too long to show as it was. This is its text:\n\n{}"
_GAP = "\n[The middle is left out.]\n"


async def generate(gateway: Gateway, request: Request, context: RequestContext, send: Send) -> None:
    """Send the summary as one text, once it is whole. The usage is that of all the passes."""
    context.streamed = False  # nothing leaves before the end, so any pass can be begun again
    budget = await Budget.open(gateway, request, context)
    summary = await _Summariser(budget, request, context).summarise()
    await send(0, Text(summary))
    await send(0, Finish("stop", context.usage))


class _Summariser:
    """Reads one history in passes, and keeps the summary so far."""

    def __init__(self, budget: Budget, request: Request, context: RequestContext) -> None:
        chat = cast(Chat, request.inputs[0])
        opening, rest = split_opening(chat.messages)
        self._budget = budget
        self._context = context
        self._room = MAX_SUMMARY_TOKENS
        if budget.context_length:
            self._room = min(self._room, budget.context_length // 8)
        self._request = replace(
            request,
            sampling=request.sampling | {"max_tokens": self._room},
            sampling_hints={"thinking_token_budget": self._room // 2},
            stop=(),
        )
        # The cached prompt begins with the tools, and some engines rewrite it if calls are
        # forbidden. So they are forbidden only once the model has tried one.
        self._base = replace(
            chat, messages=tuple(opening), tool_choice="auto", schema=None, pattern=None
        )
        self._unread = split_turns(rest)
        self._allowance = size(rest)
        """The bytes of history to try in the next pass."""
        self._summary = ""

    async def summarise(self) -> str:
        if not self._unread:
            raise InvalidRequest("messages: there is no conversation to compact", param="messages")
        for number in range(1, MAX_PASSES + 1):
            await self._read_some(to_the_end=number == MAX_PASSES)
            if not self._unread:
                break
            self._allowance *= 2  # what came next may have been all that kept this pass short
        return self._summary

    async def _read_some(self, to_the_end: bool) -> None:
        """One pass, over as many turns as fit."""
        while True:
            unread = self._unread
            count = _how_many(unread[::-1] if to_the_end else unread, self._allowance)
            skipped = len(unread) - count if to_the_end else 0
            turns, later = unread[skipped : skipped + count], unread[skipped + count :]
            messages = list(chain.from_iterable(turns))
            if size(messages) > self._allowance:
                messages = [_excerpt(messages, self._allowance)]
            chat = self._chat(messages, later)
            is_least = self._allowance < MIN_PASS_BYTES and not chat_size(self._base)
            if is_least or await self._budget.fits(chat, self._room):
                try:
                    self._summary = await self._ask(chat)
                except ModelyardError as error:
                    if is_least or not is_overflow(error):
                        raise
                else:
                    self._unread = later
                    self._context.omissions += ["turn"] * skipped
                    return
            self._shrink(min(size(messages), self._allowance))

    def _shrink(self, too_much: int) -> None:
        """Try less history next. If that leaves it little room, drop the instructions and tools."""
        self._allowance = too_much * 3 // 4
        base = chat_size(self._base)
        if base and self._allowance < max(base // 4, MIN_PASS_BYTES):
            self._base = replace(self._base, messages=(), tools=())
            self._allowance = too_much + base

    def _chat(self, messages: Sequence[Message], later: Sequence[Turn]) -> Chat:
        so_far = [Message("user", _SO_FAR.format(self._summary))] if self._summary else []
        # In the latest tool loop, a user's message would make templates drop the loop's
        # reasoning, and with it the cache.
        is_latest = all(turn[0].role != "user" for turn in later)
        in_loop = is_latest and any(message.role == "tool" for message in messages[-2:])
        ask = Message("system" if in_loop else "user", _ASK.format(words=self._room // 4))
        return replace(self._base, messages=(*self._base.messages, *so_far, *messages, ask))

    async def _ask(self, chat: Chat) -> str:
        context, collector = self._context, Collector()
        spent, context.usages = context.usages, []
        context.first_token = None  # the client has seen nothing, so a fallback may still answer
        try:
            await self._budget.generate(replace(self._request, inputs=(chat,)), collector.send)
        finally:
            context.usages = spent + context.usages
        events = collector.joined()[0]
        if chat.tool_choice != "none" and any(isinstance(event, CallStart) for event in events):
            self._base = replace(self._base, tool_choice="none")
            return await self._ask(replace(chat, tool_choice="none"))
        finish = cast(Finish, events[-1])
        if finish.truncated and finish.usage.completion_tokens < self._room:
            used = finish.usage.prompt_tokens + finish.usage.completion_tokens
            raise ContextExceeded(finish.usage.prompt_tokens + self._room, used)
        summary = "".join(event.text for event in events if isinstance(event, Text)).strip()
        if not summary or finish.reason == "content_filter":
            raise InvalidOutput("The model wrote no summary.")
        return summary


def _how_many(turns: Sequence[Turn], allowance: int) -> int:
    """How many turns, from the first on, fit in `allowance` bytes. It is at least one."""
    return max(sum(total <= allowance for total in accumulate(map(size, turns))), 1)


def _excerpt(turn: Turn, allowance: int) -> Message:
    """A turn as text, of which only the start and the end are kept if it is still too long."""
    lines = []
    for message in turn:
        words = (part if isinstance(part, str) else "[an attachment]" for part in parts_of(message))
        lines.append(f"{message.role}: {' '.join(words)}")
        lines += (f"call: {call.name} {call.arguments}" for call in message.calls)
    text = "\n".join(lines).encode()
    if len(text) > allowance:
        half = allowance // 2
        text = text[:half] + _GAP.encode() + text[len(text) - half :]
    return Message("user", _EXCERPT.format(text.decode(errors="ignore")))
