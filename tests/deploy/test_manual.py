"""The manual's pages for admins list what the code has, and their commands work as written."""

import asyncio
import json
import os
import re
import subprocess

import pytest
import yaml

from modelyard.telemetry.gauges import StatusGauges
from tests.parts.examples import blocks
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, streamed_text
from tests.parts.programs import ROOT

PAGES = ("docker", "keys", "monitoring", "operations")
MANUAL = "".join((ROOT / f"docs/reference/{name}.md").read_text("utf-8") for name in PAGES)


@pytest.fixture
async def gateway():
    async with FakeLlama() as engine, serving({"chat": on(engine)}, memory_budget="1GB") as running:
        yield running


async def test_every_metric_is_listed_with_its_type_and_labels(gateway):
    metrics = gateway.state.telemetry.metrics
    await gateway.chat()
    metrics.refusals.labels("ops", "concurrent")
    metrics.database_up.labels("read").set(1)
    metrics.redis_up.labels("limits").set(1)
    replica = {"name": "r", "state": "unloaded"}
    replica["statistics"] = {"prefix_cache_bytes": 0, "prefix_cache_evictions": 0}
    model = {"id": "local", "in_flight": 0, "queued": 0, "memory": 0, "replicas": [replica]}
    in_process = StatusGauges(lambda: {"models": [model], "memory_budget": None})
    actual = {}
    for family in (*metrics.collect(), *in_process.collect()):
        if family.name.startswith("modelyard_") and family.samples:
            name = family.name + ("_total" if family.type == "counter" else "")
            actual[name] = (family.type, family.samples[0].labels.keys() - {"le"})
    rows = re.findall(r"^\| `(modelyard_\w+)` \| (\w+) \|(.*?)\|", MANUAL, re.M)
    assert {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == actual


def test_the_dashboard_and_alerts_use_only_listed_metrics():
    files = [ROOT / "docker/prometheus/alerts.yml", *ROOT.glob("docker/grafana/*/*.json")]
    used = re.findall(r"modelyard_\w+", "".join(path.read_text() for path in files))
    listed = set(re.findall(r"^\| `(modelyard_\w+)`", MANUAL, re.M))
    assert {name.removesuffix("_bucket") for name in used} - listed == set()


def test_every_alert_is_listed():
    rules = (ROOT / "docker/prometheus/alerts.yml").read_text()
    assert re.findall(r"^\| `(Modelyard\w+)`", MANUAL, re.M) == re.findall(r"alert: (\w+)", rules)


async def test_every_admin_route_is_listed(gateway):
    routes = [route for route in gateway.daemon.app.routes if route.path.startswith("/admin/")]
    actual = {f"{route.method} {route.path.replace(':.+', '')}" for route in routes}
    assert set(re.findall(r"^\| `(\w+ /admin/\S+)`", MANUAL, re.M)) == actual


async def test_the_macs_entry_puts_one_gateway_behind_another(monkeypatch):
    monkeypatch.setenv("MAC_KEY", "mac-key")
    [example] = re.findall(r"```yaml\n([^`]*MAC_KEY[^`]*)```", MANUAL)
    entry = yaml.safe_load(example)["models"]["mac"]
    keys = [{"name": "front", "key": "mac-key"}]
    async with (
        FakeLlama() as engine,
        serving({"mlx": on(engine)}, keys=keys) as mac,
        serving({"mac": entry | {"url": f"{mac.url}/v1"}}) as front,
    ):
        assert streamed_text(await front.chat(stream=True)) == "Hello, world!"


async def test_the_team_guides_requests_work_in_their_order(tmp_path):
    steps = [text for name, text in blocks("sh").items() if re.match("team-.*curl", name + text)]
    keys = [{"name": "admin", "key": "secret", "admin": True}]
    async with (
        FakeLlama() as engine,
        serving({"chat": on(engine)}, keys=keys, database=str(tmp_path / "db")) as gateway,
    ):
        line = ["sh", "-ec", "echo\n".join(steps).replace("localhost:8000", gateway.url)]
        environment = os.environ | {"MODELYARD_API_KEY": "secret"}
        output = await asyncio.to_thread(subprocess.check_output, line, env=environment, text=True)
    *answers, _header, usage = output.splitlines()
    reply, reload, ann, changed, nightly = map(json.loads, answers)
    assert reply["choices"][0]["message"]["content"] == "Hello, world!"
    assert reload == {"status": "reloaded"}
    assert ann["key"].startswith("my-")
    assert changed["limits"]["concurrent"] == 4
    assert nightly["name"] == "nightly"
    assert usage.startswith("admin,")
