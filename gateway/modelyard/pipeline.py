"""A request's work, between its decoding and the encoding of its events.

route -> render -> failover(prompt adapter) -> parse -> check
      \\-> failover(chat adapter) -> check
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from modelyard import reply
from modelyard.gateway import Gateway
from modelyard.prompt.size import refuse_enormous
from modelyard.reply.choices import Choice, Collector, Send, interleave
from modelyard.request import Request, RequestContext
from modelyard.request.events import Emit, Write, without_logprobs
from modelyard.request.neutral import rename_field
from modelyard.request.turn import Turn
from modelyard.routing.affinity import opening
from modelyard.routing.failover import Failover
from modelyard.routing.fallbacks import with_fallbacks
from modelyard.routing.generation import Generation
from modelyard.routing.model import Model
from modelyard.routing.profile import Capability, Profile
from modelyard.routing.relay import relay
from modelyard_adapters.contract import Prompt, PromptAdapter
from modelyard_adapters.errors import ContextExceeded, InvalidRequest, ModelyardError
from modelyard_adapters.events import Event, Finish, Usage
from modelyard_adapters.tasks import Chat, Completion, Sampling, Task

SEED_STRIDE = 0x9E3779B1  # so that the second choice of seed 1 is not the first of seed 2

Input = Chat | Completion
T = TypeVar("T")


async def generate(gateway: Gateway, request: Request, context: RequestContext, send: Send) -> None:
    """Send the events of every choice, from the model or else from one of its fallbacks."""
    omissions = list(context.omissions)

    async def run(model: Model) -> None:
        context.omissions = list(omissions)  # A fallback may read what this model could not.
        # A reply that isn't streamed is held back for as long as a fallback could replace it.
        held = Collector()
        take = held.send if context.has_fallback and not context.streamed else send
        try:
            async with model.use(context) as profile:
                choices = await _Run(gateway, model, profile, context).prepare(request, take)
                await interleave(choices, model.pool.slots)
            await held.pass_on(send)
        except ModelyardError as error:
            rename_field(error, request.field_names)
            raise

    await with_fallbacks(
        gateway.catalog,
        request.model,
        context,
        run,
        choices_per_prompt=request.n,
        is_unfit=partial(_is_unfit, request),
    )


async def tokenize(gateway: Gateway, request: Request, context: RequestContext) -> list[int]:
    """The ids of the prompt that `generate` would send."""
    async with _use(gateway, request.model, context) as run:
        run.profile.require(Capability.TOKENIZE)
        return await run.token_ids(await run.first_prompt(request))


async def apply_template(gateway: Gateway, request: Request, context: RequestContext) -> str:
    """The prompt that `generate` would send."""
    async with _use(gateway, request.model, context) as run:
        run.profile.require(Capability.TAKE_PROMPTS)
        return (await run.first_prompt(request)).text


async def detokenize(
    gateway: Gateway, name: str | None, ids: Sequence[int], context: RequestContext
) -> str:
    async with _use(gateway, name, context) as run:
        try:
            run.profile.require(Capability.TOKENIZE)
            refuse_enormous(ids, run.profile.info)
            return await run.ask(lambda adapter: adapter.detokenize(ids))
        except InvalidRequest as error:
            rename_field(error, {"prompt": "tokens", "tokenize": "tokens"})
            raise


@dataclass(frozen=True, slots=True)
class _Run:
    """One request on one loaded model."""

    gateway: Gateway
    model: Model
    profile: Profile
    context: RequestContext

    async def prepare(self, request: Request, send: Send) -> list[Choice]:
        """The choices, ready to run. All that can refuse the request is done before it queues."""
        self.profile.require(Capability.GENERATE)
        if request.tokenize:
            self.profile.require(Capability.TOKENIZE)
        choices: list[Choice] = []
        for input in request.inputs:
            if choices:
                await asyncio.sleep(0)  # a thousand prompts in one turn would stall other streams
            task = self._task(request, await self._read(input))
            guarantees = await reply.check(task, self.model.schemas)
            prompt = None
            if self.profile.can(Capability.TAKE_PROMPTS):
                prompt = await self._render(task.input)
                if request.tokenize:
                    self.context.prompt_ids = await self.token_ids(prompt)
            conversation = self._conversation(request, task.input)
            for number in range(request.n):
                self.context.usages.append(usage := Usage())
                failover = Failover(self.model, self.context, conversation, self.profile)
                emit = partial(self._emit, send, len(choices))
                seeded = _reseeded(task, number)
                self.context.turn = self._turn(request, task.input, prompt, usage)
                choices.append(
                    partial(self._answer, failover, seeded, guarantees, prompt, usage, emit)
                )
        return choices

    async def first_prompt(self, request: Request) -> Prompt:
        if isinstance(request.inputs[0], Chat) and not self.profile.chat_format.has_template:
            self.profile.require(Capability.GENERATE)  # A template would not help a reranker.
        return await self._render(await self._read(request.inputs[0]))

    def token_ids(self, prompt: Prompt) -> Awaitable[list[int]]:
        return self.ask(lambda adapter: adapter.tokenize(prompt))

    def ask(self, question: Callable[[PromptAdapter], Awaitable[T]]) -> Awaitable[T]:
        """Ask any replica's tokenizer a question, for which no slot is needed."""
        return Failover(self.model, self.context).call(question)

    async def _read(self, input: Input) -> Input:
        """The input with its attachments read, and with the model's defaults for its template."""
        if not isinstance(input, Chat):
            return input
        chat, left_out = await self.gateway.attachments.read(
            input,
            sees=self.profile.can(Capability.SEE),
            image_hosts=self.gateway.config.server.image_hosts,
        )
        self.context.omissions += ["attachment"] * left_out
        return self.model.config.defaults.apply_to(chat)

    def _task(self, request: Request, input: Input) -> Task:
        """What is asked for one input, with the model's defaults where the request is silent."""
        defaults = self.model.config.defaults
        hints = request.sampling_hints if self.profile.can(Capability.TAKE_PROMPTS) else {}
        sampling = Sampling(**defaults.for_sampling | hints | request.sampling)
        stop = defaults.stop if request.stop is None else request.stop
        if input.schema is not None or input.pattern is not None:
            stop = None  # A stop string could only cut the answer short of being valid.
        return Task(input, sampling, stop or ())

    async def _render(self, input: Input) -> Prompt:
        if isinstance(input, Chat):
            return await self.profile.chat_format.prompt(input, self._find_controls)
        prompt = Prompt((input.prompt,) if isinstance(input.prompt, str) else input.prompt)
        refuse_enormous((*prompt.segments, input.suffix or ""), self.profile.info)
        return prompt

    def _find_controls(self, text: str) -> Awaitable[Collection[str]]:
        refuse_enormous((text,), self.profile.info)
        return self.ask(lambda adapter: adapter.find_controls(text))

    def _conversation(self, request: Request, input: Input) -> str | None:
        """The name by which a conversation keeps to one replica. None if there is only one."""
        if len(self.model.pool.replicas) == 1:
            return None
        context = self.context
        given = request.session or context.session or context.earlier_affinity
        context.affinity = given or opening(input)
        return context.affinity

    def _turn(
        self, request: Request, input: Input, prompt: Prompt | None, usage: Usage
    ) -> Turn | None:
        """The record that read-ahead needs of a reply. None if no conversation goes on from it."""
        if prompt and isinstance(input, Chat) and request.n == 1 and request.history != "compact":
            session = request.session or self.context.session
            return Turn(input, prompt, self.profile.info, session, usage)
        return None

    async def _answer(
        self,
        failover: Failover,
        task: Task,
        guarantees: reply.Guarantees,
        prompt: Prompt | None,
        usage: Usage,
        emit: Emit,
    ) -> None:
        """Run one choice. It has a `prompt` if the model takes prompts."""
        chat_format, generation = self.profile.chat_format, Generation(failover, usage)

        def write_once(task: Task, emit: Emit) -> Awaitable[Finish]:
            if prompt:
                return reply.write(task, guarantees, prompt, chat_format, generation, emit)
            return reply.verify(guarantees, relay(failover, task, usage), emit)

        write: Write = write_once
        if transcript := self.context.transcript:
            write = transcript.record(write, task, prompt, generation.phases)
        with failover:
            if guarantees.can_be_broken:
                finish = await reply.until_valid(write, task, usage, self.context, emit)
            else:
                finish = await write(task, emit)
        if turn := self.context.turn:
            turn.written = generation.written
        self.context.finish_reasons.append(finish.reason)
        self.context.call_faults += finish.faults
        self.context.call_repairs += finish.repairs
        await emit(finish)

    def _emit(self, send: Send, index: int, event: Event) -> Awaitable[None]:
        if self.context.first_token is None:
            self.context.first_token = self.context.elapsed
        if turn := self.context.turn:
            turn.events.append(without_logprobs(event))
        return send(index, event)


@asynccontextmanager
async def _use(gateway: Gateway, name: str | None, context: RequestContext) -> AsyncIterator[_Run]:
    """The named model, loaded for the block, for work that no fallback could do in its place."""
    model = gateway.catalog.find(name, context.allowed)
    context.assign(model.name)
    async with model.use(context) as profile:
        yield _Run(gateway, model, profile, context)


def _is_unfit(request: Request, error: ModelyardError) -> bool:
    """Whether a fallback's error says only that it can't stand in for the model that is out.

    The client must then hear of the outage: told that its prompt is too long, an agent throws its
    history away. A history that the gateway may cut is cut to fit the fallback instead.
    """
    may_cut = error.code == ContextExceeded.code and request.history != "whole"
    return isinstance(error, InvalidRequest) and not may_cut


def _reseeded(task: Task, number: int) -> Task:
    """The task for a request's choice of this number, which has a seed of its own."""
    if not number or task.sampling.seed is None:
        return task
    seed = (task.sampling.seed + number * SEED_STRIDE) % 2**63
    return replace(task, sampling=replace(task.sampling, seed=seed))
