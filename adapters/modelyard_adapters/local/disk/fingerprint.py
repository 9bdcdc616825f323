"""A digest of all that a model's state depends on, besides its tokens."""

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from modelyard_adapters.local.disk.format import NAME, VERSION
from modelyard_adapters.local.options import LocalOptions
from modelyard_adapters.local.runner import ModelRunner

MODEL_SUFFIXES = {".safetensors", ".bin", ".gguf", ".npz", ".pt", ".pth", ".json", ".py"}
SMALL_FILE_BYTES = 16 * 2**20
SAMPLES = 64
SAMPLE_BYTES = 2**14
# Every other option counts, so that a new one can't be forgotten.
IRRELEVANT_OPTIONS = {
    *("model", "revision", "device", "device_map", "isolated"),
    *("slots", "prefix_cache", "disk_cache", "speculation", "kind"),
}


def fingerprint(files: Mapping[str, str], options: LocalOptions, runner: ModelRunner) -> bytes:
    chosen = options.model_dump(exclude=IRRELEVANT_OPTIONS)
    facts = [VERSION, files, chosen, runner.footprint.block_size, runner.state_format()]
    return sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).digest()


def identify_files(folder: Path) -> dict[str, str]:
    """A digest of each of a model's weights, adapters, configs and modules, by its name."""
    paths = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    return {
        str(path.relative_to(folder)): _identify(path)
        for path in paths
        if path.suffix in MODEL_SUFFIXES and not NAME.fullmatch(path.name)
        if os.access(path, os.R_OK) and path.is_file()
    }


def _identify(path: Path) -> str:
    """A digest of a small file's contents, or of a large one's size, time and samples.

    The time alone would not do, since some tools give every file the same one.
    """
    status = path.stat()
    if status.st_size <= SMALL_FILE_BYTES:
        return sha256(path.read_bytes()).hexdigest()
    digest = sha256(f"{status.st_size} {status.st_mtime_ns}".encode())
    with path.open("rb") as file:
        for index in range(SAMPLES):
            file.seek((status.st_size - SAMPLE_BYTES) * index // (SAMPLES - 1))
            digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()
