"""Headers that a model's config adds to its requests. Any value may be a secret."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# These say how a request is framed and routed, and how its reply can be read.
_OWN_NAMES = frozenset(
    {"host", "content-length", "content-type", "content-encoding", "accept-encoding", "expect"}
    | {"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade"}
    | {"proxy-authorization", "proxy-connection"}
)


def _check_names(headers: object) -> object:
    """Refuse a header's name that is malformed, reserved or repeated.

    A malformed one is never quoted, since in `{api-key:secret}` YAML reads the value as part of it.
    """
    if not isinstance(headers, dict):
        return headers
    seen = set()
    for name in map(str, headers):
        if not _NAME.fullmatch(name):
            raise ValueError("a header is written as `Name: value`, with no space in its name")
        if name.lower() in _OWN_NAMES:
            raise ValueError(f"the gateway sets {name} itself; leave it out")
        if name.lower() in seen:
            raise ValueError(f"{name} is set twice; the case of a name makes no difference")
        seen.add(name.lower())
    return headers


def _check_value(value: str) -> str:
    value = value.strip()  # A secret read from a file ends in a newline.
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value is one line of ASCII text")
    return value


Headers = Annotated[
    dict[str, Annotated[str, AfterValidator(_check_value)]],
    BeforeValidator(_check_names),
    AfterValidator(lambda headers: {name: value for name, value in headers.items() if value}),
]
"""A header with an empty value, as `${NAME:-}` may give, is left out."""
