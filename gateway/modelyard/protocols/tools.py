"""Tools and their calls, as far as the protocols agree on them. The shapes are OpenAI's."""

from collections.abc import Sequence
from typing import Annotated, Literal

import orjson
from pydantic import Field

from modelyard.protocols.base import Wire
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON, Tool, ToolCall

MAX_TOOLS = 1024

Mode = Literal["auto", "none", "required"]
ToolName = Annotated[str, Field(pattern="^[A-Za-z0-9_.:/-]+$", max_length=256)]


class Function(Wire):
    name: ToolName
    description: str | None = None
    parameters: JSON | None = None
    strict: bool | None = None

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, bool(self.strict))


class WireTool(Wire):
    type: Literal["function"] = "function"
    function: Function


class FunctionCall(Wire):
    name: str
    arguments: str | JSON | None = None

    def call(self, id: str) -> ToolCall:
        return tool_call(id, self.name, self.arguments)


class Call(Wire):
    id: str | None = None
    function: FunctionCall


def tool_call(id: str, name: str, arguments: str | JSON | None) -> ToolCall:
    """An earlier call, whose arguments the client may send as JSON text or as an object."""
    written = arguments or "{}"
    text = written if isinstance(written, str) else orjson.dumps(written).decode()
    return ToolCall(id, name, text)


def choose_tool(choice: Mode | Tool, tools: Sequence[Tool], param: str) -> Mode | Tool:
    """Check the tools and the choice. A chosen tool comes as a name, and is returned in full."""
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        twice = next(tool.name for tool in tools if by_name[tool.name] is not tool)
        raise InvalidRequest(f"tools: there are two named {twice!r}", param="tools")
    if isinstance(choice, Tool):
        if choice.name not in by_name:
            raise InvalidRequest(f"{param}: no tool is named {choice.name!r}", param=param)
        return by_name[choice.name]
    if choice == "required" and not tools:
        raise InvalidRequest(f"{param}: a call is required, but there are no tools", param=param)
    return choice
