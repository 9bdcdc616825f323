"""A fleet under traffic, with a mishap every few requests."""

import asyncio
import os
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from random import Random

import aiohttp

from modelyard.telemetry.log_queue import LogQueue
from modelyard.telemetry.logs import daemon_log
from tests.parts.gateway import serving, until
from tests.parts.plugin import ParrotSettings
from tests.parts.programs import free_port, listening, redis_server
from tests.soak import heavy, mishaps, slips
from tests.soak.engines import Engine
from tests.soak.fleet import KEYS, LIMITS, SERVER, TEAM, fleet
from tests.soak.traffic import judge, order

CLIENTS = 24
REQUESTS_A_MISHAP = 25
PATIENCE = 120
SHARED_CONTEXT = 1200
"""Room for one prompt that has tools, but not for two."""
ODDS = mishaps.ODDS | slips.ODDS | heavy.ODDS


class Chaos:
    """The seed fixes the requests and the mishaps. How they interleave is up to the machine."""

    def __init__(self, seed):
        self.seed = seed
        self.outcomes, self.mishaps = Counter(), Counter()
        self.deaf = []
        """The sockets of clients that never read."""
        self.redis, self.redis_port = ExitStack(), free_port()
        self.server = SERVER | {"redis": f"redis://127.0.0.1:{self.redis_port}"}
        self._deck = _deal(Random(seed))
        self._loaded = 0
        self._locks = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            stack.enter_context(self.redis)
            await self.start_redis()
            self.victims = [await enter(Engine(slots=4)) for _ in range(7)]
            self.engines = [*self.victims, await enter(Engine(slots=4, vision=True))]
            self.engines[4].shared, self.engines[4].context = True, SHARED_CONTEXT
            tap = stack.enter_context(self._log_to_a_pipe())
            models = fleet(self.engines)
            self.gateway = await enter(serving(models, keys=KEYS, tap=tap, **self.server))
            timeout = aiohttp.ClientTimeout(total=PATIENCE)
            # The gateway closes idle connections soon, and a client must not race it.
            links = aiohttp.TCPConnector(force_close=True)
            session = aiohttp.ClientSession(self.gateway.url, connector=links, timeout=timeout)
            self.http = await enter(session)
            yield self

    async def start_redis(self):
        self.redis.enter_context(redis_server(self.redis_port))
        await until(lambda: listening(self.redis_port))

    def alone(self, victim):
        """The lock under which mishaps befall this victim one at a time."""
        return self._locks[victim]

    async def run(self, numbers):
        numbers = iter(numbers)
        async with asyncio.TaskGroup() as group:
            for _ in range(CLIENTS):
                group.create_task(self._client(numbers, group))

    async def shut_down(self, numbers):
        """Drain and stop under these requests and a slow reader. Each must still get its reply."""
        running = self.gateway.state.requests.running
        async with asyncio.TaskGroup() as group:
            reader = group.create_task(slips.read_a_flood(self, 2, stream=False))
            await until(lambda: running or reader.done())
            orders = [order(Random(f"{self.seed}:{number}"), number) for number in numbers]
            ended = self._count_ended()
            replies = [group.create_task(self.send(order, TEAM)) for order in orders]
            await until(lambda: self._count_ended() + len(running) > ended + len(orders))
            await self.gateway.daemon.drain()
            await self.gateway.daemon.__aexit__()
        self.outcomes.update(reply.result() for reply in replies)

    async def send(self, order, key):
        headers = {"Authorization": f"Bearer {key['key']}"}
        async with self.http.post(order.path, json=order.body, headers=headers) as response:
            raw = await response.read()
        try:
            outcome = judge(order, response.status, raw)
        except Exception as error:
            raise AssertionError(f"{order} got {response.status} {raw}") from error
        assert response.status != 429 or "Retry-After" in response.headers
        if "Retry-After" in response.headers:
            await asyncio.sleep(0.05)  # or refusals, which are quick, would be most of the run
        return outcome

    async def _client(self, numbers, group):
        for number in numbers:
            random = Random(f"{self.seed}:{number}")
            if number and number % 5000 == 0:
                print(number, dict(self.outcomes))
            if number % REQUESTS_A_MISHAP == 0:
                self._audit()
                mishap = next(self._deck)
                self.mishaps[mishap.__name__] += 1
                group.create_task(mishap(self, Random(random.random())))
            stays = random.expovariate(30) if random.random() < 0.06 else None
            outcome = "left"
            with suppress(TimeoutError):
                async with asyncio.timeout(stays):
                    outcome = await self.send(order(random, number), random.choice(KEYS))
            assert stays or outcome != "left", f"request {number} hung"
            self.outcomes[outcome] += 1

    @contextmanager
    def _log_to_a_pipe(self):
        """A processor that also writes each line as the daemon does, to a pipe."""
        self.log_pipe, writing = os.pipe()
        os.set_blocking(self.log_pipe, False)
        queue = LogQueue(writing, lambda lines: None)
        log = daemon_log("info", queue)

        def tap(_, level, line):
            getattr(log, level)(**line)
            return line

        try:
            yield tap
        finally:
            os.close(self.log_pipe)
            queue.wait_until_written(10)
            os.close(writing)

    def _count_ended(self):
        return sum(line["event"] == "request" for line in self.gateway.logs)

    def _audit(self):
        """Check the records so far, and drop them, so that only the gateway can grow."""
        logs, running = self.gateway.logs, self.gateway.state.requests.running.values()
        bugs = [line["exception"] for line in logs if "exception" in line]
        assert not bugs, bugs[0]
        admitted = [context for context in running if context.key == "capped" and context.model]
        assert len(admitted) <= LIMITS["concurrent"]
        for entry in ParrotSettings.journal:
            self._loaded += 1 if entry[0] == "+" else -1
            assert self._loaded * 100 <= SERVER["memory_budget"]
        logs.clear()
        ParrotSettings.journal.clear()


def _deal(random):
    """Mishaps come from a shuffled deck, so that even a short run has every kind."""
    deck = list(Counter(ODDS).elements())
    while True:
        random.shuffle(deck)
        yield from deck
