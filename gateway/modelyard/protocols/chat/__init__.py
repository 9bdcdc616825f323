"""OpenAI's chat completions."""

from modelyard.protocols.chat.exchange import ChatExchange

__all__ = ["ChatExchange"]
