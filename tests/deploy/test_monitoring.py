"""The shipped scrape config, alerts and dashboard, against a real Prometheus."""

import asyncio
import json
import math
import re
import shutil
import subprocess
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from modelyard.request.errors import QueueFull, ShuttingDown
from modelyard_adapters.errors import ModelyardError
from tests.parts import plugin
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving
from tests.parts.programs import ROOT, Service, free_port, program

PROMETHEUS = ROOT / "docker/prometheus"
DASHBOARD = ROOT / "docker/grafana/dashboards/modelyard.json"
VARIABLES = {"$model": ".*", "$__rate_interval": "10m", "$__range": "1h"}
KEYS = [
    {"name": "app", "key": "app-key"},
    {"name": "slow", "key": "slow-key", "limits": {"requests_per_minute": 1}},
    {"name": "prometheus", "key": "scrape-key", "metrics": True, "models": []},
]


def queries():
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", ()):
            expression = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])
            yield panel["title"], expression, target.get("legendFormat", "")


def rules():
    [group] = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def errors(root=ModelyardError):
    return [root, *(error for kind in root.__subclasses__() for error in errors(kind))]


class Prometheus:
    def __init__(self, http):
        self.http = http

    async def ask(self, expression):
        reply = (await self.http.post("/api/v1/query", data={"query": expression})).json()
        assert reply["status"] == "success", reply
        return [(row["metric"], float(row["value"][1])) for row in reply["data"]["result"]]

    async def scraped(self):
        """Wait for a scrape that began after now."""
        fresh = f"timestamp(up) > {time.time()} and up == 1"
        async with asyncio.timeout(90):
            while not await self.ask(fresh):  # noqa: ASYNC110
                await asyncio.sleep(0.25)


@asynccontextmanager
async def watching(gateway, folder):
    """Only the gateway's address and the key differ from the stack's."""
    shutil.copytree(PROMETHEUS, folder)
    (folder / "gateways.yml").write_text(f"- targets: ['{gateway.url.removeprefix('http://')}']")
    (folder / "metrics_key").write_text("scrape-key")
    port = free_port()
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    line = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
    with Service(line, port, "/-/ready") as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=60) as http:
            yield Prometheus(http)


async def one_of_everything(gateway, flaky):
    """Few events come twice, so a query that misses a series' first increase finds nothing."""
    endless = {"max_tokens": 8, "logit_bias": {"0": -100, "2": -100}}
    flaky.fail("503")
    expected = [
        ({"model": "chat", **endless}, 200),
        ({"model": "flaky"}, 200),  # by its fallback
        ({"model": "first", "key": "slow-key"}, 200),
        ({"model": "first", "key": "slow-key"}, 429),
        ({"model": "second"}, 200),  # which unloads the first
    ]
    for request, status in expected:
        assert (await gateway.chat(**request)).status_code == status
    flaky.fail("500")
    assert (await gateway.chat(model="lone")).status_code == 502


@pytest.mark.real
async def test_every_panel_has_data_from_a_new_gateways_first_requests(
    llama, tmp_path, monkeypatch
):
    plugin.install(tmp_path, monkeypatch)
    async with FakeLlama() as flaky:
        models = {"chat": on(llama), "flaky": on(flaky, fallbacks="first"), "lone": on(flaky)}
        models |= plugin.parrots("first", "second")
        async with (
            serving(models, keys=KEYS, memory_budget=150) as gateway,
            watching(gateway, tmp_path / "prometheus") as prometheus,
        ):
            await prometheus.scraped()
            await one_of_everything(gateway, flaky)
            await prometheus.scraped()
            await prometheus.scraped()  # A cache's counter begins at its load, and needs two.
            answers = [(title, legend, await prometheus.ask(q)) for title, q, legend in queries()]
            raised = {name for name, rule in rules().items() if await prometheus.ask(rule)}

    for title, legend, rows in answers:
        assert any(math.isfinite(value) for _, value in rows), title
        labels = {label for metric, _ in rows for label in metric}
        assert set(re.findall(r"\{\{(\w+)", legend)) <= labels, title
    stats = {title: rows[0][1] for title, _, rows in answers}
    assert (stats["Gateways up"], stats["Models down"]) == (1, 0)
    assert stats["Failed"] == pytest.approx(1 / 6)
    assert raised - {"ModelyardSlowFirstToken"} == {"ModelyardErrors"}  # the machine may be slow


def test_every_metric_is_on_the_dashboard_or_in_an_alert():
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    documented = set(re.findall(r"^\| `(modelyard_\w+)`", page, re.MULTILINE))
    expressions = " ".join([*rules().values(), *(expression for _, expression, _ in queries())])
    queried = {name.removesuffix("_bucket") for name in re.findall(r"modelyard_\w+", expressions)}
    assert queried == documented


async def test_many_keys_and_models_do_not_multiply_into_series(tmp_path, monkeypatch):
    plugin.install(tmp_path, monkeypatch)
    keys = [{"name": f"key-{n}", "key": f"secret-{n}"} for n in range(200)]
    async with serving(plugin.parrots(*"abcdefghij"), keys=keys) as gateway:
        await gateway.chat(model="j", key="secret-199")
        assert await gateway.metric("tokens_total", key="key-199", kind="in") == 1
        assert gateway.state.telemetry.metrics.render().count(b"\n") < 2000


@pytest.mark.real
def test_the_alerts_pass_their_promtool_tests():
    cases = Path(__file__).with_name("alerts.test.yml")
    line = [program("promtool"), "test", "rules", cases]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == rules().keys()


def test_a_failure_is_every_error_that_is_not_the_clients_or_a_restart():
    expressions = [*rules().values(), *(expression for _, expression, _ in queries())]
    [pattern] = set(re.findall(r'outcome[=!]~"(.*?)"', " ".join(expressions)))
    for error in errors():
        ours = (error.status >= 500 or error is QueueFull) and error is not ShuttingDown
        assert bool(re.fullmatch(pattern, error.code)) == ours, error.code
