"""Connections to one database, and its migration. Everything here blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, StaticPool, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from modelyard.request.errors import ConfigError
from modelyard.store import migrate, tables
from modelyard.store.database import DatabaseDown
from modelyard.store.keys import Keys
from modelyard.store.responses import Responses
from modelyard.store.usage import Usage

# Without these, a server whose machine has vanished would hold a thread for many minutes.
POSTGRES_DEFAULTS = {
    "application_name": "modelyard",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
LOCK_SECONDS = 5
"""How long a write waits for another's lock. It must end before its caller tries again, or each
try would keep one more thread. A gateway that freezes loses its locks after twice as long."""
_SET_TIMEOUTS = text(
    "SELECT set_config('lock_timeout', :wait, true),"
    " set_config('idle_in_transaction_session_timeout', :idle, true)"
)


class Transaction:
    """The queries of one transaction, by subject."""

    def __init__(self, connection: Connection) -> None:
        self.keys = Keys(connection)
        self.usage = Usage(connection)
        self.responses = Responses(connection)


class Connections:
    """A pool of connections. Making it brings the database to this release's format."""

    def __init__(self, location: str | None) -> None:
        with _failures_as_down():
            self._engine = _engine(location)
        try:
            with self._begin(writes=True) as connection:
                if location:
                    migrate.upgrade(connection)
                else:
                    tables.METADATA.create_all(connection)
            self._use_write_ahead_log()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Transaction]:
        with self._begin(writes=writes) as connection:
            if writes and connection.dialect.name == "postgresql":
                timeouts = {"wait": f"{LOCK_SECONDS}s", "idle": f"{2 * LOCK_SECONDS}s"}
                connection.execute(_SET_TIMEOUTS, timeouts)
            yield Transaction(connection)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, *, writes: bool) -> Iterator[Connection]:
        with _failures_as_down(), self._engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                # A transaction that first reads and then writes can't wait for the lock.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    def _use_write_ahead_log(self) -> None:
        """Turn on SQLite's WAL, so that readers and the writer don't wait for each other."""
        if self._engine.dialect.name == "sqlite":
            # It fails if another gateway is opening the file, and then that one sets it.
            with suppress(DBAPIError), self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")


@contextmanager
def _failures_as_down() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        # Its own text has the statement, and the driver's later lines may quote a row.
        raise DatabaseDown(str(error.orig).partition("\n")[0]) from None
    except OSError as error:
        raise DatabaseDown(str(error)) from None


def _engine(location: str | None) -> Engine:
    if location and location.startswith("postgresql://"):
        return _postgres(location)
    options: dict[str, Any] = {"poolclass": StaticPool}
    if location:
        options = {}
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            Path(location).touch(mode=0o600, exist_ok=False)
    # The driver's own BEGIN is turned off, since it leaves out reads and changes of the schema.
    driver = {"isolation_level": None, "check_same_thread": False, "timeout": LOCK_SECONDS}
    url = URL.create("sqlite", database=location)
    engine = create_engine(url, connect_args=driver, **options)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # or deleted text stays in the file

    return engine


def _postgres(location: str) -> Engine:
    try:
        if location.count("@") > 1:  # The password's end would pass for a host, and be logged.
            raise ValueError
        url = make_url(location)
        url = url.set(drivername="postgresql+psycopg", query={**POSTGRES_DEFAULTS, **url.query})
        return create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise ConfigError("PostgreSQL needs an extra: pip install '.[postgres]'") from None
    except (ArgumentError, ValueError):
        raise ConfigError(
            "server.database should be as in postgresql://USER:PASSWORD@HOST:PORT/NAME, with any "
            "@, / or % in the user or password percent-encoded"
        ) from None
