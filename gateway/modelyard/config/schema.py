"""Every key of the config file, apart from the adapters' own. The manual lists them."""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    ByteSize,
    Field,
    PositiveInt,
    SecretStr,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from modelyard.config.values import (
    DatabaseLocation,
    Limit,
    Many,
    Moment,
    Name,
    Origin,
    Seconds,
    SecondsOrZero,
    Size,
    TemplateFile,
)
from modelyard.output.formats import FORMATS
from modelyard.prompt.roles import Roles
from modelyard.request.parameters import Parameters, Truncation
from modelyard.request.validation import FieldError, suggestion
from modelyard_adapters import registry
from modelyard_adapters.calls import InputType, Kind
from modelyard_adapters.settings import Section, Settings
from modelyard_adapters.tasks import JSON, Chat

Digest = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern="^[0-9a-fA-F]{64}$")
]


class Server(Section):
    host: Name = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    allow_keyless: bool = False
    origins: Many[Origin] = ()
    image_hosts: Many[Name] = ()
    max_body: Size = ByteSize(32 * 2**20)
    keep_alive: Seconds = 10
    client_timeout: Seconds = 60
    grace: Seconds = 30
    drain_delay: SecondsOrZero = 0
    memory_budget: Size | None = None
    redis: SecretStr | None = None
    capture: Annotated[int, Field(ge=0)] = 0
    database: DatabaseLocation | None = None
    response_retention: SecondsOrZero = 30 * 86400
    response_storage: Annotated[ByteSize, Field(ge=0)] | None = None


class Limits(Section):
    requests_per_minute: Limit | None = None
    tokens_per_minute: Limit | None = None
    tokens_per_day: Limit | None = None
    tokens_per_month: Limit | None = None
    concurrent: Limit | None = None


class Key(Section):
    name: Name
    key: SecretStr | None = None
    sha256: Digest | None = None
    admin: bool = False
    metrics: bool = False
    models: Many[Name] | None = None
    limits: Limits | None = None
    expires: Moment | None = None
    priority: Literal["normal", "low"] = "normal"

    @model_validator(mode="after")
    def _check(self) -> "Key":
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("give one of key and sha256; `modelyard keygen` makes both")
        if self.key is not None and not self.key.get_secret_value().strip():
            raise ValueError("the key is empty; `modelyard keygen` makes one")
        if self.models is None and "models" in self.model_fields_set:
            raise ValueError("models is empty; write [] for none, or leave it out for all")
        return self

    @cached_property
    def digest(self) -> bytes:
        if self.key is None:
            return bytes.fromhex(self.sha256 or "")
        return hashlib.sha256(self.key.get_secret_value().strip().encode()).digest()


def new_secret() -> tuple[str, str]:
    """A new key's secret, and its digest as `Key.sha256` takes it."""
    secret = f"my-{secrets.token_urlsafe(32)}"
    return secret, hashlib.sha256(secret.encode()).hexdigest()


class Defaults(Section, Parameters):
    truncate_prompt_tokens: Truncation | None = None

    @cached_property
    def for_sampling(self) -> JSON:
        return self.sampling()

    def apply_to(self, chat: Chat) -> Chat:
        """The chat with the default effort and template arguments, where it sets none itself."""
        if not (self.reasoning_effort or self.chat_template_kwargs):
            return chat
        return replace(
            chat,
            reasoning_effort=chat.reasoning_effort or self.reasoning_effort,
            template_kwargs=(self.chat_template_kwargs or {}) | chat.template_kwargs,
        )


