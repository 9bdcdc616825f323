"""The config that `serve`'s arguments describe: the file's, with the flags on top."""

import platform
import sys
from argparse import Namespace
from pathlib import Path

from modelyard.cli.arguments import roles
from modelyard.config import Config, Key, read_config
from modelyard.request.errors import ConfigError
from modelyard.routing.catalog import ANY_NAME
from modelyard_adapters.tasks import JSON

OLD_PROXY_PORT = 8081
OLD_PROXY_UPSTREAM = "http://127.0.0.1:8080"


def configure(arguments: Namespace) -> Config:
    models = _models(arguments)
    port = OLD_PROXY_PORT if "llama.cpp" in models and not arguments.config else None
    server = {"host": arguments.host, "port": port if arguments.port is None else arguments.port}
    server = {name: value for name, value in server.items() if value is not None}
    config = read_config(arguments.config, {"server": server, "models": models})
    if arguments.api_key is None:
        return config
    if not arguments.api_key.strip():
        raise ConfigError("--api-key is empty; `modelyard keygen` makes a key")
    key = Key(name="command-line", key=arguments.api_key, admin=True)
    # The file may use MODELYARD_API_KEY too, and then it has the say on what that key may do.
    known = any(other.digest == key.digest for other in config.keys)
    return config if known else config.model_copy(update={"keys": (*config.keys, key)})


def model_name(source: str) -> str:
    """The name that clients see for a MODEL: a hub id as it is, or a path's last part."""
    path = Path(source).expanduser()
    name = path.resolve().name if path.exists() or source.endswith(".gguf") else source
    return name.removesuffix(".gguf")


def model_entry(source: str) -> JSON:
    """A MODEL of the command line, as the config file would have it."""
    path = Path(source).expanduser()
    return {
        "adapter": "llama.cpp" if source.endswith(".gguf") else _native_adapter(),
        "model": str(path.absolute()) if path.exists() else source,
    }


def _models(arguments: Namespace) -> JSON:
    prefixes = {"roles": given} if (given := roles(arguments)) else {}
    models: JSON = {}
    if source := arguments.model:
        models[model_name(source)] = model_entry(source) | {"preload": True, **prefixes}
        if arguments.isolated and not source.endswith(".gguf"):  # llama-server is always a child
            models[model_name(source)]["isolated"] = True
    if arguments.llama_api or (prefixes and not source):
        url = arguments.llama_api or OLD_PROXY_UPSTREAM
        models["llama.cpp"] = {"adapter": "llama.cpp", "url": url, "aliases": ANY_NAME, **prefixes}
    return models


def _native_adapter() -> str:
    return "mlx" if (sys.platform, platform.machine()) == ("darwin", "arm64") else "transformers"
