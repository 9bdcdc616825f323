"""Kinds of value in the config, each accepted in the ways that people write it."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    HttpUrl,
    SecretStr,
    ValidationInfo,
)

from modelyard.prompt.template.sandbox import compile_template

T = TypeVar("T")
SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?", value)):
        raise ValueError("write a time as seconds, or as in 500ms, 5m, 2h or 1d")
    return float(match[1]) * SECONDS_IN[match[2] or "s"]


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("write a day or a time, as in 2027-01-31 or 2027-01-31T18:00Z") from None


def _database(secret: SecretStr, info: ValidationInfo) -> SecretStr:
    text = secret.get_secret_value().strip()
    scheme, is_url, rest = text.partition("://")
    if is_url and re.fullmatch(r"postgres(ql)?(\+\w+)?", scheme, re.IGNORECASE):
        return SecretStr(f"postgresql://{rest}")
    # A mistyped URL, or libpq's host=… form, would make an empty file with a password in its name.
    if is_url or text in ("", ":memory:") or re.match(r"postgres(ql)?:|\w+ ?=", text):
        raise ValueError("give the path of a SQLite file, or a postgresql:// URL")
    return SecretStr(str(_path(text, info).absolute()))


def _path(name: str, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    try:
        return folder / Path(name).expanduser()
    except RuntimeError:
        raise ValueError("no user has this name; a path in your own home starts with ~/") from None


def _origin(text: str) -> str:
    """An origin as a browser sends it: in lower case, without a path or a default port."""
    if text == "*":
        return text
    if "://" not in text:
        raise ValueError("an origin starts with its scheme, as in https://chat.example.com")
    if text.lower().startswith("http"):
        text = str(HttpUrl(text))
    return "/".join(text.lower().split("/")[:3])


def _template_source(name: str, info: ValidationInfo) -> str:
    try:
        source = _path(name, info).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"the template file can't be read ({error.strerror})") from None
    compile_template(source)
    return source


Name = Annotated[str, Field(min_length=1, max_length=200)]
Limit = Annotated[int, Field(gt=0), AfterValidator(lambda limit: min(limit, 2**63 - 1))]
"""A larger one could not be written as JSON, and is no more likely to be reached."""
Seconds = Annotated[float, Field(gt=0, le=10**8), BeforeValidator(_seconds)]
SecondsOrZero = Annotated[float, Field(ge=0, le=10**8), BeforeValidator(_seconds)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
"""In UTC, unless it gives an offset. A day stands for its start."""
DatabaseLocation = Annotated[SecretStr, AfterValidator(_database)]
"""An absolute path, or a URL, which may hold a password."""
Size = Annotated[ByteSize, Field(gt=0)]
Origin = Annotated[str, AfterValidator(_origin)]
TemplateFile = Annotated[str, AfterValidator(_template_source)]
"""Written as a path, and held as the file's text, so that a reload notices an edit."""
Many = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
"""A list, or its one item."""
