"""Opening a database: its migrations, its version, and its place."""

import asyncio
import json
import stat
import subprocess
import sys
import time

import pytest
import structlog
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from modelyard.config import read_config
from modelyard.request.errors import ConfigError
from modelyard.store import Database, tables
from modelyard.store.migrate import VERSION, VERSION_TABLE
from modelyard.telemetry import Telemetry
from tests.parts.databases import Sqlite
from tests.parts.gateway import write_config
from tests.stored.calls import delete
from tests.team import sample

MODELS = {"a": {"adapter": "mlx", "model": "m"}}
OPEN_ON_CUE = """
import sys, alembic.command, psycopg
from modelyard.store.connections import Connections
print(flush=True)
input()
Connections(sys.argv[1]).close()
"""


async def migrate(location):
    database = Database(location, Telemetry(structlog.get_logger()))
    await database.open()
    await database.close()


async def test_the_migrations_make_the_tables_that_the_code_uses(database):
    await migrate(database.location)
    assert_present_format(database)


@pytest.mark.parametrize("version", range(1, int(VERSION) + 1))
async def test_a_sample_of_each_format_opens_whole(database, version, monkeypatch):
    stem = sample.SAMPLES / str(version) / type(database).__name__.lower()
    record = json.loads(stem.with_suffix(".json").read_text())
    handles, clock = record["handles"], time.time
    age = clock() - record["time"]
    monkeypatch.setattr(time, "time", lambda: clock() - age)  # so that nothing has expired
    sample.load(database, stem.with_suffix(".sql"))
    async with sample.running(database) as (gateway, engine):
        assert_present_format(database)
        answers = await sample.read(gateway, engine, handles)
        assert as_far_as(record["answers"], answers) == record["answers"]
        assert answers["statuses"] == {"ann": 200, "old": 200, "new": 200, "revoked": 401}
        for response_id in handles["responses"]:
            await delete(gateway, {"id": response_id}, handles["secrets"]["new"])
    assert database.execute("SELECT * FROM modelyard_response_data") == []


def as_far_as(old, new):
    """The new answer, less the fields that the old one lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def assert_present_format(database):
    engine = create_engine(database.engine_url)
    with engine.connect() as connection:
        options = {"version_table": VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == VERSION
        assert compare_metadata(context, tables.METADATA) == []
    engine.dispose()


@pytest.mark.real
def test_gateways_that_start_together_migrate_once(database):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    line = [sys.executable, "-c", OPEN_ON_CUE, database.location]
    processes = [subprocess.Popen(line, bufsize=0, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate(timeout=60)
    assert [process.returncode for process in processes] == [0] * 4
    assert database.execute("SELECT * FROM modelyard_version") == [("1",)]


async def test_a_database_of_a_newer_release_is_refused_untouched(database, start):
    await migrate(database.location)
    database.execute("UPDATE modelyard_version SET version_num = '2'")
    database.execute("DROP TABLE modelyard_keys")
    file = database.path if isinstance(database, Sqlite) else None
    before = file and file.read_bytes()
    with pytest.raises(ConfigError, match=r"format version 2, from a newer release"):
        async with start():
            pass
    assert (file and file.read_bytes()) == before
    assert database.execute("SELECT * FROM modelyard_version") == [("2",)]


async def test_a_sqlite_file_is_private_and_relative_to_the_config(tmp_path):
    path = write_config(tmp_path / "yard.yaml", MODELS, database="data %s?/yard.db")
    await migrate(read_config(path).server.database.get_secret_value())
    assert stat.S_IMODE((tmp_path / "data %s?/yard.db").stat().st_mode) == 0o600


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_the_usual_spellings_of_a_postgresql_url_are_one(tmp_path, scheme):
    path = write_config(tmp_path / "yard.yaml", MODELS, database=f"{scheme}://u:p@db/yard")
    assert read_config(path).server.database.get_secret_value() == "postgresql://u:p@db/yard"


@pytest.mark.parametrize(
    "location",
    ["mysql://u:hunter2@db/yard", "postgresql:/u:hunter2@db/yard", "host=db password=hunter2"],
)
def test_another_kind_of_address_is_not_taken_for_a_file_s_name(tmp_path, location):
    path = write_config(tmp_path / "yard.yaml", MODELS, database=location)
    with pytest.raises(ConfigError, match="SQLite file, or a postgresql") as failure:
        read_config(path)
    assert "hunter2" not in failure.value.message


@pytest.mark.parametrize("rest", ["hunter2@127.0.0.1:port", "a@127.0.0.1:1/hunter2@127.0.0.1"])
async def test_a_bad_url_is_refused_without_its_password(rest):
    with pytest.raises(ConfigError, match="percent-encoded") as failure:
        await migrate(f"postgresql://u:{rest}/yard")
    assert "hunter2" not in failure.value.message


async def test_the_database_can_t_change_in_a_reload(gateway, tmp_path):
    gateway.rewrite(MODELS, keys=[{"name": "k", "key": "k"}], database=str(tmp_path / "other.db"))
    with pytest.raises(ConfigError, match=r"server\.database can't change"):
        await gateway.daemon.app.reload()


@pytest.mark.real
async def test_without_a_database_nothing_is_opened_before_it_is_needed():
    script = "import sys, modelyard.cli.serve; sys.exit('sqlalchemy' in sys.modules)"
    finished = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", script])
    assert finished.returncode == 0
