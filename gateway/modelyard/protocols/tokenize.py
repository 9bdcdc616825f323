"""`/tokenize` and `/detokenize`, in vLLM's words and in llama-server's."""

from typing import Annotated

from pydantic import AliasChoices, Field, StrictInt

from modelyard.protocols.base import Wire, decode
from modelyard.protocols.chat.request import ChatBody
from modelyard.request import Request
from modelyard_adapters.tasks import JSON, Completion


class TextBody(Wire):
    model: str | None = None
    prompt: str = Field(validation_alias=AliasChoices("prompt", "content"))


class TokensBody(Wire):
    model: str | None = None
    tokens: tuple[Annotated[StrictInt, Field(ge=0, lt=2**31)], ...] = Field(fail_fast=True)


def tokenize_request(body: JSON) -> Request:
    if "messages" in body:
        chat = decode(ChatBody, body)
        return Request(chat.model, (chat.chat(),))
    text = decode(TextBody, body)
    return Request(text.model, (Completion(text.prompt),))
