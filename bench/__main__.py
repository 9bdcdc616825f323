"""Measure what the gateway costs, beside smg and LiteLLM, and beside going direct.

    python -m bench [ROW ...] [--rounds N] [--write]

The sides of a row take turns. The table gives their medians, and their ranges in brackets.
"""

import argparse
import os
import platform
import re
import resource
from pathlib import Path

import psutil
import uvloop

from bench import chart, cost, real
from bench.figures import HEADER
from tests.parts.programs import ROOT

ROWS = {
    "short": cost.short,
    "crowded": cost.crowded,
    "long": cost.long,
    "token": cost.token,
    "latency": cost.latency,
    "variants": cost.variants,
    "scale": cost.scale,
    "footprint": cost.footprint,
    "direct": real.direct,
    "replicas": real.replicas,
}
PAGE = ROOT / "docs/performance.md"


async def measure(rows, rounds):
    figures = []
    print(HEADER, flush=True)
    for row in rows:
        # A row starts its own servers, so that no other row's are at work beside them.
        with cost.Rig(rounds) as rig:
            for figure in await ROWS[row](rig):
                print(figure.row(), flush=True)
                figures.append(figure)
    return figures


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"Measured on {os.cpu_count()} cores of {named[1] if named else platform.machine()} with "
        f"{memory:.0f} GiB, under {platform.system()} and Python {platform.python_version()}."
    )


def write(figures):
    table = "\n".join([HEADER, *(figure.row() for figure in figures), "", machine()])
    marked = r"(?s)(?<=<!-- bench -->\n).*(?=\n<!-- /bench -->)"
    PAGE.write_text(re.sub(marked, table, PAGE.read_text("utf-8")), "utf-8")
    PAGE.with_suffix(".svg").write_text(chart.draw(figures), "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="bench", description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5, help="how often to measure each side")
    parser.add_argument("--write", action="store_true", help=f"update {PAGE.name} and its chart")
    arguments = parser.parse_args()
    for name in set(arguments.rows) - ROWS.keys():
        parser.error(f"there is no row {name}; the rows are {', '.join(ROWS)}")
    if arguments.rounds < 1:
        parser.error("--rounds is at least 1")
    if arguments.write and arguments.rows:
        parser.error("--write takes a run of all the rows")
    # The servers inherit this. Each open stream takes a socket on either side.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4 * cost.OPEN_STREAMS), hard))
    figures = uvloop.run(measure(arguments.rows or ROWS, arguments.rounds))
    print(f"\n{machine()}")
    if arguments.write:
        write(figures)


if __name__ == "__main__":
    main()
