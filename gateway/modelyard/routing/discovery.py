"""Find the replicas that a name stands for, by looking it up again and again."""

import asyncio
from collections.abc import Mapping

from modelyard.routing.pool import Pool
from modelyard.routing.replica import Admit, Replica, as_failure
from modelyard.telemetry import Telemetry
from modelyard_adapters.contract import Adapter
from modelyard_adapters.errors import ModelyardError
from modelyard_adapters.settings import Lookup, MakeAdapter

LOOKUP_INTERVAL = 3.0


class Discovery(Replica):
    """Keeps a pool's replicas in step with the servers that one name resolves to.

    Until the name first resolves, it stands in the pool itself, as a replica that is loading or
    down. So requests wait for the first lookup, and its failure shows wherever a replica's does.
    """

    def __init__(
        self,
        model: str,
        name: str,
        adapter: Adapter,
        lookup: Lookup,
        pool: Pool,
        telemetry: Telemetry,
    ) -> None:
        """The `adapter` is never loaded."""
        super().__init__(model, name, adapter, None, telemetry)
        self._lookup = lookup
        self._pool = pool
        self._telemetry = telemetry
        self._supervisors: dict[Replica, asyncio.Task[None]] = {}
        """One for each replica that it has found, including those that are leaving."""

    async def supervise(self, admit: Admit) -> None:
        """Follow the name, and supervise its replicas, until cancelled."""
        self._become("loading")
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._close_finished()
                try:
                    found = await self._lookup()
                except Exception as error:
                    self._note_failed_lookup(as_failure(error))
                else:
                    self.failure = None
                    # The new join before the old leave, so that the queue never finds nobody.
                    self._recall_returned(found)
                    self._supervisors |= {
                        replica: tasks.create_task(replica.supervise(admit))
                        for replica in self._add_new(found)
                    }
                    self._dismiss_missing(found)
                await asyncio.sleep(LOOKUP_INTERVAL)

    def _add_new(self, found: Mapping[str, MakeAdapter]) -> list[Replica]:
        """Add a replica for each server that the pool doesn't already have under any name."""
        pool = self._pool
        known = {replica.name for replica in (*pool.replicas, *pool.leaving)}
        added = [
            Replica(self.model, name, make_adapter(), None, self._telemetry)
            for name, make_adapter in found.items()
            if name not in known
        ]
        for replica in added:
            replica.state = "loading"  # Its supervisor has yet to start.
        pool.add(added, replacing=self)
        for replica in added:
            self._log.info("replica joined", replica=replica.name, index=replica.index)
        return added

    def _recall_returned(self, found: Mapping[str, MakeAdapter]) -> None:
        for replica in self._supervisors:
            if replica.is_leaving and replica.name in found:
                self._pool.recall(replica)
                self._log.info("replica joined", replica=replica.name, index=replica.index)

    def _dismiss_missing(self, found: Mapping[str, MakeAdapter]) -> None:
        for replica in self._supervisors:
            if not replica.is_leaving and replica.name not in found:
                self._pool.dismiss(replica)
                self._log.info("replica leaving", replica=replica.name, requests=replica.busy)

    def _close_finished(self) -> None:
        """Close the leaving replicas that have no requests left.

        Until then they are probed, so that the streams of one that freezes can move.
        """
        for replica in [each for each in self._supervisors if each.is_leaving and not each.busy]:
            self._supervisors.pop(replica).cancel()
            self._pool.leaving.remove(replica)

    def _note_failed_lookup(self, error: ModelyardError) -> None:
        """Report the failure, but keep the replicas. If they are gone, their probes will say so."""
        if self.failure is None or self.failure.reason != error.reason:
            self._log.warning("lookup failed", reason=error.reason)
        self.failure = error
        self._become("down")
