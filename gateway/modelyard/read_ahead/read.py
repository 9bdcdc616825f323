"""One read ahead, on the replica that wrote the reply.

It goes around the queue and failover, so it is in nobody's usage, takes no part in the replica's
health, and is no use of the model that would keep it loaded.
"""

from time import monotonic
from typing import cast

from modelyard.prompt.chat_format import ChatFormat
from modelyard.read_ahead.plan import Plan, make_plan
from modelyard.read_ahead.tally import Tally
from modelyard.request.turn import Turn
from modelyard.routing.model import Model
from modelyard.routing.replica import Replica
from modelyard.routing.watchdog import Watchdog
from modelyard_adapters.contract import Job, Prompt, PromptAdapter, Start
from modelyard_adapters.tasks import Sampling

ONE_TOKEN = Sampling(max_tokens=1, temperature=0)
"""A read asks for one token, since for none an adapter would not call its engine."""
FIRST_STEP_TOKENS = 128
STEP_SECONDS = 0.5
MAX_STEP_GROWTH = 4


class Read:
    """Sends one plan to an engine in short steps, any of which a request may cancel."""

    def __init__(
        self, turn: Turn, chat_format: ChatFormat, model: Model, replica: Replica, tally: Tally
    ) -> None:
        self.replica = replica
        self._turn = turn
        self._chat_format = chat_format
        self._model = model
        self._tally = tally
        self._adapter = cast(PromptAdapter, replica.adapter)
        self._epoch = replica.epoch
        self._plan: Plan | None = None
        self._done = 0
        """How many characters the engine has read."""

    @property
    def is_stale(self) -> bool:
        """Whether the engine that held the conversation is gone, or is going."""
        model, replica = self._model, self.replica
        is_up = model.state == "ready" and replica.state == "ready" and not replica.is_leaving
        return not (is_up and replica.epoch == self._epoch and model.config.read_ahead)

    async def run(self) -> None:
        """Do the read. After a cancellation, a new call goes on with it."""
        if not self._plan:
            self._plan = await make_plan(self._turn, self._chat_format, self._adapter.find_controls)
        if self._plan:
            await self._read_in_steps(self._plan)

    async def _read_in_steps(self, plan: Plan) -> None:
        """Have each job add about `STEP_SECONDS` of work to what the engine holds.

        An engine can't stop within a batch, so that bounds the wait of a request that arrives. It
        also keeps the jobs on the conversation's slot in llama-server, which gives a job to the
        slot that holds the largest share of it only if that share is not small.
        """
        least = step = FIRST_STEP_TOKENS * plan.characters_per_token
        self._done, cached_before = max(self._done, plan.held), -1
        while not self.is_stale:
            goal, began = self._done + round(step), monotonic()
            prompt = plan.up_to(goal)
            cached = await self._read(prompt)
            if prompt is plan.prompt:
                return
            seconds = max(monotonic() - began, STEP_SECONDS / MAX_STEP_GROWTH)
            step = max(step * STEP_SECONDS / seconds, least)
            if cached <= cached_before:
                step = len(plan.text)  # The last step was not kept, so each would begin again.
            self._done, cached_before = goal, cached

    async def _read(self, prompt: Prompt) -> int:
        """Run one job, and return how many of its tokens were cached."""
        cached = 0
        with Watchdog(self.replica.silence) as watchdog:
            async with self._adapter.generate(Job(prompt, ONE_TOKEN)) as outputs:
                async for output in outputs:
                    watchdog.restart()
                    if isinstance(output, Start):
                        cached = output.cached_tokens
                        self._tally.note_start(prompt.text, output)
        self._tally.note_end()
        return cached
