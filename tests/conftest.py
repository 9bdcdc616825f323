import gc
import os
import re
from pathlib import Path

import pytest

from tests.parts import models
from tests.parts.programs import llama_server, program

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)
gc.set_threshold(10_000)  # as in the daemon


def pytest_ignore_collect(collection_path, config):
    """The quick tests don't import a file of real ones, since that would bring in the engines."""
    if config.option.markexpr.startswith("not real") and collection_path.match("test_*.py"):
        source = collection_path.read_text("utf-8")
        return bool(re.search(r"^pytestmark = \[?\s*pytest.mark.real", source, re.M)) or None
    return None


@pytest.fixture(scope="module", autouse=True)
def _frozen_imports():
    """Hides what is already in memory from the garbage collector.

    Closing a model collects garbage, which takes seconds if it has to visit torch and every SDK.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def llama():
    """A real llama-server with the small chat model."""
    with llama_server(models.gguf()) as server:
        yield server


@pytest.fixture(scope="module")
def on_path():
    """Puts llama-server where a managed model looks for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(program("llama-server")).parent), prepend=os.pathsep)
        yield
