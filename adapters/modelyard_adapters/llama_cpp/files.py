"""GGUF files, on disk or on the Hugging Face hub. Everything here blocks."""

import re
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.hub import explaining_hub_errors

_SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")


def fetch(source: str) -> list[Path]:
    """The file at a path or at `owner/repository/file`, and then its other shards."""
    if on_hub := _on_hub(source):
        from huggingface_hub import hf_hub_download

        with explaining_hub_errors(source):
            return [Path(hf_hub_download(*shard)) for shard in on_hub]
    paths = [Path(name) for name in _shards(source)]
    for path in paths:
        if not path.is_file():
            raise unloadable(f"{path} is no file; one on the hub is owner/repository/file.gguf")
    return paths


def open_shards(source: str) -> Iterator[tuple[BinaryIO, int]]:
    """Each shard in turn, with its size. One that is only on the hub is read there in parts."""
    if not (on_hub := _on_hub(source)):
        for path in fetch(source):
            yield from _open(path)
        return
    from huggingface_hub import HfFileSystem, try_to_load_from_cache

    for repository, name in on_hub:
        with explaining_hub_errors(source):
            if isinstance(cached := try_to_load_from_cache(repository, name), str):
                yield from _open(Path(cached))
            else:
                with HfFileSystem(skip_instance_cache=True).open(f"{repository}/{name}") as file:
                    yield BufferedReader(file), file.size  # Its own reads are slow to call.


def _open(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    with path.open("rb") as file:
        yield file, path.stat().st_size


def _on_hub(source: str) -> list[tuple[str, str]]:
    """The repository and the name of each shard, or nothing if the source is a path."""
    first, steps = Path(_shards(source)[0]), source.split("/", 2)
    if first.is_absolute() or first.exists() or len(steps) < 3:
        return []
    return [("/".join(steps[:2]), name) for name in _shards(steps[2])]


def _shards(name: str) -> list[str]:
    if not (found := _SHARD.search(name)):
        return [name]
    return [_SHARD.sub(f"-{n + 1:05}-of-{found[1]}", name) for n in range(int(found[1]) or 1)]
