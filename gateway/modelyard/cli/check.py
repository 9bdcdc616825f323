"""`modelyard check`: validate a config file, and try each of its engines."""

import sys
from argparse import Namespace

import uvloop

from modelyard.cli.output import hide_progress_bars
from modelyard.config import Config, read_config
from modelyard.routing.memory import MemoryBudget
from modelyard.routing.model import Model
from modelyard.server.access import require_keyless_allowed
from modelyard.telemetry import Telemetry
from modelyard.telemetry.logs import daemon_log

HEADINGS = ("MODEL", "ADAPTER", "REPLICA", "STATE", "KIND", "CONTEXT", "SLOTS")


def check(arguments: Namespace) -> int:
    config = read_config(arguments.config)
    if not config.keys and not config.server.database:
        require_keyless_allowed(config)
    if not sys.stderr.isatty():
        hide_progress_bars()
    rows, problems, advice = uvloop.run(_probe(config))
    widths = [max(map(len, column)) for column in zip(HEADINGS, *rows, strict=True)]
    for row in (HEADINGS, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for line in advice:
        print(f"\n{line}")
    for problem in problems:
        print(f"\n{problem}", file=sys.stderr)
    return 1 if problems else 0


async def _probe(config: Config) -> tuple[list[list[str]], list[str], list[str]]:
    """Try each model in turn, since they may not fit in memory together.

    Returns the table's rows, the problems, and any advice.
    """
    telemetry, memory = Telemetry(daemon_log("error")), MemoryBudget()
    memory.limit = config.server.memory_budget
    rows, problems, advice = [], [], []
    for name, wanted in config.models.items():
        model = Model(name, wanted, memory, telemetry)
        unloadable = await model.loader.start()
        while any(replica.state == "loading" for replica in model.pool.replicas):
            await model.pool.wait_for_change()
        for replica in model.pool.replicas:
            row = [name, wanted.adapter, replica.name]
            if failure := unloadable or replica.failure:
                problems.append(f"{name}, {replica.name}: {failure.reason}")
                rows.append([*row, "down", "-", "-", "-"])
            elif model.profile:
                info = model.profile.info
                facts = (info.kind, info.context_length or "-", replica.slots)
                rows.append([*row, "ok", *map(str, facts)])
        if model.profile and model.profile.info.advice:
            advice.append(f"{name}: {model.profile.info.advice}.")
        await model.loader.close("shutdown")
    return rows, problems, advice
