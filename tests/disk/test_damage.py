"""Whatever happens to the files or the disk, a request gets the reply that it would have got."""

import errno
import os
import shutil

import pytest
from safetensors.numpy import save_file

from modelyard_adapters.local.disk import format
from tests.disk.restarting import WHOLE_BLOCKS, ask, assert_same, files, loaded, once
from tests.parts import architectures
from tests.parts.gateway import until
from tests.parts.local import noise

pytestmark = pytest.mark.real


def rewrite(change):
    return lambda path, _: path.write_bytes(change(path.read_bytes()))


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def replace_with(make):
    def damage(path, other):
        path.unlink()
        make(path, other)

    return damage


DAMAGE = {
    "missing": lambda path, _: path.unlink(),
    "empty": rewrite(lambda _: b""),
    "torn": rewrite(lambda data: data[: len(data) // 2]),
    "zeros after a power cut": rewrite(lambda data: data[:-4096] + bytes(4096)),
    "a flipped bit": rewrite(lambda data: flip(data, len(data) - 100)),
    "a flipped bit in the header": rewrite(lambda data: flip(data, data.index(b"block/0.1") + 8)),
    "another type": rewrite(lambda data: data.replace(b'"U8"', b'"I8"', 1)),
    "another version": rewrite(lambda data: data.replace(b'"version":"1"', b'"version":"2"')),
    "text": rewrite(lambda _: b"These are not tensors.\n" * 100),
    "foreign tensors": lambda path, _: save_file({}, path),
    "another block": lambda path, other: shutil.copy(other, path),
    "a link": replace_with(lambda path, other: path.symlink_to(other)),
    "a pipe": replace_with(lambda path, _: os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_block_is_computed_and_written_again(tmp_path, damage):
    first = await once(tmp_path)
    blocks = files(tmp_path)
    DAMAGE[damage](blocks[2], blocks[1])
    assert_same(await once(tmp_path), first, 256)
    assert_same(await once(tmp_path), first, WHOLE_BLOCKS)


@pytest.mark.parametrize(("kind", "index"), [("checkpoint", 2), ("block", 3)])
async def test_a_hybrid_model_falls_back_to_an_earlier_checkpoint(tmp_path, kind, index):
    model, prompt = architectures.folder("qwen3_5_text"), noise(600)
    await once(tmp_path, model, prompt[:300])
    first = await once(tmp_path, model)
    DAMAGE["a flipped bit"](files(tmp_path, kind)[index], None)
    assert_same(await once(tmp_path, model), first, 284)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
async def test_a_disk_that_takes_nothing_is_logged_once_and_still_read(
    tmp_path, monkeypatch, caplog, code
):
    first, expected = await once(tmp_path), await once(None, None, noise(600, seed=1))

    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(format, "save_file", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    async with loaded(tmp_path) as adapter:
        assert_same(await ask(adapter, noise(600, seed=1)), expected, 0)
        await until(lambda: adapter.engine.statistics()["disk_cache_errors"])
        assert_same(await ask(adapter), first, WHOLE_BLOCKS)
    assert caplog.text.count(os.strerror(code)) == 1


async def test_a_path_that_cannot_be_a_folder_costs_no_request(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert_same(await once(tmp_path / "file"), await once(None), 0)
    assert "File exists" in caplog.text


async def test_another_users_folder_is_not_used(tmp_path, monkeypatch, caplog):
    first = await once(tmp_path)
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert_same(await once(tmp_path), first, 0)
    assert "belongs to another user" in caplog.text


async def test_a_folder_that_is_deleted_under_a_model_is_filled_again(tmp_path):
    async with loaded(cache := tmp_path / "cache") as adapter:
        first = await ask(adapter)
        await until(lambda: adapter.engine.statistics()["disk_cache_written_bytes"] > 4 * 2**16)
        shutil.rmtree(cache)
        await ask(adapter)
    assert_same(await once(cache), first, WHOLE_BLOCKS)
