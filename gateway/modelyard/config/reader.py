"""From a file and the command line's overrides to a `Config`, or to a `ConfigError`."""

import re
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from modelyard.config.document import Document
from modelyard.config.schema import Config, Defaults, Key, Limits, ModelConfig, Server
from modelyard.prompt.roles import Roles
from modelyard.request.errors import ConfigError
from modelyard.request.validation import FieldError, Location, locate, suggestion
from modelyard_adapters import registry
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.settings import Section
from modelyard_adapters.tasks import JSON

S = TypeVar("S", bound=Section)
SECTIONS: dict[str, type[Section]] = {
    "the top level": Config,
    "server": Server,
    "a key": Key,
    "limits": Limits,
    "a model": ModelConfig,
    "defaults": Defaults,
    "roles": Roles,
}
SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "but got '{'": "inside [ ] or { }, put quotes around ${...}",
    "'`'": "remove the Markdown fence",
    "mapping values": "check the indent, and that a space follows each colon here and on the "
    "line above",
    "escape": "put a Windows path in single quotes",
    "alias": "put quotes around a value that starts with *",
}
NO_BREAK_AFTER_KEY = re.compile(rb"[ -]*[\w.-]+:\xc2\xa0")
"""Web pages give such text. YAML reads it as part of a value, and then blames another line."""


def read_config(
    path: Path | None, overrides: JSON | None = None, *, only_models: bool = False
) -> Config:
    """Read and check a config file, or raise a `ConfigError` that lists what is wrong with it.

    `overrides` holds keys of `server`, and entries of `models`, that replace the file's.

    `only_models` leaves out all that may hold a secret, whose variables then need not be set.
    """
    try:
        source = path.read_bytes() if path else b""
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    try:
        document = _parse(source, path)
        if only_models:
            document.drop(_may_hold_a_secret)
        return _validate(document, path, overrides)
    except ConfigError as error:
        causes = [
            f"{path}:{number}: a non-breaking space follows the colon; use a plain one"
            for number, line in enumerate(source.splitlines(), 1)
            if NO_BREAK_AFTER_KEY.match(line)
        ]
        raise ConfigError("\n".join([*causes, error.message])) from None


def _may_hold_a_secret(location: Location) -> bool:
    match location:
        case ("server" | "keys", *_):
            return True
        case ("models", _, "api_key" | "headers" | "extra_body" | "proxy", *_):
            return True
    return False


def _validate(document: Document, path: Path | None, overrides: JSON | None) -> Config:
    """Validate the data, and again for as long as `_reread` can mend any of the errors."""
    data, field_errors = document.data, document.field_errors
    if isinstance(data, dict):
        for section, values in (overrides or {}).items():
            if values and isinstance(written := data.get(section) or {}, dict):
                data[section] = written | values
    while not field_errors:
        try:
            config = Config.model_validate(
                data, context={"folder": path.parent if path else Path()}
            )
        except ValidationError as failure:
            errors = failure.errors()
            if not any([_reread(error, document) for error in errors]):  # noqa: C419  (all must run)
                field_errors = [_explain(error, data) for error in errors]
        else:
            if not (field_errors := list(config.field_errors())):
                return config
    raise ConfigError("\n".join(_tell(field_error, path, document) for field_error in field_errors))


def read_section(section: type[S], fields: JSON) -> S:
    """A section that a request gives in JSON, as strictly as the file would."""
    try:
        return section.model_validate(fields)
    except ValidationError as failure:
        error = failure.errors()[0]
    found = locate(error, fields)
    problem = found.problem
    if error["type"] == "extra_forbidden":
        *outer, name = found.location
        known = (SECTIONS[str(outer[-1])] if outer else section).model_fields
        problem = f"this field is unknown; {suggestion(name, known)}"
    raise InvalidRequest(": ".join(filter(None, (found.field, problem))), param=found.field or None)


def _parse(source: bytes, path: Path | None) -> Document:
    try:
        return Document(source)
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and so perhaps a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hints = [hint for sign, hint in SYNTAX_HINTS.items() if sign in problem]
        raise ConfigError("; ".join([f"{path}:{line}: {problem}", *hints])) from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path}: {error.reason}; save the file as UTF-8") from None
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise ConfigError(f"{path}: a value can't be read as YAML ({error!r:.100})") from None


def _reread(error: ErrorDetails, document: Document) -> bool:
    """Undo YAML's guess where it was wrong, and say whether that changed anything.

    A key with nothing after it is left out, and `3.10` or `no` is text where text is wanted.
    """
    location = locate(error, document.data).location
    node = document.nodes.get(location)
    if not location or not isinstance(node, yaml.ScalarNode) or error["type"] == "extra_forbidden":
        return False
    parent: Any = reduce(getitem, location[:-1], document.data)
    if error["input"] is None and isinstance(parent, dict) and location[:-1] != ("models",):
        del parent[location[-1]]
    elif error["type"] == "string_type" and isinstance(error["input"], int | float):
        parent[location[-1]] = node.value
    else:
        return False
    del document.nodes[location]
    return True


def _explain(error: ErrorDetails, data: Any) -> FieldError:
    field_error = locate(error, data)
    if error["type"] != "extra_forbidden":
        return field_error
    name, known = field_error.location[-1], _known_keys(field_error.location[:-1], data)
    homes = [home for home, section in SECTIONS.items() if name in section.model_fields]
    fix = f"it belongs under {homes[0]}" if homes else suggestion(name, known)
    return FieldError(field_error.location, f"this key is unknown here; {fix}")


def _known_keys(location: Location, data: Any) -> list[str]:
    match location:
        case ("models", str(name)):
            own = registry.find(data["models"][name]["adapter"]).model_fields
            return [key for key in (*own, *ModelConfig.model_fields) if key != "settings"]
        case ("keys", int()):
            return list(Key.model_fields)
    with suppress(KeyError):
        return list(SECTIONS[str(location[-1]) if location else "the top level"].model_fields)
    return []


def _tell(field_error: FieldError, path: Path | None, document: Document) -> str:
    line = document.line(field_error.location)
    source = f"{path}:{line}" if line else str(path or "command line")
    return ": ".join(filter(None, (source, field_error.field, field_error.problem)))
