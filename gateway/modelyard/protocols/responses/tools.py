"""The Responses API's kinds of tool, as the plain functions that a model knows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from modelyard.protocols.base import Wire
from modelyard.protocols.tools import MAX_TOOLS, Function, Mode, ToolName, choose_tool
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import Tool

FREE_TEXT = "input"
"""The one argument of the function that stands for a custom tool."""


def flat_name(namespace: str | None, name: str) -> str:
    """A tool's name with its namespace. A dot would read better, but upstreams refuse it."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


@dataclass(frozen=True, slots=True)
class ClientTool:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


class Grammar(Wire):
    syntax: str | None = None
    definition: str | None = None


class Custom(Wire):
    """A tool that takes free text."""

    name: ToolName
    description: str | None = None
    format: Grammar | None = None

    def tool(self) -> Tool:
        """A function of one string. It is strict, so that the text can always be taken out."""
        description = self.description
        if (grammar := self.format) and grammar.definition:
            rule = f"The {FREE_TEXT} follows this {grammar.syntax} grammar:\n{grammar.definition}"
            description = _paragraphs(description, rule)
        parameters = {
            "type": "object",
            "properties": {FREE_TEXT: {"type": "string"}},
            "required": [FREE_TEXT],
            "additionalProperties": False,
        }
        return Tool(self.name, description, parameters, strict=True)


class Hosted(Wire):
    """One of OpenAI's own tools. Codex offers some on every turn, so they can't be refused."""


def _kind(tool: Any) -> str:
    kind = (isinstance(tool, dict) and tool.get("type")) or "function"
    return str(kind).title() if kind in ("function", "custom", "namespace") else "Hosted"


Member = Annotated[Function, Tag("Function")] | Annotated[Custom, Tag("Custom")]


class Namespace(Wire):
    name: ToolName
    description: str | None = None
    tools: list[Annotated[Member, Discriminator(_kind)]] = Field(
        max_length=MAX_TOOLS, fail_fast=True
    )


WireTool = Annotated[
    Member | Annotated[Namespace, Tag("Namespace")] | Annotated[Hosted, Tag("Hosted")],
    Discriminator(_kind),
]
WireTools = Annotated[list[WireTool], Field(max_length=MAX_TOOLS, fail_fast=True)]


class NamedChoice(Wire):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class AllowedTool(Wire):
    name: str | None = None
    namespace: str | None = None


class AllowedChoice(Wire):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: list[AllowedTool] = Field(max_length=MAX_TOOLS, fail_fast=True)


ToolChoice = Mode | NamedChoice | AllowedChoice


class ToolSet:
    """The tools that the model is offered, and the way back from their names to the client's."""

    def __init__(self, offered: Sequence[WireTool], choice: ToolChoice) -> None:
        found = list(_flatten(offered, None))
        if len(found) > MAX_TOOLS:
            raise InvalidRequest(f"tools: there can be at most {MAX_TOOLS}", param="tools")
        self._client_tools = {tool.name: client_tool for tool, client_tool in found}
        self.tools = tuple(tool for tool, _ in found)
        if isinstance(choice, AllowedChoice):
            names = {flat_name(tool.namespace, tool.name) for tool in choice.tools if tool.name}
            self.tools = tuple(
                tool
                for tool, client_tool in found
                if tool.name in names or client_tool.namespace in names
            )
            choice = choice.mode
        chosen: Mode | Tool
        if isinstance(choice, str):
            chosen = choice
        else:
            chosen = Tool(flat_name(choice.namespace, choice.name))
        self.choice = choose_tool(chosen, self.tools, "tool_choice")

    def client_tool(self, name: str) -> ClientTool:
        """A name that the model made up goes to the client as it is."""
        return self._client_tools.get(name) or ClientTool(name)


def _flatten(
    offered: Sequence[WireTool], namespace: str | None
) -> Iterator[tuple[Tool, ClientTool]]:
    for wire in offered:
        if isinstance(wire, Namespace):
            # This can run to pages, so only the first member carries it.
            shared = wire.description
            for tool, client_tool in _flatten(wire.tools, wire.name):
                yield replace(tool, description=_paragraphs(shared, tool.description)), client_tool
                shared = None
        elif not isinstance(wire, Hosted):
            tool = replace(wire.tool(), name=flat_name(namespace, wire.name))
            yield tool, ClientTool(wire.name, namespace, isinstance(wire, Custom))


def _paragraphs(*texts: str | None) -> str | None:
    return "\n\n".join(filter(None, texts)) or None
