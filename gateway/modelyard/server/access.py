"""Who may come in: keys, and browsers' origins."""

import ipaddress
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import Enum, auto
from urllib.parse import urlsplit

from modelyard.config import Config, Key
from modelyard.request.errors import ConfigError, Forbidden, Unauthorized
from modelyard.server.keys.keyring import Identity, Keyring

ANONYMOUS = "anonymous"


class Level(Enum):
    """What a route needs: no key, any key, one that may read metrics, or an admin's."""

    OPEN = auto()
    KEY = auto()
    METRICS = auto()
    ADMIN = auto()


class Access:
    """Finds the key of each request, and checks a browser's origin."""

    def __init__(self, config: Config, keyring: Keyring) -> None:
        self.keyring = keyring
        self.apply(config)
        local = is_loopback(config.server.host)
        anyone = Key.model_construct(name=ANONYMOUS, admin=local, metrics=True)
        self._anyone = Identity(anyone, ANONYMOUS)
        self._began_keyless = False

    @property
    def keyless(self) -> bool:
        """Whether anyone may come in. That is decided at the start, and the first key ends it."""
        return self._began_keyless and not self.keyring.ever_had_keys

    def start(self, config: Config) -> None:
        """Begin without keys if there are none. That isn't known while the database is down."""
        if self.keyring.complete and not self.keyring.ever_had_keys:
            require_keyless_allowed(config)
            self._began_keyless = True

    def apply(self, config: Config) -> None:
        self._origins = config.server.origins
        self.keyring.set_file_keys(config.keys)

    def identify(self, headers: Mapping[str, str]) -> Identity:
        if self.keyless:
            return self._anyone
        scheme, _, bearer = headers.get("Authorization", "").partition(" ")
        offered = (bearer if scheme.lower() == "bearer" else "", headers.get("X-Api-Key", ""))
        for secret in filter(None, offered):
            if identity := self.keyring.find(secret):
                if identity.problem:
                    raise Unauthorized("The API key has a setting that needs a newer release.")
                if (expires := identity.key.expires) and expires <= datetime.now(UTC):
                    raise Unauthorized(f"The API key expired at {expires:%Y-%m-%dT%H:%M:%SZ}.")
                return identity
        if not any(offered):
            raise Unauthorized(
                "An API key is required: send the header `Authorization: Bearer KEY`."
            )
        if not self.keyring.complete:
            raise Unauthorized("The API key is not in the config, and the database can't be read.")
        raise Unauthorized("The API key is not valid.")

    def check_origin(self, origin: str, host: str) -> None:
        """Refuse an origin that is neither listed nor that of the gateway's own pages."""
        if origin in self._origins or "*" in self._origins:
            return
        own = origin.partition("://")[2] == host
        # A hostile page can point its own name at loopback. With keys, that gains it nothing.
        if not own or (self.keyless and not _is_fixed(host)):
            raise Forbidden("This origin is not allowed. List it under server.origins.")


def require_keyless_allowed(config: Config) -> None:
    if not is_loopback(config.server.host) and not config.server.allow_keyless:
        raise ConfigError(
            f"Refusing to listen on {config.server.host} without keys. Pass --api-key, add "
            "keys to the config (see `modelyard keygen`), or set server.allow_keyless."
        )


def require(key: Key, level: Level) -> None:
    if level is Level.ADMIN and not key.admin:
        raise Forbidden("This route needs a key with `admin: true`.")
    if level is Level.METRICS and not (key.admin or key.metrics):
        raise Forbidden("This route needs a key with `metrics: true` or `admin: true`.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_fixed(authority: str) -> bool:
    """Whether the host is localhost or an IP address, which a stranger's DNS can't redirect."""
    try:
        name = urlsplit(f"//{authority}").hostname or ""
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
