"""Measure what the gateway costs, beside smg and LiteLLM, and beside going direct.

    python -m bench [ROW ...] [--rounds N] [--write]

The sides of a row take turns. The table gives their medians, and their ranges in brackets.
"""

import re
import resource

import uvloop

from bench import chart, cost, real, usage
from bench.figures import HEADER, machine
from bench.rows import rows_parser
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
    "usage": usage.reports,
    "direct": real.direct,
    "replicas": real.replicas,
}
PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/images/performance.svg"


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


def write(figures):
    table = "\n".join([HEADER, *(figure.row() for figure in figures), "", machine()])
    marked = r"(?s)(?<=<!-- bench -->\n).*(?=\n<!-- /bench -->)"
    PAGE.write_text(re.sub(marked, table, PAGE.read_text("utf-8")), "utf-8")
    CHART.write_text(chart.draw(figures), "utf-8")


def main():
    parser = rows_parser(__doc__, ROWS)
    parser.set_defaults(rounds=5)
    parser.add_argument("--write", action="store_true", help=f"update {PAGE.name} and its chart")
    arguments = parser.parse_args()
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
