"""A model's own chat template, and the fitting of a chat to it.

Templates differ in the histories that they can write. `quirks` lists the differences, and `probing`
finds a template's own when its model loads. For each request, `gaps` and `history` then rewrite the
messages to suit it, `effort` sets its variables for thinking, and `sandbox` runs it.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from modelyard.prompt.template.effort import Effort
from modelyard.prompt.template.gaps import fill_gaps
from modelyard.prompt.template.history import write_history
from modelyard.prompt.template.probing import find_quirks
from modelyard.prompt.template.quirks import Quirks
from modelyard.prompt.template.sandbox import Refusal, compile_template
from modelyard.prompt.template.tool_defaults import with_defaults
from modelyard.prompt.tools import write_tool
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON, Chat, Message

MAX_SECONDS = 5.0
LONG_CHAT = 50
"""Past this many messages and calls, some templates need more than a few milliseconds."""

_RESERVED = frozenset({"messages", "tools", "add_generation_prompt"})


def is_long(chat: Chat) -> bool:
    calls = sum(len(message.calls) for message in chat.messages)
    return len(chat.messages) + calls > LONG_CHAT


class Template:
    """Renders the bytes that transformers does, from messages fitted to the template's quirks."""

    def __init__(self, sources: Mapping[str, str], special_tokens: Mapping[str, str]) -> None:
        default = sources.get("default") or next(iter(sources.values()))
        self._plain = self._with_tools = _Variant(default, special_tokens)
        if sources.get("tool_use", default) != default:
            self._with_tools = _Variant(sources["tool_use"], special_tokens)

    def render(self, chat: Chat, generation_prompt: bool = True) -> str:
        variant = self._plain
        if variant is not self._with_tools and (chat.tools or any(m.calls for m in chat.messages)):
            variant = self._with_tools
        return variant.render(chat, generation_prompt)


class _Rejected(InvalidRequest):
    """The template refused the request, or failed on it."""


class _Variant:
    """One Jinja source of a model's, with what probing found out about it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._jinja = compile_template(source)
        self._special_tokens = special_tokens
        self._reserved = _RESERVED | {
            *special_tokens,
            "bos_token",
            "eos_token",
            *self._jinja.globals,
        }
        self._quirks = find_quirks(self._probe)
        greeting = Chat((Message("user", "Hello"),))
        self._effort = Effort(lambda options: self._probe(greeting, self._quirks, options))

    def render(self, chat: Chat, generation_prompt: bool) -> str:
        if taken := self._reserved.intersection(chat.template_kwargs):
            name = f"chat_template_kwargs.{min(taken)}"
            raise InvalidRequest(f"{name} can't be set: the gateway supplies it.", param=name)
        with suppress(_Rejected):
            return self._render_with_any_tools(chat, self._quirks, generation_prompt)
        # Templates refuse different gaps in a history, and those that they take must reach them
        # unchanged. So gaps are filled only on a second try.
        strict = replace(self._quirks, needs_user=True, paired_results=True)
        return self._render_with_any_tools(chat, strict, generation_prompt)

    def _render_with_any_tools(self, chat: Chat, quirks: Quirks, generation_prompt: bool) -> str:
        try:
            return self._render(chat, quirks, generation_prompt)
        except _Rejected:
            if not chat.tools:
                raise
        # The template may have tripped on a key that a tool's schema lacks. That can't be probed,
        # and other schemas must reach it unchanged, so the keys are added only on a second try.
        completed = replace(chat, tools=tuple(map(with_defaults, chat.tools)))
        return self._render(completed, quirks, generation_prompt)

    def _render(self, chat: Chat, quirks: Quirks, generation_prompt: bool) -> str:
        options = self._effort.variables(chat.reasoning_effort) | chat.template_kwargs
        variables = self._variables(chat, quirks, generation_prompt) | options
        try:
            if is_long(chat):
                return self._render_in_time(variables)
            return self._jinja.render(variables)
        except Refusal as refusal:
            message = f"The model's chat template refuses this request: {refusal}"
            raise _Rejected(message, param="messages") from None
        except TimeoutError:
            message = f"The chat template needs over {MAX_SECONDS:g} s for so many messages."
            raise InvalidRequest(message, param="messages") from None
        except Exception as error:  # a template is a program, and can raise anything
            message = f"The model's chat template fails on this request: {error}"
            raise _Rejected(message, param="messages") from None

    def _render_in_time(self, variables: JSON) -> str:
        """Render with a time limit, since some templates search the history for each message."""
        deadline = time.thread_time() + MAX_SECONDS
        chunks = []
        for chunk in self._jinja.generate(variables):
            chunks.append(chunk)
            if len(chunks) % 64 == 0 and time.thread_time() > deadline:
                raise TimeoutError
        return "".join(chunks)

    def _probe(self, chat: Chat, quirks: Quirks, options: JSON | None = None) -> str:
        try:
            return self._jinja.render(self._variables(chat, quirks, True) | (options or {}))
        except Exception:
            return ""

    def _variables(self, chat: Chat, quirks: Quirks, generation_prompt: bool) -> JSON:
        tools = [write_tool(tool) for tool in chat.tools]
        return {
            **self._special_tokens,
            "messages": write_history(fill_gaps(chat, quirks), quirks),
            "tools": tools if tools or quirks.tool_list else None,
            "documents": None,
            "add_generation_prompt": generation_prompt,
        }
