"""Which model a server has, and whether the gateway has that model's tokenizer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from modelyard_adapters.errors import EngineDown
from modelyard_adapters.remote.client import PROBE_SECONDS, Remote
from modelyard_adapters.tasks import JSON
from modelyard_adapters.token_server.api import Api

if TYPE_CHECKING:
    from modelyard_adapters.token_server.files import ModelFiles

_SAMPLE = "The 12345 ships sailed to Zürich, 東京 and Москва.\ndef area(r):\n    return r ** 2 # 🦊"
_SAMPLED_CONTROLS = 16


async def find_model(remote: Remote, api: type[Api], lora: str | None) -> JSON:
    """The base model's entry in the server's list. LoRA adapters come after it."""
    entries: list[JSON] = (await remote.call("/v1/models", wait=PROBE_SECONDS))["data"]
    if (owner := entries[0].get("owned_by")) != api.owner:
        adapter = owner if owner in ("vllm", "sglang") else "openai"
        detail = f"it is not {api.name}, since its models' owner is {owner}; set adapter: {adapter}"
        raise EngineDown(f"The engine is not {api.name}.", detail=detail)
    loras = [entry["id"] for entry in entries if entry.get("parent")]
    if lora and lora not in loras:
        detail = f"it has no LoRA adapter named {lora}; it has {', '.join(loras[:20]) or 'none'}"
        raise EngineDown("The engine lacks the model's LoRA adapter.", detail=detail)
    return entries[0]


async def check_tokenizer(remote: Remote, api: Api, files: ModelFiles, source: str) -> None:
    """Raise unless the server's tokenizer agrees with ours.

    Ids from another tokenizer would be no error to the server, only nonsense to the model.
    """
    tokenizer = files.tokenizer
    asked = {"prompt": _SAMPLE, "add_special_tokens": False}
    theirs = (await remote.call("/tokenize", asked))["tokens"]
    if tokenizer.opening + theirs != tokenizer.encode([_SAMPLE]):
        raise _disagreement(source, "splits text differently from")
    # Models of one family share their words, and differ in the tokens that were added last.
    controls = sorted({*tokenizer.writable_controls[-_SAMPLED_CONTROLS:], *files.end_tokens})
    spelled = "".join((await api.detokenize(controls)).split())
    # Some tokenizers never spell a control token.
    if spelled not in ("", "".join(tokenizer.decode(controls).split())):
        raise _disagreement(source, "has other control tokens than")


def _disagreement(source: str, difference: str) -> EngineDown:
    detail = (
        f"the server's tokenizer {difference} that of {source}; "
        "set model to the hub id or folder of the model that it serves"
    )
    return EngineDown("The engine serves another model.", detail=detail)
