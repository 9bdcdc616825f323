"""`modelyard connect`: a client's settings, for a model of a running gateway."""

import sys
from argparse import Namespace

import httpx

from modelyard.cli.recipes import RECIPES, Recipe, Target
from modelyard.cli.recipes.rendering import render
from modelyard_adapters.tasks import JSON

WAIT_SECONDS = 45
"""The gateway may have to read a model's description from the hub."""
AGENT_CONTEXT = 32_768
ABILITIES = {"tools": "chat", "embedding": "embed"}


class NoSettings(Exception):
    """No settings can be given. The message says why."""


def connect(arguments: Namespace) -> int:
    """Print the settings. Only they go to standard output, so that they can be redirected."""
    recipe, key = RECIPES[arguments.client], (arguments.api_key or "").strip()
    headers = {b"Authorization": b"Bearer " + key.encode(errors="replace")} if key else {}
    try:
        with httpx.Client(base_url=arguments.url, headers=headers, timeout=WAIT_SECONDS) as http:
            target = _find_target(http, recipe, arguments.model)
    except NoSettings as error:
        _tell(str(error))
        return 1
    _tell(recipe.advice)
    if target.context_length is None:
        _tell(f"The context length of {target.model} is not known; set its context_length.")
    elif recipe.is_agent and target.context_length < AGENT_CONTEXT:
        _tell(f"A context of {target.context_length:,} tokens is short for a coding agent.")
    print(render(recipe, target), end="")
    return 0


def _find_target(http: httpx.Client, recipe: Recipe, wanted: str | None) -> Target:
    if wanted:
        name, shown = wanted, _ask(http, "/api/show", {"model": wanted})
        if recipe.needs not in shown["capabilities"]:
            raise NoSettings(f"{name} is not a model that can {ABILITIES[recipe.needs]}.")
    else:
        name, shown = _first_that_fits(http, recipe.needs)
    facts = shown["model_info"]
    return Target(
        url=str(http.base_url).rstrip("/"),
        model=name,
        context_length=facts.get(f"{facts['general.architecture']}.context_length"),
        sees="vision" in shown["capabilities"],
        has_key="Authorization" in http.headers,
    )


def _first_that_fits(http: httpx.Client, capability: str) -> tuple[str, JSON]:
    names = [model["id"] for model in _ask(http, "/v1/models").get("data", ())]
    for name in names:
        shown = _ask(http, "/api/show", {"model": name})
        if capability in shown["capabilities"]:
            if len(names) > 1:
                _tell(f"This is for {name}. For another model, put its name after the client's.")
            return name, shown
    raise NoSettings(f"No model that this key may use can {ABILITIES[capability]}.")


def _ask(http: httpx.Client, path: str, body: JSON | None = None) -> JSON:
    try:
        response = http.post(path, json=body) if body else http.get(path)
    except httpx.LocalProtocolError:  # Its text would quote the key.
        raise NoSettings("The key has a character that no key has.") from None
    except httpx.HTTPError as error:
        advice = "Start `modelyard serve`, or give its address with --url."
        raise NoSettings(f"No gateway answers at {http.base_url} ({error}). {advice}") from None
    if "Request-Id" not in response.headers or "json" not in response.headers.get(
        "Content-Type", ""
    ):
        status = response.status_code
        raise NoSettings(f"What answers at {http.base_url}, with a {status}, is not the gateway.")
    reply: JSON = response.json()
    if response.status_code == 401:
        raise NoSettings("The gateway needs a valid key. Put one in MODELYARD_API_KEY.")
    if problem := reply.get("error"):
        raise NoSettings(problem if isinstance(problem, str) else problem["message"])
    return reply


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
