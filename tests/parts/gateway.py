"""A gateway for tests: in this process on a real socket, or as the real command."""

import asyncio
import json
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import openai
import structlog
import yaml
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import LogCapture

from modelyard.config import read_config
from modelyard.server.daemon import Daemon
from modelyard.telemetry import Telemetry
from tests.parts.programs import PLAIN_HTTP, Service, free_port

HELLO = [{"role": "user", "content": "Hello"}]


class Running:
    """A gateway with clients for it. They use its first key, if it has any."""

    def __init__(self, daemon, path, logs, key):
        self.daemon, self.path, self.logs = daemon, path, logs
        self.url = daemon.url
        self.state = daemon.app.gateway
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.AsyncClient(base_url=self.url, headers=headers, timeout=600, **PLAIN_HTTP)
        self.sdk = openai.AsyncOpenAI(
            base_url=f"{self.url}/v1",
            api_key=key or "-",
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(**PLAIN_HTTP),
        )

    async def chat(self, *, key=None, headers=None, **body):
        headers = (headers or {}) | ({"Authorization": f"Bearer {key}"} if key else {})
        body = {"messages": HELLO, **body}
        return await self.http.post("/v1/chat/completions", json=body, headers=headers)

    async def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.state.telemetry.metrics.render().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"modelyard_{name}" and labels.items() <= sample.labels.items()
        )

    def rewrite(self, models, **config):
        write_config(self.path, models, **config)


def write_config(path, models, *, keys=(), **server):
    config = {"server": {"port": 0, **server}, "keys": list(keys), "models": models}
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


@asynccontextmanager
async def serving(models, *, keys=(), tap=None, **server):
    """`models` and `keys` are as in the config file, and the rest goes under `server`.

    `tap` is a structlog processor that sees each line of the log.
    """
    capture = LogCapture()
    processors = [structlog.processors.format_exc_info, *filter(None, [tap]), capture]
    log = structlog.wrap_logger(None, processors).bind()
    with tempfile.TemporaryDirectory() as folder:
        path = write_config(Path(folder) / "modelyard.yaml", models, keys=keys, **server)
        async with Daemon(lambda: read_config(path), Telemetry(log)) as daemon:
            running = Running(daemon, path, capture.entries, keys[0].get("key") if keys else None)
            for model in running.state.catalog.models.values():
                if not model.config.settings.local:
                    await until(lambda m=model: all(r.slots or r.failure for r in m.pool.replicas))
            async with running.http, running.sdk:
                yield running
    bugs = [entry["exception"] for entry in capture.entries if "exception" in entry]
    assert not bugs, bugs[0]


def on(*engines, **options):
    """A model's config, with these llama-servers, real or scripted, as its replicas."""
    return {"adapter": "llama.cpp", "url": [engine.url for engine in engines], **options}


def command(*arguments, ready="/health", **options):
    """`modelyard serve` as a process of its own."""
    port = free_port()
    line = [sys.executable, "-m", "modelyard", "serve", "--port", port, *arguments]
    return Service(line, port, ready, **options)


def chunks(response):
    """The JSON of a stream's events. `[DONE]` stays as it is."""
    data = [line[6:] for line in response.text.split("\n") if line.startswith("data: ")]
    return [text if text == "[DONE]" else json.loads(text) for text in data]


def streamed_text(response):
    choices = [c for chunk in chunks(response) if "choices" in chunk for c in chunk["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


async def until(condition, patience=60):
    async with asyncio.timeout(patience):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
