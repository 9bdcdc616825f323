"""The one memory budget that all local models share."""

import asyncio
from typing import Protocol

from modelyard.routing.reclaimer import Reclaimer
from modelyard_adapters.errors import EngineDown


class Tenant(Protocol):
    """A model that has a share of the budget, and can be unloaded to give it up."""

    users: int
    last_used: float

    async def unload(self, reason: str) -> None:
        """Let running requests finish, unload, and leave the budget."""


class MemoryBudget:
    """Gives each local model a share of `memory_budget`, and unloads others to make it fit."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self.tenants: dict[Tenant, int] = {}
        self.reclaimer = Reclaimer()
        self._turn = asyncio.Lock()  # first come, first served, so a large model can't starve

    async def reserve(self, tenant: Tenant, size: int) -> None:
        """Take a share. Idle models are unloaded first, and the least recently used of those."""
        if self.limit is not None and size > self.limit:
            detail = f"it needs {size:,} bytes, and memory_budget is {self.limit:,}"
            raise EngineDown("The model is larger than the memory budget.", detail=detail)
        async with self._turn:
            while self.tenants and self.limit and sum(self.tenants.values()) + size > self.limit:
                victim = min(self.tenants, key=lambda other: (other.users > 0, other.last_used))
                await victim.unload("memory")
            self.tenants[tenant] = size

    def left_for(self, tenant: Tenant) -> int | None:
        """The budget, less all the other tenants' shares."""
        taken = sum(size for other, size in self.tenants.items() if other is not tenant)
        return None if self.limit is None else self.limit - taken

    def release(self, tenant: Tenant) -> None:
        self.tenants.pop(tenant, None)
