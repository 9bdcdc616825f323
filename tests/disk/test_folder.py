"""The format of the files, and which of them a full folder keeps."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors import safe_open

from modelyard_adapters.local.disk import format
from modelyard_adapters.local.disk.folder import Folder
from modelyard_adapters.local.disk.format import Address
from modelyard_adapters.local.runner import Exported
from tests.disk.restarting import PROMPT, assert_same, files, once
from tests.parts import architectures
from tests.parts.local import noise

pytestmark = pytest.mark.real

BLOCK = {"block": Exported({"keys": np.zeros(100_000, np.uint8)}, {})}


def chain(name, length):
    addresses = [Address(name.encode())]
    for _ in range(length):
        addresses.append(addresses[-1].child(bytes(8 * 128)))
    return addresses[1:]


def size(folder):
    return sum(path.stat().st_size for path in files(folder))


def header(path):
    with safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name).shape for name in file.offset_keys()}


def test_version_1_names_and_checks_its_files_like_this(tmp_path):
    """If this has to change, so does `VERSION`."""
    tokens = np.array([1, 2, -3], np.int64).tobytes()
    address = Address(b"model").child(tokens, "checkpoint")
    digest = hashlib.sha256(b"model" + tokens).hexdigest()
    assert address.name == f"checkpoint-3-{digest}.safetensors"
    state = Exported({"a": np.arange(6, dtype=np.uint8).reshape(2, 3)}, {"shift": 4})
    format.write(tmp_path / address.name, {"checkpoint": state})
    assert header(tmp_path / address.name) == (
        {"version": "1", "parts": '{"checkpoint": {"shift": 4}}', "crc32": "f65ec977"},
        {"checkpoint/a": (2, 3)},
    )


async def test_version_1_lays_out_a_transformers_state_like_this(tmp_path):
    await once(tmp_path, architectures.folder("qwen3_5_text"))
    metadata, shapes = header(files(tmp_path, "checkpoint")[0])
    assert json.loads(metadata["parts"]) == {
        "block": {"buffers": [{"pool": 0}]},
        "checkpoint": {"buffers": [{"recurrent": ["float32", "float32"]}]},
    }
    assert shapes == {
        "block/0.0": (2, 128, 64),
        "block/0.1": (2, 128, 64),
        "checkpoint/0.0": (1, 128, 16),
        "checkpoint/0.1": (1, 4, 16, 64),
    }


def test_the_least_recently_used_goes_first_and_from_its_end(tmp_path):
    folder = Folder(tmp_path, 650_000)
    first, second, third = chain("first", 3), chain("second", 3), chain("third", 2)
    for used, addresses in [(1, first), (2, second)]:
        for address in addresses:
            folder.write(address, BLOCK, used * 10**9)
    assert folder.touch(dict.fromkeys([*first, third[0]], 3 * 10**9)) == {third[0]}
    for address in third:
        folder.write(address, BLOCK, 4 * 10**9)
    assert not folder.write(second[1], BLOCK, 2 * 10**9)
    assert folder.names() == {address.name for address in [*first, second[0], *third]}


def test_only_its_own_files_are_deleted(tmp_path):
    folder = Folder(tmp_path, 250_000)
    folder.names()
    others = [tmp_path / "notes", folder.path / "model.safetensors", folder.path / "block-1.txt"]
    abandoned, being_written = folder.path / ".tmpAb12Cd", folder.path / ".tmpEf34Gh"
    for path in [*others, abandoned]:
        path.write_bytes(bytes(300_000))
        os.utime(path, (0, 0))
    being_written.touch()
    for used, address in enumerate(chain("model", 5)):
        assert folder.write(address, BLOCK, used * 10**9)
    assert all(path.exists() for path in [*others, being_written])
    assert not abandoned.exists()


def test_writers_that_share_a_folder_share_its_size(tmp_path):
    def fill(name):
        folder = Folder(tmp_path, 3_200_000)
        for used, address in enumerate(chain("both", 20) + chain(name, 60)):
            folder.write(address, BLOCK, used * 10**9)

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, ["one", "other"]))
    assert 2_800_000 < size(tmp_path) <= 3_200_000 + 101_000
    assert all(format.read(path) for path in files(tmp_path))


async def test_a_small_cache_keeps_the_start_of_the_latest_prompt(tmp_path):
    await once(tmp_path, None, noise(600, seed=1), size="220KB")
    first = await once(tmp_path, None, PROMPT, size="220KB")
    assert size(tmp_path) <= 220_000
    assert_same(await once(tmp_path, size="220KB"), first, 384)
