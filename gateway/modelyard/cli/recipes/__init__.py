"""Each client's settings, as a template in this folder. The manual shows the same texts."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Target:
    """What a template is filled in with. It never holds the key, which recipes take by name."""

    url: str
    model: str
    context_length: int | None
    sees: bool
    has_key: bool


@dataclass(frozen=True, slots=True)
class Recipe:
    """One client's template, and the advice that is printed with it."""

    template: str
    advice: str
    needs: str = "tools"
    """A capability, in Ollama's words. Every model that can chat has `tools`."""
    is_agent: bool = False


_SHELL = "Run this in a shell:"
_PYTHON = "Begin your program like this:"

RECIPES = {
    "codex": Recipe("codex.toml", "Put this at the top of ~/.codex/config.toml:", is_agent=True),
    "claude-code": Recipe("claude-code.sh", _SHELL, is_agent=True),
    "opencode": Recipe(
        "opencode.json", "Put this in ~/.config/opencode/opencode.json:", is_agent=True
    ),
    "continue": Recipe("continue.yaml", "Put this under `models` in ~/.continue/config.yaml:"),
    "open-webui": Recipe("open-webui.sh", _SHELL),
    "langchain-embeddings": Recipe("langchain-embeddings.py", _PYTHON, needs="embedding"),
    "llamaindex": Recipe("llamaindex.py", _PYTHON),
    "pydantic-ai": Recipe("pydantic-ai.py", _PYTHON),
    "lm-eval": Recipe("lm-eval.sh", _SHELL),
}
