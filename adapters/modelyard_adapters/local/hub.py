"""A model's files, from a folder or the Hugging Face hub. Everything here blocks."""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.local.failures import unloadable
from modelyard_adapters.local.options import LocalOptions
from modelyard_adapters.tasks import JSON

INDEX = "model.safetensors.index.json"
# Repositories often hold the same weights several times over. Unless an index names the files,
# the first form found is used.
WEIGHTS = (
    r"model(-\d+-of-\d+)?\.safetensors",
    r"[^/]+\.safetensors",
    r"pytorch_model[^/]*\.bin",
)
COMPANIONS = r"[^/]+\.(json|jinja|txt|model|tiktoken|spm)|(additional_chat_templates|\d+_\w+)/.+"
CODE = r"[^/]+\.py"


def read_json(path: Path) -> JSON:
    """One of a model's optional files."""
    return json.loads(path.read_bytes()) if path.is_file() else {}


class ModelSource:
    """The folder or hub repository that a model's settings name."""

    def __init__(self, settings: LocalOptions) -> None:
        self._settings = settings
        self._model = settings.model

    def fetch(self, *, weights: bool = True) -> Path:
        """The model's folder. What it lacks is downloaded first, with progress on stderr."""
        folder, files = self._list()
        chosen = self._weights(folder, files)
        if not chosen or "config.json" not in files:
            hint = "; GGUF needs the llama.cpp adapter" if "gguf" in str(files) else ""
            raise unloadable(f"{self._model} lacks config.json or safetensors weights{hint}")
        if folder:
            if (shard := re.search(r"-of-(\d+)\.", chosen[0])) and len(chosen) < int(shard[1]):
                raise unloadable(f"{self._model} lacks some of its weights; download it again")
            return folder
        wanted = f"{COMPANIONS}|{CODE}" if self._settings.trust_remote_code else COMPANIONS
        names = [name for name in files if re.fullmatch(wanted, name)]
        return download(self._model, names + chosen if weights else names, self._settings.revision)

    def peek(self) -> tuple[Path, int]:
        """The folder with at least the small files, and the bytes of the weights.

        An earlier download is used as it is. A newer revision's small files would take its place
        in the cache, and a machine that then went offline would have no weights.
        """
        with suppress(EngineDown):
            folder = self._downloaded(unloadable("it has not been downloaded"))
            earlier = ModelSource(self._settings.model_copy(update={"model": str(folder)}))
            return earlier.fetch(), earlier.size()
        return self.fetch(weights=False), self.size()

    def size(self) -> int:
        """The bytes of its weights."""
        folder, files = self._list()
        return sum(files[name] for name in self._weights(folder, files))

    def _weights(self, folder: Path | None, files: Collection[str]) -> list[str]:
        if INDEX in files:
            index = (folder or download(self._model, [INDEX], self._settings.revision)) / INDEX
            shards = _shards(index)
            # A converted model often keeps its original's index, whose files it doesn't have.
            if shards and shards.issubset(files):
                return sorted(shards)
        forms = ([name for name in files if re.fullmatch(form, name)] for form in WEIGHTS)
        return next(filter(None, forms), [])

    def _list(self) -> tuple[Path | None, dict[str, int]]:
        """The folder, unless the hub is to be asked for it, and the size of each file."""
        folder = Path(self._model)
        if not folder.is_absolute() and not folder.exists():
            try:
                with explaining_hub_errors(self._model):
                    return None, self._list_hub()
            except EngineDown as error:
                folder = self._downloaded(error)
        if not folder.is_dir():
            raise unloadable(f"{folder} is not a folder")
        paths = [*folder.iterdir(), *(folder / name for name in _shards(folder / INDEX))]
        return folder, {
            os.path.relpath(path, folder): path.stat().st_size for path in paths if path.is_file()
        }

    def _list_hub(self) -> dict[str, int]:
        from huggingface_hub import HfApi, RepoFile

        revision = self._settings.revision
        tree = HfApi().list_repo_tree(self._model, revision=revision, recursive=True)
        return {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}

    def _downloaded(self, otherwise: EngineDown) -> Path:
        """The folder of an earlier download, which serves when the hub is out of reach."""
        from huggingface_hub import try_to_load_from_cache

        with explaining_hub_errors(self._model):
            config = try_to_load_from_cache(
                self._model, "config.json", revision=self._settings.revision
            )
        if not isinstance(config, str):
            raise otherwise
        return Path(config).parent


def download(repository: str, patterns: list[str] | None, revision: str | None = None) -> Path:
    """Download a repository's files that match these patterns, or all, and return their folder."""
    from huggingface_hub import snapshot_download

    with explaining_hub_errors(repository):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))


def downloaded_since(moment: float, *sources: str) -> int | None:
    """The bytes that have reached the hub's cache, or None unless a file is still arriving.

    A source is a path, or starts with a repository's id. Any process may be doing the download.
    """
    repositories = {
        "--".join(source.split("/")[:2]) for source in sources if not Path(source).is_absolute()
    }
    arrived: dict[Path, int] = {}
    for repository in repositories:
        from huggingface_hub.constants import HF_HUB_CACHE

        for path in Path(HF_HUB_CACHE, f"models--{repository}", "blobs").glob("*"):
            with suppress(OSError):  # A file is renamed once it is whole.
                if (status := path.stat()).st_mtime >= moment:
                    arrived[path] = status.st_size
    is_arriving = any(path.suffix == ".incomplete" for path in arrived)
    return sum(arrived.values()) if is_arriving else None


@contextmanager
def explaining_hub_errors(source: str) -> Iterator[None]:
    """Says why the hub refused, and what to do about it."""
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        reason = "is gated: accept its terms on the hub, and set HF_TOKEN"
        raise unloadable(f"{source} {reason}") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        reason = "is neither a folder nor a model on the hub; if it is private, set HF_TOKEN"
        raise unloadable(f"{source} {reason}") from error
    except Exception as error:
        raise unloadable(f"{source} could not be downloaded: {error}") from error


def _shards(index: Path) -> set[str]:
    """The files that an index names, if there is one. They may lie in subfolders."""
    try:
        return set(read_json(index).get("weight_map", {}).values())
    except (AttributeError, TypeError, ValueError) as error:
        raise unloadable(f"{index} is damaged: {error}") from error
