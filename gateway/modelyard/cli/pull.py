"""`modelyard pull`: download models ahead of their first load."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pydantic import ByteSize

from modelyard.cli.overrides import model_entry, model_name
from modelyard.config import read_config
from modelyard_adapters.errors import ModelyardError


def pull(arguments: Namespace) -> int:
    """Download each model. One model's failure doesn't stop the others."""
    source = arguments.model
    added = {model_name(source): model_entry(source)} if source else {}
    config = read_config(arguments.config, {"models": added}, only_models=True)
    status = 0
    for name, model in config.models.items():
        try:
            paths = model.settings.download_files()
        except (ModelyardError, OSError) as error:
            print(f"{name}: {getattr(error, 'reason', error)}", file=sys.stderr, flush=True)
            status = 1
            continue
        if paths:
            outcome = f"{_size(paths).human_readable(separator=' ')} in {paths[0]}"
        elif model.settings.local:
            outcome = "its adapter can't download ahead; `modelyard check` loads it once"
        else:
            outcome = "it runs elsewhere, so there is nothing to download"
        print(f"{name}: {outcome}", flush=True)
    return status


def _size(paths: Sequence[Path]) -> ByteSize:
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return ByteSize(sum(file.stat().st_size for file in files))
