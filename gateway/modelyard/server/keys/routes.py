"""The routes under /admin/keys."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from aiohttp import web

from modelyard.config import Key
from modelyard.config.reader import read_section
from modelyard.config.schema import new_secret
from modelyard.gateway import Gateway
from modelyard.protocols.body import parse_json
from modelyard.request.errors import Conflict, Forbidden
from modelyard.server.access import Access, Level
from modelyard.server.keys import changes
from modelyard.server.keys.keyring import Identity
from modelyard.server.route import HttpContext, Route, json_response
from modelyard.store import Database
from modelyard_adapters.errors import InvalidRequest, ModelyardError
from modelyard_adapters.tasks import JSON

if TYPE_CHECKING:
    from modelyard.store.keys import Keys

T = TypeVar("T")


class KeyRoutes:
    def __init__(
        self,
        gateway: Gateway,
        access: Access,
        database: Database,
        last_uses: Callable[[], Awaitable[dict[str, float]]],
    ) -> None:
        self._gateway = gateway
        self._access = access
        self._keyring = access.keyring
        self._database = database
        self._last_uses = last_uses

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/admin/keys", self._list, Level.ADMIN, polled=True),
            Route("POST", "/admin/keys", self._create, Level.ADMIN),
            Route("PATCH", "/admin/keys/{name:.+}", self._update, Level.ADMIN),
            Route("DELETE", "/admin/keys/{name:.+}", self._revoke, Level.ADMIN),
            Route("POST", "/admin/keys/{name:.+}/rotate", self._rotate, Level.ADMIN),
        ]

    async def _list(self, _: HttpContext) -> web.StreamResponse:
        last_uses = await self._last_uses()
        await self._keyring.refresh()
        keys = [
            _describe(identity) | {"last_used": _iso(last_uses.get(identity.id))}
            for identity in self._keyring.identities
        ]
        refusal = self._why_read_only()
        return json_response({"data": keys, "read_only": refusal and refusal.message})

    async def _create(self, http: HttpContext) -> web.StreamResponse:
        self._require_store()
        fields, secret = changes.merge({}, await _body(http)), None
        if not fields.keys() & {"key", "sha256"}:
            secret, fields["sha256"] = new_secret()
        key = read_section(Key, fields)
        self._check_models(fields)
        if not key.name.isprintable() or {"", ".", ".."} & set(key.name.split("/")):
            problem = "this must be printable, and able to stand in a URL's path"
            raise InvalidRequest(f"name: {problem}", param="name")
        if any(key.name == k.name or key.digest == k.digest for k in self._gateway.config.keys):
            raise Conflict("A key of the config file has this name, or this secret.")
        await self._change(http, "created", key.name, lambda keys: changes.create(keys, key))
        return _with_secret({"name": key.name, "key": secret})

    async def _update(self, http: HttpContext) -> web.StreamResponse:
        name, patch = self._stored_name(http), await _body(http)
        self._check_models(patch)
        stored = await self._change(
            http, "changed", name, lambda keys: changes.update(keys, name, patch), fields=[*patch]
        )
        return json_response(_describe(Identity.of_stored(stored)))

    async def _revoke(self, http: HttpContext) -> web.StreamResponse:
        name = self._stored_name(http)
        await self._change(http, "revoked", name, lambda keys: changes.revoke(keys, name))
        return json_response({"name": name, "deleted": True})

    async def _rotate(self, http: HttpContext) -> web.StreamResponse:
        name = self._stored_name(http)
        rotation = read_section(changes.Rotation, changes.merge({}, await _body(http)))
        (secret, sha256), until = new_secret(), time.time() + rotation.overlap
        await self._change(
            http, "rotated", name, lambda keys: changes.rotate(keys, name, sha256, until)
        )
        return _with_secret({"name": name, "key": secret, "previous_expires": _iso(until)})

    async def _change(
        self, http: HttpContext, what: str, name: str, work: Callable[[Keys], T], **more: object
    ) -> T:
        async def change_and_log() -> T:
            result = await self._keyring.change(work)
            self._gateway.telemetry.log.info(f"key {what}", key=name, by=http.context.key, **more)
            return result

        return await asyncio.shield(change_and_log())  # A client that leaves is logged too.

    def _require_store(self) -> None:
        if refusal := self._why_read_only():
            raise refusal

    def _why_read_only(self) -> ModelyardError | None:
        if not self._database.durable:
            return InvalidRequest(
                "Keys are made and changed in a database. Set server.database in the config."
            )
        if self._access.keyless:
            return Forbidden(
                "A gateway without keys can't make one, since anyone could. Give it an admin key "
                "first, with --api-key or in the config (see `modelyard keygen`)."
            )
        return None

    def _stored_name(self, http: HttpContext) -> str:
        name = http.request.match_info["name"]
        named = [each for each in self._keyring.identities if each.key.name == name]
        if named and not any(each.stored for each in named):
            raise Conflict("This key is from the config file, and can be changed only there.")
        self._require_store()
        return name

    def _check_models(self, fields: JSON) -> None:
        models = fields.get("models")
        for name in models if isinstance(models, list) else [models]:
            if isinstance(name, str) and (problem := self._gateway.config.unknown_model(name)):
                raise InvalidRequest(f"models: {problem}", param="models")


async def _body(http: HttpContext) -> JSON:
    raw = await http.body()
    return parse_json(raw) if raw.strip() else {}


def _with_secret(body: JSON) -> web.Response:
    response = json_response(body)
    response.headers["Cache-Control"] = "no-store"
    return response


def _describe(identity: Identity) -> JSON:
    stored = identity.stored
    overlap_ends = stored.previous_expires if stored else None
    return {
        **identity.key.model_dump(mode="json", exclude={"key", "sha256"}),
        "source": "database" if stored else "file",
        "created": _iso(stored.created if stored else None),
        "previous_expires": _iso(overlap_ends) if (overlap_ends or 0) > time.time() else None,
        "problem": identity.problem,
    }


def _iso(seconds: float | None) -> str | None:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}" if seconds else None
