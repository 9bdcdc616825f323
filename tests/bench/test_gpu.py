import subprocess
import sys

import pytest

from tests.parts.programs import ROOT

pytestmark = pytest.mark.real


def test_the_gpu_benchmark_runs_at_a_tiny_size_on_the_cpu():
    command = [sys.executable, "-m", "bench.gpu", "--device=cpu", "--tiny", "--rounds=1"]
    table = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    for load in ("1 client", "8 clients", "32 clients", "Prefill of 512 tokens"):
        generate, batching = [line for line in table.splitlines() if line.startswith(f"| {load} |")]
        assert "`generate()`" in generate
        assert "continuous batching" in batching
