"""The config keys that engines behind a URL share."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt

from modelyard_adapters.contract import Adapter
from modelyard_adapters.remote import dns
from modelyard_adapters.remote.client import Remote
from modelyard_adapters.remote.proxy import Proxy
from modelyard_adapters.settings import Lookup, MakeAdapter, OneOrMore, Settings, check_url

DEFAULT_SLOTS = 256
"""The slots of a server that reports none. Such a server has a queue of its own."""


def check_server_url(url: str) -> str:
    prefix, plain = dns.split_prefix(url)
    return prefix + check_url(plain)


ServerURLs = OneOrMore[Annotated[str, AfterValidator(check_server_url)]]
"""One URL or a list, without trailing slashes. Each may begin with `dns+`."""


def _check_key(key: str | None) -> str | None:
    key = (key or "").strip()  # A key read from a file ends in a newline.
    if not (key.isascii() and key.isprintable()):
        raise ValueError("a key is one line of ASCII text")
    return key or None


def _check_proxy(url: str | None) -> str | None:
    url = (url or "").strip()
    if url:
        Proxy.parse(url)
    return url or None


class RemoteSettings(Settings):
    """The base of the settings of every adapter that takes a `url`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: ServerURLs | None = None
    api_key: Annotated[str | None, AfterValidator(_check_key), Field(repr=False)] = None
    proxy: Annotated[str | None, AfterValidator(_check_proxy), Field(repr=False)] = None
    slots: PositiveInt | None = None
    _host: str | None = None
    """In the settings of a replica that was looked up, the host and port that the config gave."""

    def lookups(self) -> Mapping[str, Lookup]:
        names = [url for url in self.url or () if url.startswith(dns.PREFIX)]
        return {name: partial(self._look_up, name.removeprefix(dns.PREFIX)) for name in names}

    def remote(
        self, url: str, *, headers: Mapping[str, str] | None = None, keep_alive: bool = False
    ) -> Remote:
        """A client for one server, with this model's key and proxy."""
        proxy = Proxy.parse(self.proxy) if self.proxy else None
        return Remote(
            url, self.api_key, headers=headers, proxy=proxy, keep_alive=keep_alive, host=self._host
        )

    async def _look_up(self, url: str) -> Mapping[str, MakeAdapter]:
        host = urlsplit(url).netloc
        return {each: partial(self._make_adapter, each, host) for each in await dns.resolve(url)}

    def _make_adapter(self, url: str, host: str) -> Adapter:
        """The adapter that these settings would give if they had only this URL."""
        alone = self.model_copy(update={"url": (url,)})
        alone._host = host
        return alone.replicas()[url]
