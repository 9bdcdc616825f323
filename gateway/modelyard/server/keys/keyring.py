"""Every key that is in force, in memory, so that no request waits for the database."""

from __future__ import annotations

import asyncio
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from modelyard.config import Key
from modelyard.config.reader import read_section
from modelyard.store import Database, DatabaseDown
from modelyard.store.records import StoredKey
from modelyard.telemetry import Telemetry
from modelyard_adapters.errors import InvalidRequest

if TYPE_CHECKING:
    from modelyard.store.keys import Keys

T = TypeVar("T")
REFRESH_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Identity:
    """A key that is in force, and where it comes from."""

    key: Key
    id: str
    """What owns the key's data. A later key of the same name has another."""
    stored: StoredKey | None = None
    """None for a key of the config file."""
    problem: str | None = None
    """Why this release can't read its settings. It is then refused, since they may restrict it."""

    @classmethod
    def of_file(cls, key: Key) -> Identity:
        return cls(key, hashlib.sha256(b"key id" + key.digest).hexdigest()[:32])

    @classmethod
    def of_stored(cls, stored: StoredKey) -> Identity:
        fields = {"name": stored.name, "sha256": stored.sha256, **stored.settings}
        try:
            return cls(read_section(Key, fields), stored.id, stored)
        except InvalidRequest as error:
            unusable = Key.model_construct(name=stored.name, sha256=stored.sha256, models=())
            return cls(unusable, stored.id, stored, error.message)


class Keyring:
    """The config file's keys and the database's, by the digests of their secrets."""

    def __init__(self, database: Database, telemetry: Telemetry) -> None:
        self.complete = not database.durable
        """False until the database's keys have been read."""
        self.ever_had_keys = False
        self._database = database
        self._telemetry = telemetry
        self._stored: list[Identity] = []
        self._syncing = asyncio.Lock()  # An earlier reading must not land after a later one.
        self.set_file_keys(())

    @property
    def identities(self) -> list[Identity]:
        return [*self._file, *self._stored]

    def find(self, secret: str) -> Identity | None:
        digest = hashlib.sha256(secret.strip().encode(errors="replace")).digest()
        identity, until = self._by_digest.get(digest, (None, math.inf))
        return identity if time.time() < until else None

    def set_file_keys(self, keys: Sequence[Key]) -> None:
        self._file = [Identity.of_file(key) for key in keys]
        self._index()

    async def refresh(self) -> None:
        async with self._syncing:
            self._adopt(await self._database.read(lambda store: store.keys.all()))

    async def change(self, work: Callable[[Keys], T]) -> T:
        """Change the stored keys. On this gateway, the change is in force once this returns."""
        async with self._syncing:
            result, stored = await self._database.write(
                lambda store: (work(store.keys), store.keys.all())
            )
            self._adopt(stored)
        return result

    async def follow(self) -> None:
        """Take up other gateways' changes, until cancelled."""
        while self._database.durable:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(DatabaseDown):  # The keys that are known go on working.
                await self.refresh()

    def _adopt(self, keys: list[StoredKey]) -> None:
        """Take these as the stored keys. Only those that are new or changed are parsed."""
        if keys != [identity.stored for identity in self._stored]:
            known = {each.id: each for each in self._stored}
            self._stored = [
                known[key.id]
                if key.id in known and known[key.id].stored == key
                else self._read(key)
                for key in keys
            ]
            self._index()
        self.complete = True

    def _read(self, stored: StoredKey) -> Identity:
        identity = Identity.of_stored(stored)
        if identity.problem:
            self._telemetry.log.warning("key unusable", key=stored.name, reason=identity.problem)
        return identity

    def _index(self) -> None:
        """Map each digest to its key, and to the time until which that secret works."""
        self._by_digest: dict[bytes, tuple[Identity, float]] = {}
        for identity in self._stored:
            if (stored := identity.stored) and stored.previous_sha256 and stored.previous_expires:
                previous = bytes.fromhex(stored.previous_sha256)
                self._by_digest[previous] = identity, stored.previous_expires
        for identity in (*self._stored, *self._file):
            self._by_digest[identity.key.digest] = identity, math.inf
        self.ever_had_keys |= bool(self._by_digest)
