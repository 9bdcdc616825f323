"""The kinds of value that only this adapter's config keys have."""

import re
from typing import Annotated

import orjson
from pydantic import AfterValidator

from modelyard_adapters.remote.settings import check_server_url
from modelyard_adapters.settings import OneOrMore
from modelyard_adapters.tasks import JSON

_API_VERSION = re.compile(r"\?api-version=[\w.-]+\Z", re.ASCII)
_OWN_FIELDS = ("model", "messages", "prompt", "input", "stream", "stream_options", "n")


def _check_url(url: str) -> str:
    """The base URL. Logs and metrics show it, so its query may hold only Azure's version."""
    query = match[0] if (match := _API_VERSION.search(url)) else ""
    base = check_server_url(url.removesuffix(query))
    # Azure's portal shows a deployment's URL with the route at its end.
    route = r"/(?:chat/completions|completions|embeddings|audio/transcriptions)\Z"
    return re.sub(route, "", base) + query


def _check_extra_body(body: JSON) -> JSON:
    for name in _OWN_FIELDS:
        if name in body:
            raise ValueError(f"the gateway sets {name} itself; leave it out")
    try:
        sendable = orjson.loads(orjson.dumps(body)) == body
    except orjson.JSONEncodeError:
        sendable = False
    if not sendable:
        raise ValueError("it holds a value that JSON lacks, such as an infinite or huge number")
    return body


UpstreamURLs = OneOrMore[Annotated[str, AfterValidator(_check_url)]]
"""As `ServerURLs`, but each may end in Azure's `?api-version=`."""

ExtraBody = Annotated[JSON, AfterValidator(_check_extra_body)]
