"""Real databases for tests, and the faults that they can have."""

import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
from sqlalchemy import create_engine, text

from tests.parts.programs import free_port, program


class PostgresServer:
    """It refuses to run as root."""

    def __init__(self):
        self.port = free_port()
        self._user = "nobody" if os.geteuid() == 0 else None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp())
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=yard", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, name):
        return f"postgresql://yard:hunter2@127.0.0.1:{self.port}/{name}"

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -F"
        self._run("pg_ctl", "start", "--log=log", f"--options={options}")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    def send(self, number):
        pid = (self._folder / "data/postmaster.pid").read_text().split()[0]
        server = psutil.Process(int(pid))
        for process in (server, *server.children()):
            with suppress(psutil.NoSuchProcess):  # a connection has closed
                process.send_signal(number)

    def _run(self, name, *arguments):
        command = [program(name), *arguments, "--pgdata=data"]
        quiet = {"stdout": subprocess.DEVNULL}
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, **quiet)


class SqlDatabase:
    """`location` is what `server.database` takes."""

    def execute(self, statement, rows=None):
        engine = create_engine(self.engine_url)
        try:
            with engine.begin() as connection:
                result = connection.execute(text(statement), rows)
                return [tuple(row) for row in result] if result.returns_rows else None
        finally:
            engine.dispose()


class Postgres(SqlDatabase):
    def __init__(self, server):
        self._server, self._name = server, f"test_{secrets.token_hex(4)}"
        server.execute(f"CREATE DATABASE {self._name}")
        self.location = server.url(self._name)
        self.engine_url = self.location.replace("postgresql:", "postgresql+psycopg:")

    @contextmanager
    def down(self):
        self._server.stop()
        try:
            yield
        finally:
            self._server.start()

    @contextmanager
    def hung(self):
        self._server.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.send(signal.SIGCONT)

    @contextmanager
    def full(self):
        """Hosted services make a full database read-only."""
        self._set_read_only("on")
        try:
            yield
        finally:
            self._set_read_only("off")

    def _set_read_only(self, state):
        self._server.execute(
            f"ALTER DATABASE {self._name} SET default_transaction_read_only = {state}"
        )
        self._server.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self._name}'"
        )


class Sqlite(SqlDatabase):
    def __init__(self, folder):
        self.path = folder / "state/modelyard.db"
        self.location = str(self.path)
        self.engine_url = f"sqlite:///{self.path}"

    @contextmanager
    def down(self):
        """A folder stands in its place. This is only for a database that nobody has open."""
        aside = self.path.rename(self.path.with_suffix(".aside"))
        self.path.mkdir()
        try:
            yield
        finally:
            self.path.rmdir()
            aside.rename(self.path)

    @contextmanager
    def hung(self):
        """Another program holds the lock for writing."""
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def full(self):
        """Every write fails, as on a full disk."""
        names = self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        triggers = {
            f"full_{name}_{verb}": f"BEFORE {verb} ON {name}"
            for (name,) in names
            for verb in ("INSERT", "UPDATE")
        }
        for trigger, when in triggers.items():
            self.execute(f"CREATE TRIGGER {trigger} {when} BEGIN SELECT zeroblob(1 << 40); END")
        try:
            yield
        finally:
            for trigger in triggers:
                self.execute(f"DROP TRIGGER {trigger}")
