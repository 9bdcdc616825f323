"""The keys that were made through the API. Only their digests are here."""

from dataclasses import asdict

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from modelyard.store.records import StoredKey
from modelyard.store.tables import KEYS, LAST_USES, REVOKED_KEYS


class Keys:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def all(self) -> list[StoredKey]:
        return [StoredKey(*row) for row in self._connection.execute(select(KEYS).order_by("name"))]

    def last_uses(self) -> dict[str, float]:
        """When each key was last used, by the key's id."""
        return {row.key_id: row.time for row in self._connection.execute(select(LAST_USES))}

    def lock(self, name: str) -> StoredKey | None:
        """The key, which nobody else can change until this transaction ends."""
        query = select(KEYS).where(KEYS.c.name == name).with_for_update()
        row = self._connection.execute(query).first()
        return StoredKey(*row) if row else None

    def add(self, key: StoredKey) -> bool:
        """Add a key. False if its name or secret is taken; the transaction must then be undone."""
        try:
            self._connection.execute(insert(KEYS).values(asdict(key)))
        except IntegrityError:
            return False
        return True

    def replace(self, key: StoredKey) -> None:
        self._connection.execute(update(KEYS).where(KEYS.c.id == key.id).values(asdict(key)))

    def remove(self, key: StoredKey) -> None:
        self._connection.execute(delete(KEYS).where(KEYS.c.id == key.id))
        self._connection.execute(delete(LAST_USES).where(LAST_USES.c.key_id == key.id))
        self._connection.execute(insert(REVOKED_KEYS).values(id=key.id))
