"""Which conversations are read ahead, and when."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from cachetools import LRUCache

from modelyard.read_ahead.backoff import Backoff
from modelyard.read_ahead.plan import MIN_TOKENS, is_at_stake
from modelyard.read_ahead.read import Read
from modelyard.read_ahead.tally import Tally
from modelyard.request import RequestContext
from modelyard.request.turn import Turn
from modelyard.routing.affinity import opening
from modelyard.routing.catalog import Catalog
from modelyard.telemetry import Telemetry
from modelyard_adapters.errors import ModelyardError

MAX_UNFINISHED = 16
"""How many reads may be waiting or running. Each holds a whole conversation."""
MAX_REMEMBERED = 1024
"""How many tallies are kept, and how many clients' backoffs. Each holds a few numbers."""


@dataclass(slots=True)
class _Unfinished:
    read: Read
    task: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        return self.task is not None and not self.task.done()


class ReadAhead:
    """The observer that starts a read after each reply that is worth one, when a slot is idle."""

    def __init__(
        self,
        catalog: Catalog,
        running: Callable[[], Iterable[RequestContext]],
        telemetry: Telemetry,
    ) -> None:
        self._catalog = catalog
        self._running = running
        self._telemetry = telemetry
        # The oldest come first. Conversations and clients are known by a hash.
        self._unfinished: dict[int, _Unfinished] = {}
        self._tallies = LRUCache[int, Tally](MAX_REMEMBERED)
        self._backoffs = LRUCache[int, Backoff](MAX_REMEMBERED)

    def observe(self, context: RequestContext) -> None:
        """A request has ended, and has given up its slot."""
        if context.replica is None:
            return
        if self._unfinished:
            self._drop_superseded(context)
        turn = context.turn
        if turn and turn.usage.prompt_tokens + turn.usage.completion_tokens >= MIN_TOKENS:
            if self._tallies and (tally := self._tallies.pop(_conversation(context, turn), None)):
                tally.settle(turn.prompt.text, turn.usage.cached_tokens)
            self._add(context, turn, context.replica)
        if self._unfinished:
            self._use_idle_slots()

    def _drop_superseded(self, context: RequestContext) -> None:
        """Drop the read of this request's conversation, and any whose slot it may have taken."""
        turn = context.turn
        if turn:
            self._drop(_conversation(context, turn))
        for conversation, unfinished in list(self._unfinished.items()):
            replica = unfinished.read.replica
            ran_there = (replica.model, replica.index) == (context.model, context.replica)
            if ran_there and replica.info.caches_by_slot and not unfinished.is_running:
                had_own_slot = turn and not turn.is_first and replica.slots > 1
                if not had_own_slot:
                    self._drop(conversation)

    def _add(self, context: RequestContext, turn: Turn, index: int) -> None:
        model = self._catalog.models.get(context.model)
        if not (model and model.profile) or model.has_changed_since(turn.info):
            return
        chat_format = model.profile.chat_format
        if not (model.config.read_ahead and is_at_stake(turn, chat_format)):
            return
        replica = model.pool.find(index)
        if replica is None:
            return  # It left, or a reload took it away, during the request.
        if replica.info.caches_by_slot and replica.busy >= replica.slots:
            return  # The slot has gone to a request that was waiting, and its cache with it.
        backoff = self._backoffs.setdefault(_client(context, turn), Backoff())
        if not backoff.allows():
            return
        conversation = _conversation(context, turn)
        tally = self._tallies[conversation] = Tally(model.name, self._telemetry.metrics, backoff)
        self._unfinished[conversation] = _Unfinished(Read(turn, chat_format, model, replica, tally))
        if len(self._unfinished) > MAX_UNFINISHED:
            self._drop(next(iter(self._unfinished)))

    def _use_idle_slots(self) -> None:
        """Start or resume reads, the newest first. A replica cancels them for any request."""
        for conversation, unfinished in reversed(list(self._unfinished.items())):
            read, replica = unfinished.read, unfinished.read.replica
            has_idle_slot = replica.busy + len(replica.spare_work) < replica.slots
            if read.is_stale:
                self._drop(conversation)
            elif has_idle_slot and not (unfinished.is_running or self._has_request(conversation)):
                unfinished.task = replica.do_in_spare_time(self._run(read))
                unfinished.task.add_done_callback(partial(self._on_done, conversation, unfinished))

    def _has_request(self, conversation: int) -> bool:
        """Whether its next turn is already under way, so that a read could only get in its way."""
        contexts = self._running()
        return any(_conversation(each, each.turn) == conversation for each in contexts if each.turn)

    async def _run(self, read: Read) -> None:
        log, model = self._telemetry.log, read.replica.model
        try:
            await read.run()
        except ModelyardError as error:  # The next request will meet it, if it matters.
            log.debug("read-ahead failed", model=model, code=error.code)
        except Exception as error:
            log.error("unexpected error", model=model, exc_info=error)

    def _on_done(self, conversation: int, done: _Unfinished, task: asyncio.Task[None]) -> None:
        """A read that gave way waits for a request to end. One that is over passes its slot on."""
        if not task.cancelled():
            if self._unfinished.get(conversation) is done:
                del self._unfinished[conversation]
            self._use_idle_slots()

    def _drop(self, conversation: int) -> None:
        unfinished = self._unfinished.pop(conversation, None)
        if unfinished and unfinished.task and not unfinished.task.cancelling():
            unfinished.task.cancel()


def _conversation(context: RequestContext, turn: Turn) -> int:
    return hash((context.model, context.key, turn.session, opening(turn.chat)))


def _client(context: RequestContext, turn: Turn) -> int:
    """A name for the program that sent a request. Those that share a key differ in their tools.

    First turns count as a client of their own, so that single questions, whose reads are never
    used, don't stop the reads of conversations.
    """
    tools = tuple(tool.name for tool in turn.chat.tools)
    return hash((context.model, context.key, tools, turn.is_first))