class ModelConfig(Section):
    adapter: str
    settings: Settings
    """The adapter's own keys, which stand beside the others in the file."""
    aliases: Many[Name] = ()
    fallbacks: Many[Name] = ()
    defaults: Defaults = Field(default_factory=lambda: Defaults.model_validate({}))
    template: TemplateFile | None = None
    roles: Roles | None = None
    tool_format: str | None = None
    prompts: dict[InputType, str] | None = None
    kind: Kind | None = None
    context_length: PositiveInt | None = None
    preload: bool = False
    ttl: Seconds | None = None
    memory: Size | None = None
    queue_size: Annotated[int, Field(ge=0)] = 256
    queue_timeout: Seconds = 120
    attempts: PositiveInt = 2
    silence: Seconds | None = None
    read_ahead: bool = True

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        name = data.get("adapter")
        try:
            settings = registry.find(str(name))
        except KeyError:
            problem = "this adapter is unknown" if name else "adapter is missing"
            raise ValueError(f"{problem}; {suggestion(name, registry.names())}") from None
        common = cls.model_fields.keys() - {"settings"}
        own = {key: value for key, value in data.items() if key not in common}
        shared = {key: value for key, value in data.items() if key in common}
        if "kind" in shared and "kind" in settings.model_fields:  # It loads each kind differently.
            own["kind"] = shared["kind"]
        try:
            return {**shared, "settings": settings.model_validate(own, context=info.context)}
        except (OSError, RuntimeError) as error:  # pathlib's, for `~nobody` or an overlong name
            raise ValueError(f"a path can't be used ({error})") from None

    @field_validator("tool_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name not in FORMATS:
            raise ValueError(f"this format is unknown; {suggestion(name, FORMATS)}")
        return name

    @model_validator(mode="after")
    def _check(self) -> "ModelConfig":
        if self.template and self.roles:
            raise ValueError("give template or roles, not both")
        if (self.ttl or self.memory) and not self.settings.local:
            raise ValueError("ttl and memory are only for a model that the gateway loads itself")
        return self

    @cached_property
    def silence_allowed(self) -> float:
        """`silence` or its default, which is long for a local engine: it may be on a CPU."""
        return self.silence or (600 if self.settings.local else 120)

    def same_engine(self, other: "ModelConfig") -> bool:
        """Whether a model that was loaded under this config can go on under the other."""
        fixed = ("settings", "template", "roles", "tool_format", "kind", "context_length", "memory")
        return all(getattr(self, name) == getattr(other, name) for name in fixed)


class Config(Section):
    version: Literal[1] = 1
    server: Server = Field(default_factory=Server)
    keys: tuple[Key, ...] = ()
    models: Annotated[dict[Name, ModelConfig], Field(min_length=1)]

    def unknown_model(self, name: str) -> str | None:
        """What is wrong with a name that is neither a model's nor an alias."""
        names = [each for own, model in self.models.items() for each in (own, *model.aliases)]
        return None if name in names else f"no model is named {name!r}; {suggestion(name, names)}"

    def field_errors(self) -> Iterator[FieldError]:
        """What is wrong between sections that are each right."""
        owners = {name: name for name in self.models}
        for name, model in self.models.items():
            for alias in model.aliases:
                if owners.setdefault(alias, name) != name:
                    problem = f"{alias!r} already means the model {owners[alias]!r}"
                    yield FieldError(("models", name, "aliases"), problem)

        def unknown(
            location: tuple[str | int, ...], names: tuple[str, ...]
        ) -> Iterator[FieldError]:
            for name in names:
                if problem := self.unknown_model(name):
                    yield FieldError(location, problem)

        for name, model in self.models.items():
            yield from unknown(("models", name, "fallbacks"), model.fallbacks)
            if name in map(owners.get, model.fallbacks):
                yield FieldError(("models", name, "fallbacks"), "a model can't fall back to itself")
        key_names: set[str] = set()
        holders: dict[bytes, Key] = {}
        for index, key in enumerate(self.keys):
            yield from unknown(("keys", index, "models"), key.models or ())
            holder = holders.setdefault(key.digest, key)
            if key.name in key_names:
                yield FieldError(("keys", index), f"this has the same name as {key.name!r}")
            elif holder is not key:
                yield FieldError(("keys", index), f"this has the same secret as {holder.name!r}")
            key_names.add(key.name)
