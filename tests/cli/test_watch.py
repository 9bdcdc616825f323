"""`modelyard serve --watch`."""

import asyncio

import httpx
import pytest

from modelyard.cli import watch
from modelyard.cli.arguments import parse
from tests.parts.config_map import project
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import command, on, until, write_config


class Watched(watch.FileWatch):
    """Keeps what the file held at each change that was reported."""

    def __init__(self, path):
        self.readings, self.changes = 0, []
        super().__init__(path)
        self.task = asyncio.create_task(self.follow(self._note))

    async def settle(self):
        soon = self.readings + 4
        await until(lambda: self.readings >= soon)

    async def _note(self):
        self.changes.append(self._reported)

    def _read(self):
        self.readings += 1
        return super()._read()


@pytest.fixture
async def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.01)
    (tmp_path / "file").write_text("first")
    watched = Watched(tmp_path / "file")
    yield watched
    watched.task.cancel()


async def test_each_new_content_is_reported_once(watched, tmp_path):
    path = tmp_path / "file"
    steps = [path.touch, lambda: path.write_text("other"), path.unlink, path.touch]
    for step in steps:
        step()
        await watched.settle()
    assert watched.changes == [b"other", None, b""]


async def test_a_file_that_is_still_being_written_is_waited_for(watched, monkeypatch):
    readings = iter([b"", b"se", b"seco"])
    monkeypatch.setattr(watch.FileWatch, "_read", lambda _: next(readings, b"second"))
    await until(lambda: watched.changes)
    assert watched.changes == [b"second"]


@pytest.mark.real
async def test_a_config_maps_swap_reloads_and_a_bad_file_is_outlived(tmp_path):
    async with FakeLlama() as engine:

        def publish(name, **options):
            draft = write_config(tmp_path / "draft", {name: on(engine, **options)})
            project(tmp_path / "mount", {"yard.yaml": draft.read_text()})

        publish("old")
        service = command("--config", tmp_path / "mount/yard.yaml", "--watch")
        await asyncio.to_thread(service.start)
        try:
            publish("bad", slots=-1)
            await until(lambda: "config not reloaded" in service.log())
            publish("new")
            await until(lambda: "config reloaded" in service.log())
            async with httpx.AsyncClient() as http:
                listed = (await http.get(f"{service.url}/v1/models")).json()["data"]
        finally:
            service.kill()
    assert [model["id"] for model in listed] == ["new"]
    assert service.log().count("reloaded") == 2


@pytest.mark.parametrize(("value", "is_on"), [("True", True), ("1", True), ("false", False)])
def test_the_variable_is_a_switch(monkeypatch, value, is_on):
    monkeypatch.setenv("MODELYARD_WATCH", value)
    assert parse(["serve", "--config", "yard.yaml"]).watch is is_on


def test_isolation_that_is_switched_off_needs_no_model(monkeypatch):
    monkeypatch.setenv("MODELYARD_ISOLATED", "false")
    assert parse(["serve", "--config", "yard.yaml"]).isolated is False


def test_it_needs_a_file(capsys):
    with pytest.raises(SystemExit):
        parse(["serve", "model", "--watch"])
    assert "--watch goes with --config" in capsys.readouterr().err
