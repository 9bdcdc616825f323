import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.driving import KEYS
from tests.parts import plugin
from tests.parts.fake_llama import FakeLlama
from tests.parts.gateway import on, serving, until

pytestmark = pytest.mark.real

ODD_NAME = "team/<b>polly?#%"


@pytest.fixture
async def engine():
    async with FakeLlama() as fake:
        yield fake


@pytest.fixture
def parrot(tmp_path, monkeypatch):
    return plugin.install(tmp_path, monkeypatch)


@pytest.fixture
async def gateway(engine, parrot):
    """Each test has its own, since they stop its engine, load its model or drain it."""
    async with serving({"chat": on(engine), **plugin.parrots(ODD_NAME)}, keys=KEYS) as running:
        yield running


def downloaded(gateway):
    return gateway.state.status()["models"][1]["load"]["download"]


async def test_status_follows_slots_and_replicas(console, gateway, engine):
    await console.open(gateway, "admin-secret")
    engine.fail("hang", after=1)
    await console.send("Go")
    await console.go_to("Status")
    panel = console.page.get_by_role("region", name="chat")
    await expect(panel.get_by_role("row").nth(1)).to_contain_text("1 of 2")
    await expect(panel.get_by_role("definition")).to_have_text(["1", "0"])
    await expect(panel.get_by_role("button")).to_have_count(0)
    await engine.stop()
    await until(lambda: gateway.state.status()["models"][0]["state"] == "down")
    await console.poll()
    await expect(panel.get_by_role("row").nth(1)).to_contain_text("down")


async def test_a_model_is_loaded_unloaded_once_and_cleared_of_its_error(console, gateway, parrot):
    await console.visit(gateway, "status")
    panel = console.page.get_by_role("region", name=ODD_NAME)
    load, unload = (panel.get_by_role("button", name=n, exact=True) for n in ("Load", "Unload"))
    await load.press("Enter")
    await expect(unload).to_be_enabled()
    await expect(load).to_be_focused()
    await unload.hover()
    for _ in range(2):
        await console.page.mouse.down()
        await console.page.mouse.up()
        await expect(load).to_be_enabled()
    assert parrot.journal == [f"+{ODD_NAME}", f"-{ODD_NAME}"]

    console.expect_status(503)
    parrot.broken.add(ODD_NAME)
    await load.click()
    await expect(console.alert(re.compile("."))).to_be_visible()
    await expect(panel).to_contain_text("/private/path is missing")
    parrot.broken.clear()
    await gateway.chat(model=ODD_NAME)
    await console.poll()
    await expect(console.alert(re.compile("."))).to_have_count(0)
    await expect(panel).not_to_contain_text("is missing")


async def test_status_shows_a_download_a_load_a_queue_and_caches(
    console, gateway, parrot, monkeypatch
):
    async def probe(_):
        sizes = {"prefix_cache_bytes": 2**30, "prefix_cache_capacity_bytes": 2**32}
        return sizes | {"disk_cache_capacity_bytes": 2**33, "disk_cache_read_tokens": 0}

    monkeypatch.setattr(plugin.Parrot, "probe", probe)
    monkeypatch.setattr("modelyard.routing.progress.LOOK_INTERVAL", 0.01)
    parrot.arriving[ODD_NAME] = 2**30
    waiting = asyncio.create_task(gateway.chat(model=ODD_NAME))
    hits = [(await gateway.chat(model="chat")).json()["usage"] for _ in range(2)][1]
    await until(lambda: downloaded(gateway))
    await console.visit(gateway, "status")
    panel = console.page.get_by_role("region", name=ODD_NAME)
    await expect(panel.get_by_role("progressbar", name="Downloaded 1.0 GiB")).to_be_visible()
    await expect(console.page.get_by_text("0 requests running · 1 queued")).to_be_visible()
    await expect(panel.get_by_role("definition")).to_contain_text(["0", "1"])
    parrot.arriving[ODD_NAME] = None
    await until(lambda: not downloaded(gateway))
    await console.poll()
    await expect(panel.get_by_role("progressbar", name="Loading for")).to_be_visible()
    parrot.arriving.clear()
    await waiting
    await console.poll()
    await expect(panel.get_by_role("cell").last).to_have_text(
        "1.0 GiB of 4.0 GiB" + "up to 8.0 GiB on disk"
    )
    await expect(panel.get_by_role("progressbar")).to_have_count(0)
    share = hits["prompt_tokens_details"]["cached_tokens"] / hits["prompt_tokens"] / 2
    await expect(console.page.get_by_role("region", name="chat")).to_contain_text(f"{share:.1%}")
    await console.expect_to_fit_a_phone()


async def test_status_says_when_the_gateway_hangs_or_drains(console, gateway, engine):
    page, held = console.page, asyncio.Queue()
    await console.visit(gateway, "status")
    await expect(page.get_by_text("1 of 2 ready")).to_be_visible()
    await page.route("**/admin/models", held.put, times=1)
    await console.hurry()
    request = await held.get()
    await expect(console.alert("is not answering")).to_contain_text(re.compile(r"is \d+ s old"))

    engine.fail("hang", after=1)
    running = asyncio.create_task(gateway.chat(model="chat"))
    await until(lambda: engine.active)
    draining = asyncio.create_task(gateway.daemon.drain())
    await request.continue_()
    await expect(page.get_by_text("The gateway is draining")).to_be_visible()
    await expect(console.alert("is not answering")).to_have_count(0)
    await expect(page.get_by_role("main")).not_to_contain_text("ready")

    await console.go_to("Requests")
    await expect(page.get_by_role("main")).to_contain_text("set server.capture: 100")
    await console.press("Abort")
    await console.confirm("Abort")
    await asyncio.gather(running, draining)


async def test_status_outlives_a_gateway_that_goes_away(console, gateway):
    console.expected.append("net::ERR_FAILED")
    await console.page.route("**/admin/models", lambda route: route.abort())
    await console.visit(gateway, "status")
    await console.hurry()
    await expect(console.alert("can't be reached")).to_be_visible()
    await console.page.unroute_all()
    await expect(console.page.get_by_text("1 of 2 ready")).to_be_visible()
