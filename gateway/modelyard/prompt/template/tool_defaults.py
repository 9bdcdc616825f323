"""Add to a tool's schema the optional keys that some templates fail without."""

from typing import Any

from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.tasks import JSON, Tool


def with_defaults(tool: Tool) -> Tool:
    """The tool with every key that some template takes for granted."""
    try:
        parameters = _with_defaults({"type": "object", **(tool.parameters or {})})
    except (AttributeError, TypeError, RecursionError):
        raise InvalidRequest(f"{tool.name}'s parameters are no schema.", param="tools") from None
    return Tool(tool.name, tool.description or "", parameters)


def _with_defaults(schema: Any) -> JSON:
    full = {"description": "", **(schema if isinstance(schema, dict) else {})}
    full["type"] = _one_type(full)
    if full["type"] == "object":
        properties = full.get("properties") or {}
        full["properties"] = {name: _with_defaults(value) for name, value in properties.items()}
        full["required"] = full.get("required") or []
        full.setdefault("additionalProperties", {})
    if full["type"] == "array":
        full["items"] = _with_defaults(full.get("items"))
    return full


def _one_type(schema: JSON) -> str:
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    types = schema.get("type") or [b.get("type") for b in branches if isinstance(b, dict)]
    if isinstance(types, str):
        return types
    fallback = "object" if "properties" in schema or "$ref" in schema else "string"
    return next((name for name in types if isinstance(name, str) and name != "null"), fallback)
