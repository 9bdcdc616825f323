"""The cluster benchmark, for Linux. It exits with 1 if a figure misses its target."""

import resource
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import uvloop

from bench.cluster import churn, width
from bench.figures import machine

ROWS = {"churn": churn.run, "width": width.run}


def main():
    parser = ArgumentParser("python -m bench.cluster", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; or all")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := set(names) - ROWS.keys():
        parser.error(f"no row is named {min(unknown)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    results = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            results.append(uvloop.run(ROWS[name](Path(folder))))
        print()
    print(machine())
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
