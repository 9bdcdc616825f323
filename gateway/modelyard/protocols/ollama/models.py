"""A model in the words of `/api/tags`, `/api/show` and `/api/ps`."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

import orjson

from modelyard.protocols.ollama.exchange import timestamp
from modelyard_adapters.contract import ModelCard
from modelyard_adapters.tasks import JSON

VERSION = "0.24.0"
"""The release of Ollama whose replies ours are compared with. Editors refuse an old one."""
UNKNOWN = "unknown"
OPTIONS = (
    *("temperature", "top_k", "top_p", "min_p", "seed"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty"),
)
# Some clients judge a model by whether its Go template has these words.
TEMPLATE_WORDS = {"tools": ".Tools", "insert": ".Suffix"}


@dataclass(frozen=True, slots=True)
class Description:
    """What is known of one model."""

    name: str
    """The model's own name in the config, and not an alias."""
    card: ModelCard
    capabilities: list[str]
    context_length: int | None
    template: str
    defaults: JSON
    modified: datetime
    is_guess: bool
    """Whether only the config speaks for the model."""

    def listed(self, name: str) -> JSON:
        """Its entry in `/api/tags`.

        Capabilities that are a guess are left out. A client then asks `/api/show`, which waits
        longer.
        """
        entry = self._entry(name) | {"modified_at": timestamp(self.modified)}
        return entry if self.is_guess else entry | {"capabilities": self.capabilities}

    def running(self, name: str, memory: int, expires: datetime) -> JSON:
        """Its entry in `/api/ps`."""
        return self._entry(name) | {
            "size": memory,
            "expires_at": timestamp(expires),
            "size_vram": 0,
            "context_length": self.context_length or 0,
        }

    def shown(self, name: str) -> JSON:
        """The reply of `/api/show`."""
        card, family = self.card, self.card.architecture or UNKNOWN
        facts = {
            "general.architecture": family,
            "general.basename": name,
            "general.parameter_count": card.parameters,
            f"{family}.context_length": self.context_length,
            f"{family}.embedding_length": card.embedding_length,
        }
        return {
            "modelfile": f"# The gateway's config defines this model.\nFROM {self.name}\n",
            "parameters": self._parameters(),
            "template": self._template(),
            "details": self._details(),
            "model_info": {key: value for key, value in facts.items() if value},
            "capabilities": self.capabilities,
            "modified_at": timestamp(self.modified),
        }

    def _entry(self, name: str) -> JSON:
        """What both lists say. The name has a tag, since clients add `:latest` to look it up."""
        tagged = name if ":" in name else f"{name}:latest"
        return {
            "name": tagged,
            "model": tagged,
            "size": self.card.size or 0,
            "digest": hashlib.sha256(self.name.encode()).hexdigest(),
            "details": self._details(),
        }

    def _details(self) -> JSON:
        card = self.card
        family = card.architecture or UNKNOWN
        lengths = {"context_length": self.context_length, "embedding_length": card.embedding_length}
        return {
            "parent_model": "",
            "format": card.format,
            "family": family,
            "families": [family],
            "parameter_size": _abbreviate(card.parameters) if card.parameters else "",
            "quantization_level": card.quantization or UNKNOWN,
            **{key: value for key, value in lengths.items() if value},
        }

    def _parameters(self) -> str:
        """The defaults as a Modelfile has them. Continue reads the context length from here."""
        defaults = self.defaults
        pairs = [
            ("num_ctx", self.context_length),
            ("num_predict", defaults.get("max_tokens")),
            *((name, defaults.get(name)) for name in OPTIONS),
            *(("stop", stop) for stop in defaults.get("stop") or ()),
        ]
        given = ((name, orjson.dumps(value).decode()) for name, value in pairs if value is not None)
        return "\n".join(f"{name:30} {value}" for name, value in given)

    def _template(self) -> str:
        words = [word for ability, word in TEMPLATE_WORDS.items() if ability in self.capabilities]
        note = f"{{# Takes {' and '.join(words)} #}}" if words else ""
        return (self.template if "tools" in self.capabilities else "{{ .Prompt }}") + note


def _abbreviate(count: int) -> str:
    """As in 7.6B and 134.52M."""
    if count >= 10**9:
        return f"{count / 1e9:.1f}B"
    return f"{count / 1e6:.2f}M" if count >= 10**6 else f"{count / 1e3:.0f}K"
