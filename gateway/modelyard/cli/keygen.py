"""`modelyard keygen`: a new key, and what the config file needs of it."""

import textwrap

import yaml

from modelyard.config import Key
from modelyard.config.reader import read_section
from modelyard.config.schema import new_secret
from modelyard.request.errors import ConfigError
from modelyard_adapters.errors import InvalidRequest


def keygen(name: str | None) -> int:
    secret, sha256 = new_secret()
    lines = [f"key: {secret}", f"sha256: {sha256}"]
    if name is not None:
        lines += [
            "",
            "# For the config file. Give the key above to its user.",
            _entry(name, sha256),
        ]
    print("\n".join(lines))
    return 0


def _entry(name: str, sha256: str) -> str:
    try:
        read_section(Key, {"name": name, "sha256": sha256})
    except InvalidRequest as error:
        raise ConfigError(error.message) from None
    entry = {"name": name.replace("${", "$${"), "sha256": sha256}
    text = yaml.safe_dump([entry], allow_unicode=True, width=1000)
    return "keys:\n" + textwrap.indent(text, "  ").rstrip()
