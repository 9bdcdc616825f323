"""An adapter's part of a model's config, and the kinds of value that adapters share."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    ValidationError,
    ValidationInfo,
)

from modelyard_adapters.contract import Adapter

MakeAdapter = Callable[[], Adapter]
Lookup = Callable[[], Awaitable[Mapping[str, MakeAdapter]]]
"""Gives the replicas that there are now, by name, and a way to make each one's adapter."""


class Section(BaseModel):
    """A mapping in the config file."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class Settings(Section):
    """The keys that one adapter adds to a model. The registry names a subclass of this."""

    @abstractmethod
    def replicas(self) -> Mapping[str, Adapter]:
        """An unloaded adapter for each replica, by a name that every gateway would agree on."""

    def lookups(self) -> Mapping[str, Lookup]:
        """Those names in `replicas` that each stand for a changing set, and how to find it."""
        return {}

    @property
    def local(self) -> bool:
        """Whether the model takes this machine's memory, and so is loaded only on demand."""
        return False

    def download_files(self) -> Sequence[Path]:
        """Download what a load would, for `modelyard pull`, and return where it is. This blocks."""
        return ()

    def downloaded_since(self, moment: float) -> int | None:
        """The bytes that have come since a `time.time()`, if more are coming. This blocks."""
        return None


def _absolute(path: str, info: ValidationInfo) -> str:
    folder: Path = (info.context or {}).get("folder", Path())
    return str((folder / Path(path).expanduser()).absolute())


def _locate(source: str, info: ValidationInfo) -> str:
    path = Path(_absolute(source, info))
    return str(path) if path.exists() or source.startswith((".", "~")) else source


def check_url(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("a URL starts with http:// or https://")
    try:
        parts = HttpUrl(url)
    except ValidationError as error:  # Its own text would quote the URL, and any password in it.
        raise ValueError(error.errors()[0]["msg"]) from None
    if parts.username or parts.query or parts.fragment:
        raise ValueError("a URL takes no user, query or fragment; a key goes in api_key")
    return str(parts).rstrip("/")


Source = Annotated[str, Field(min_length=1), AfterValidator(_locate)]
"""A hub id, or a path, which is made absolute from the config file's folder."""

Location = Annotated[str, Field(min_length=1), AfterValidator(_absolute)]
"""A path that need not exist yet, which is made absolute in the same way."""

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]
"""A list that is not empty, or one string that stands for a list of itself."""

URLs = OneOrMore[Annotated[str, AfterValidator(check_url)]]
"""One URL or a list, without trailing slashes."""
