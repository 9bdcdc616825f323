"""A request's whole life, between its decoding and the encoding of its events.

route -> render -> failover(pool -> prompt adapter) -> parse -> stop
      \\-> failover(pool -> chat adapter) -> verify
"""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import replace
from functools import partial

from modelyard import reply
from modelyard.choices import Choice, Send, interleave
from modelyard.gateway import Gateway
from modelyard.prompt import images
from modelyard.prompt.size import refuse_enormous
from modelyard.request import Request, Ticket
from modelyard.routing.affinity import opening
from modelyard.routing.generation import Generation
from modelyard.routing.lease import Lease
from modelyard.routing.model import Model
from modelyard_adapters.contract import Embeddings, Prompt
from modelyard_adapters.errors import ModelyardError, Unsupported
from modelyard_adapters.events import Event, Usage
from modelyard_adapters.tasks import Chat, Completion, Sampling, Task

SEED_STRIDE = 0x9E3779B1  # so that the second choice of seed 1 is not the first of seed 2


async def generate(gateway: Gateway, request: Request, ticket: Ticket, send: Send) -> None:
    models = gateway.catalog.route(request.model, ticket.allowed)
    ticket.model = models[0].name
    inputs = [await _fetch_images(gateway, input) for input in request.inputs]
    for routed in models:
        model = gateway.catalog.models.get(routed.name, routed)  # a reload may have replaced it
        ticket.begin(model.name, request.n)
        try:
            with await model.use(ticket):
                choices = await _prepare(model, request, inputs, ticket, send)
                await interleave(choices, model.pool.slots)
            return
        except ModelyardError as error:
            if not error.retryable or ticket.first_token is not None or routed is models[-1]:
                raise
            model.count_failover("fallback")


async def tokenize(gateway: Gateway, request: Request, ticket: Ticket) -> list[int]:
    """The ids of the prompt that `generate` would send."""
    model = gateway.catalog.find(request.model, ticket.allowed)
    ticket.model = model.name
    input = await _fetch_images(gateway, request.inputs[0])
    with await model.use(ticket):
        prompt = await _render(model, _with_defaults(model, input), ticket)
        return await _token_ids(model, prompt, ticket)


async def embed(
    gateway: Gateway, name: str | None, inputs: Sequence[str | tuple[int, ...]], ticket: Ticket
) -> Embeddings:
    """There is no fallback, since another model's vectors would not be comparable."""
    model = gateway.catalog.find(name, ticket.allowed)
    ticket.model = model.name
    with await model.use(ticket):
        for input in inputs:
            refuse_enormous((input,) if isinstance(input, str) else input, model.info)
        with Lease(model, ticket) as lease:
            embeddings: Embeddings = await lease.call(lambda adapter: adapter.embed(inputs))
    ticket.usages = [Usage(prompt_tokens=embeddings.tokens)]
    return embeddings


async def _prepare(
    model: Model, request: Request, inputs: Sequence[Chat | Completion], ticket: Ticket, send: Send
) -> list[Choice]:
    """Do all that can refuse the request before it queues."""
    if model.info and model.info.kind == "embedding":
        raise Unsupported("model", "this model only makes embeddings")
    defaults = model.config.defaults
    sampling = Sampling(**defaults.for_sampling | request.sampling)
    stop = (defaults.stop or ()) if request.stop is None else request.stop
    choices: list[Choice] = []
    for input in inputs:
        if choices:
            await asyncio.sleep(0)  # a thousand prompts in one turn would stall other streams
        # A stop string could only cut a schema's answer short of being valid.
        task = Task(_with_defaults(model, input), sampling, stop if input.schema is None else ())
        promised = await reply.check(task, model.schemas)
        prompt = await _render(model, task.input, ticket)
        if request.tokenize:
            ticket.prompt_ids = await _token_ids(model, prompt, ticket)
        shared = len(model.pool.replicas) > 1
        conversation = (request.session or ticket.session or opening(input)) if shared else None
        for number in range(request.n):
            ticket.usages.append(usage := Usage())
            lease = Lease(model, ticket, conversation)
            say = partial(_say, ticket, send, len(choices))
            choices.append(
                partial(_answer, lease, _reseeded(task, number), promised, prompt, usage, say)
            )
    return choices


async def _answer(
    lease: Lease,
    task: Task,
    promised: reply.Guarantees,
    prompt: Prompt | None,
    usage: Usage,
    say: reply.Say,
) -> None:
    model = lease.model
    with lease:
        if prompt and model.dialect:
            generation = Generation(lease, usage)
            finish = await reply.write(task, promised, prompt, model.dialect, generation, say)
        else:
            finish = await reply.verify(promised, lease.relay(task, usage), say)
    if finish.faults:
        model.count_call_faults(finish.faults)
    await say(finish)


def _say(ticket: Ticket, send: Send, index: int, event: Event) -> Awaitable[None]:
    if ticket.first_token is None:
        ticket.first_token = ticket.elapsed
    return send(index, event)


async def _render(model: Model, input: Chat | Completion, ticket: Ticket) -> Prompt | None:
    """None for an upstream that renders its own prompts."""
    if model.dialect is None:
        return None
    if isinstance(input, Completion):
        prompt = Prompt((input.prompt,) if isinstance(input.prompt, str) else input.prompt)
        refuse_enormous((*prompt.segments, input.suffix or ""), model.info)
        return prompt

    def find_controls(text: str) -> Awaitable[Collection[str]]:
        refuse_enormous((text,), model.info)
        return Lease(model, ticket).consult(lambda adapter: adapter.find_controls(text))

    return await model.dialect.prompt(input, find_controls)


async def _token_ids(model: Model, prompt: Prompt | None, ticket: Ticket) -> list[int]:
    if prompt is None:
        raise Unsupported("tokenize", "this model's upstream does not share its tokenizer")
    return await Lease(model, ticket).consult(lambda adapter: adapter.tokenize(prompt))


async def _fetch_images(gateway: Gateway, input: Chat | Completion) -> Chat | Completion:
    hosts = gateway.config.server.image_hosts
    return await images.inline(input, hosts) if isinstance(input, Chat) else input


def _with_defaults(model: Model, input: Chat | Completion) -> Chat | Completion:
    defaults = model.config.defaults
    if isinstance(input, Chat) and (defaults.reasoning_effort or defaults.chat_template_kwargs):
        return replace(
            input,
            reasoning_effort=input.reasoning_effort or defaults.reasoning_effort,
            template_kwargs=(defaults.chat_template_kwargs or {}) | input.template_kwargs,
        )
    return input


def _reseeded(task: Task, number: int) -> Task:
    if not number or task.sampling.seed is None:
        return task
    seed = (task.sampling.seed + number * SEED_STRIDE) % 2**63
    return replace(task, sampling=replace(task.sampling, seed=seed))
