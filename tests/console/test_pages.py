"""The key, and what holds for every page."""

import re

import pytest
from playwright.async_api import Error, expect

from tests.console.driving import KEYS
from tests.parts.gateway import on, serving, until

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
async def gateway(shared_engine):
    async with serving(
        {"chat": on(shared_engine), "other": on(shared_engine)}, keys=KEYS
    ) as running:
        yield running


async def test_a_keyless_gateway_is_never_asked_for_a_key(console, engine):
    async with serving({"chat": on(engine)}) as gateway:
        await console.open(gateway)
        await console.ask("Go")
        await console.view("curl")
        await expect(console.panel).not_to_contain_text("Authorization")
        await console.go_to("Status")
        await expect(console.page.get_by_text("1 of 1 ready")).to_be_visible()
        await expect(console.page.get_by_text("API key").filter(visible=True)).to_have_count(0)
        await console.go_to("Keys")
        await expect(console.page.get_by_text("Set server.database in the config")).to_be_visible()
        await expect(console.page.get_by_role("button", name="New key")).to_have_count(0)


async def test_a_key_is_checked_kept_for_the_tab_and_never_in_a_url(console, gateway):
    page, dialog = console.page, console.page.get_by_role("dialog")
    console.expect_status(401)
    await console.visit(gateway, "", key=None)
    await console.give_key("wrong")
    await expect(dialog.get_by_role("alert")).to_have_text("The API key is not valid.")
    await console.give_key(" user-secret ")
    await expect(dialog).to_be_hidden()
    await page.reload()
    await expect(page.get_by_role("option")).to_have_text(["chat", "other"])
    await console.press("API key")
    async with page.expect_event("load"):
        await console.press("Forget key")
    await expect(dialog).to_be_visible()
    assert all(url.startswith(gateway.url) and "secret" not in url for url in console.urls)


async def test_status_needs_an_admin_key(console, gateway):
    console.expect_status(403)
    await console.open(gateway, "user-secret")
    await console.go_to("Status")
    await expect(console.alert("needs an admin key")).to_be_visible()
    await console.press("API key")
    await console.give_key("admin-secret")
    await expect(console.page.get_by_role("region", name="chat")).to_contain_text("ready")
    await expect(console.alert("needs an admin key")).to_have_count(0)


async def test_a_wrong_key_leaves_the_good_one_in_use(console, gateway):
    console.expect_status(401)
    await console.visit(gateway, "status")
    await console.press("API key")
    await console.give_key("wrong")
    await expect(console.alert("not valid")).to_be_visible()
    await console.press("Cancel")
    await console.go_to("Keys")
    await expect(console.page.get_by_text("Showing 2 of 2 keys")).to_be_visible()
    await expect(console.page.get_by_role("dialog")).to_have_count(0)


async def test_a_message_is_written_and_its_reply_explored_by_keyboard(console, gateway, engine):
    await console.open(gateway, "user-secret")
    await console.message.focus()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        await console.page.keyboard.press(key)
    await console.finished()
    assert console.chats[0]["messages"] == [{"role": "user", "content": "a\nb"}]
    for key in ("Shift+Tab", "Shift+Tab", "ArrowRight", "Tab", "Home", "ArrowRight"):
        await console.page.keyboard.press(key)
    await expect(console.panel.get_by_role("listbox")).to_be_focused()
    selected = console.panel.get_by_role("option", selected=True)
    await expect(selected).to_have_accessible_name(",, probability 60.7%")


async def test_a_reply_fits_a_phone_and_follows_its_colours(console, gateway, engine):
    console.expect_status(404)  # Capture is off.
    await console.open(gateway, "admin-secret")
    engine.reply = ["wide" * 100]
    await console.ask("long" * 100)
    for view in ("Reply", "Probability", "Prompt", "curl"):
        await console.view(view)
        await console.expect_to_fit_a_phone()
    for scheme in ("dark", "light"):
        await console.page.emulate_media(color_scheme=scheme)
        colour = await console.page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) < 128) == (scheme == "dark")


async def test_a_page_whose_scripts_are_refused_says_why(console, gateway):
    console.expect_status(403)
    await console.answer_once("/main.js", status=403)
    await console.page.goto(gateway.url)
    await expect(console.page.get_by_text("server.origins")).to_be_visible()


async def test_the_browser_enforces_the_policy(console, gateway):
    await console.open(gateway, "user-secret")
    with pytest.raises(Error, match="TrustedHTML"):
        await console.page.evaluate("document.body.innerHTML = '<b>'")
    await console.page.evaluate("document.body.setAttribute('style', 'color: red')")
    await until(lambda: any("style-src" in fault for fault in console.faults()))
    console.errors.clear()


async def test_a_restart_a_removed_model_and_a_limit_are_explained(console, engine):
    async with serving({"old": on(engine), "new": on(engine)}) as gateway:
        await console.open(gateway)
        await console.ask("Go")
    await console.hurry()
    await expect(console.alert("can't be reached. The console will keep trying")).to_be_visible()

    port = int(gateway.url.rpartition(":")[2])
    keys = [{"name": "ann", "key": "ann-secret", "limits": {"requests_per_minute": 1}}]
    console.expect_status(401)
    async with serving({"new": on(engine)}, port=port, keys=keys):
        await console.give_key("ann-secret")
        await expect(console.alert("“old” has been removed")).to_be_visible()
        await expect(console.model).to_have_value("old")
        await console.choose("new")
        await expect(console.page.get_by_role("alert").filter(visible=True)).to_have_count(0)
        await console.ask("Again")
        assert len(console.chats[1]["messages"]) == 3

        console.expect_status(429)
        await console.ask("Too soon")
        advice = re.compile(r"requests_per_minute: 1\. Try again in \d+ second")
        await expect(console.alert(advice)).to_be_visible()
