import pytest
from playwright.async_api import async_playwright, expect

from tests.console.driving import Console
from tests.console.samples import GREETING
from tests.parts import models
from tests.parts.fake_llama import FakeLlama
from tests.parts.programs import program

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
async def tab():
    """A new tab costs more than most tests do, so they all take turns in one."""
    expect.set_options(timeout=60_000)
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", *OFFLINE]
        )
        clipboard = ["clipboard-read", "clipboard-write"]
        yield await browser.new_page(permissions=clipboard, reduced_motion="reduce")


@pytest.fixture
async def console(tab):
    """Any error or policy violation in the page fails the test."""
    async with Console(tab) as console:
        yield console
    assert console.faults() == []


@pytest.fixture(scope="module")
async def shared_engine():
    template = models.templates()["Qwen-Qwen3-0.6B"]
    async with FakeLlama(template=template, context=400_000) as fake:
        yield fake


@pytest.fixture
def engine(shared_engine):
    """The module's scripted engine, without what an earlier test told it."""
    shared_engine.reply = GREETING
    shared_engine.requests.clear()
    shared_engine._faults.clear()
    return shared_engine
