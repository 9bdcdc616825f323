"""The grammar of a job, written off the event loop and remembered."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from weakref import WeakValueDictionary

from cachetools import LRUCache

from modelyard_adapters.contract import Job
from modelyard_adapters.gbnf.patterns import write_pattern_grammar
from modelyard_adapters.gbnf.remainder import write_remainder
from modelyard_adapters.gbnf.rules import START
from modelyard_adapters.gbnf.schema import write_grammar
from modelyard_adapters.threads import Threads

_CACHE_CHARACTERS = 4 << 20

Verify = Callable[[str], Awaitable[None]]
"""Sees a constraint's rules when they are first written, and raises if they are of no use."""


def is_constrained(job: Job) -> bool:
    return job.schema is not None or job.pattern is not None


class Grammars:
    """A cache of the rules for recent schemas and patterns."""

    def __init__(self, *, counts_escapes: bool = True) -> None:
        self._counts_escapes = counts_escapes
        self._rules = LRUCache[bytes, str](_CACHE_CHARACTERS, len)
        """By the digest of their constraint, whose own size would not be counted."""
        self._writing: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._threads = Threads("grammars", 2)

    async def write(self, job: Job, verify: Verify | None = None) -> str:
        """The grammar for what the job has yet to write.

        It is empty if the job is free, or if its constraint can't begin with `job.begun`. The rest
        is then free too, and the gateway's validation judges it all.
        """
        if not is_constrained(job):
            return ""
        constraint = job.pattern if job.schema is None else job.schema
        key = sha256(json.dumps(constraint).encode()).digest()
        # A request's choices all come with the same constraint. One writes it for the rest.
        async with self._writing.setdefault(key, asyncio.Lock()):
            if (rules := self._rules.get(key)) is None:
                rules = await self._threads.run(self._write_rules, job)
                if verify:
                    await verify(rules)
                with suppress(ValueError):  # They are larger than the whole cache.
                    self._rules[key] = rules
        if job.begun:
            return await self._threads.run(write_remainder, rules, job.begun)
        return f"root ::= {START}{rules}"

    def _write_rules(self, job: Job) -> str:
        if job.schema is not None:
            return write_grammar(job.schema, counts_escapes=self._counts_escapes)
        return write_pattern_grammar(job.pattern or "")
