"""The command line. Each flag can also be set as a variable: --api-key as MODELYARD_API_KEY."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from modelyard.cli.recipes import RECIPES
from modelyard.variables import read_variable

DEFAULT_URL = "http://127.0.0.1:8000"
_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?")
LOG_LEVELS = ("debug", "info", "warning", "error")
SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
ROLE_FLAGS = {
    "preamble": "--chat-prompt",
    "system": "--system-name",
    "user": "--user-name",
    "assistant": "--ai-name",
    "end_of_turn": "--stop",
}


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser("modelyard", description="One OpenAI endpoint for your own models.")
    parser.add_argument("--version", action="version", version=version("modelyard"))
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser("serve", help="serve a model or a config file", epilog=__doc__)
    _add_models(serve)
    _flag(serve, "--watch", "reload when the file changes", action="store_const", const="true")
    _flag(serve, "--isolated", "run MODEL in a child process", action="store_const", const="true")
    _flag(serve, "--host", "the address to listen on (default: 127.0.0.1)")
    _flag(serve, "--port", "the port to listen on (default: 8000)", type=int)
    _flag(serve, "--api-key", "an admin key, beside those in the file", metavar="KEY")
    _flag(serve, "--log-level", ", ".join(LOG_LEVELS), "info", type=_log_level, metavar="LEVEL")

    proxy = serve.add_argument_group("as llama.cpp's api_like_OAI.py")
    _flag(proxy, "--llama-api", "a llama-server that answers for any model name", metavar="URL")
    for role, flag in ROLE_FLAGS.items():
        meaning = f"the role-prefix template's {role.replace('_', ' ')} text"
        _flag(proxy, flag, meaning, dest=role, type=_with_newlines, metavar="TEXT")

    check = commands.add_parser("check", help="validate a config file and probe its engines")
    _flag(check, "--config", "the YAML file", type=Path, metavar="FILE")
    pull = commands.add_parser("pull", help="download a model, or those of a config file")
    _add_models(pull)
    _add_connect(commands.add_parser("connect", help="print a client's settings"))
    keygen = commands.add_parser("keygen", help="print a new key and its digest")
    keygen.add_argument("name", nargs="?", metavar="NAME", help="also print the YAML to paste")

    arguments, unknown = parser.parse_known_args(argv)
    if arguments.command == "check" and not arguments.config:
        check.error("give --config FILE")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments.command in ("serve", "pull") and str(arguments.model).endswith((".yaml", ".yml")):
        commands.choices[arguments.command].error("a config file goes after --config")
    if arguments.command == "pull" and not (arguments.model or arguments.config):
        pull.error("give a MODEL or --config FILE")
    if arguments.command == "serve":
        if not (arguments.model or arguments.config or arguments.llama_api or roles(arguments)):
            serve.error("give a MODEL or --config FILE")
        for name in ("watch", "isolated"):
            if (text := (getattr(arguments, name) or "false").lower()) not in SWITCH:
                serve.error(f"MODELYARD_{name.upper()} should be true or false")
            setattr(arguments, name, SWITCH[text])
        if arguments.isolated and not arguments.model:
            serve.error("--isolated goes with a MODEL; in a config file, write isolated: true")
        if arguments.watch and not arguments.config:
            serve.error("--watch goes with --config FILE")
    return arguments


def roles(arguments: Namespace) -> dict[str, str]:
    given = {role: getattr(arguments, role) for role in ROLE_FLAGS}
    return {role: text for role, text in given.items() if text is not None}


def _add_models(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        default=read_variable("MODELYARD_MODEL"),
        help="a Hugging Face id, a folder or a GGUF file",
    )
    _flag(parser, "--config", "the YAML file", type=Path, metavar="FILE")


def _add_connect(parser: ArgumentParser) -> None:
    parser.add_argument("client", choices=RECIPES, metavar="CLIENT", help=", ".join(RECIPES))
    parser.add_argument("model", nargs="?", metavar="NAME", help="the model (default: the first)")
    meaning = f"the running gateway (default: {DEFAULT_URL})"
    _flag(parser, "--url", meaning, DEFAULT_URL, type=_gateway_url)
    _flag(parser, "--api-key", "a key for the gateway, which is not printed", metavar="KEY")


def _flag(
    parser: _ActionsContainer, flag: str, help: str, default: str | None = None, **options: Any
) -> None:
    variable = "MODELYARD_" + flag.removeprefix("--").replace("-", "_").upper()
    parser.add_argument(flag, help=help, default=read_variable(variable) or default, **options)


def _log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ArgumentTypeError(f"choose from {', '.join(LOG_LEVELS)}")
    return text.lower()


def _gateway_url(text: str) -> str:
    """The gateway's root, from its address as a client would be given it."""
    if not (found := _URL.fullmatch(text if "://" in text else f"http://{text}")):
        raise ArgumentTypeError(f"write it as {DEFAULT_URL}; a key goes in MODELYARD_API_KEY")
    return found[0].rstrip("/").removesuffix("/v1")


def _with_newlines(text: str) -> str:
    return text.replace("\\n", "\n")
