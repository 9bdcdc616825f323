"""The config keys of a vLLM or SGLang model."""

from pathlib import Path

from pydantic import Field, PrivateAttr

from modelyard_adapters.remote.settings import RemoteSettings, ServerURLs
from modelyard_adapters.settings import Source
from modelyard_adapters.token_server.shared import SharedState


class TokenServerSettings(RemoteSettings):
    url: ServerURLs
    model: Source | None = None
    """Where the tokenizer and template are. By default, what the server says that it loaded."""
    lora: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    """The name of one of the server's LoRA adapters."""
    _shared: SharedState = PrivateAttr(default_factory=SharedState)

    def download_files(self) -> list[Path]:
        """Without `model`, it takes a running server to say which files those are."""
        from modelyard_adapters.token_server.files import fetch

        return [fetch(self.model)] if self.model else []

    @property
    def shared(self) -> SharedState:
        return self._shared
