"""The pages for keys and usage."""

import csv
import json
from datetime import timedelta

import pytest
from playwright.async_api import expect

from modelyard.server.usage.budgets import today
from modelyard.store.records import Cell, Counts, UsageBatch
from tests.console.driving import KEYS
from tests.parts.gateway import on, serving

pytestmark = pytest.mark.real

ODD_NAME = "=team/<b>ann?#%"


@pytest.fixture(scope="module")
async def gateway(shared_engine, tmp_path_factory):
    served = {"chat": on(shared_engine), "other": on(shared_engine)}
    database = str(tmp_path_factory.mktemp("console") / "modelyard.db")
    async with serving(served, keys=KEYS, database=database) as running:
        yield running


async def make_key(gateway, name, **fields):
    return (await gateway.http.post("/admin/keys", json={"name": name, **fields})).json()["key"]


async def works(gateway, secret, model="chat"):
    return (await gateway.chat(model=model, key=secret)).is_success


async def test_a_key_is_made_copied_once_edited_rotated_and_revoked(console, gateway):
    page, dialog = console.page, console.page.get_by_role("dialog")
    row = page.get_by_role("row").filter(has_text=ODD_NAME)

    async def take_secret():
        await console.confirm("Copy")
        await expect(dialog).to_contain_text("Copied.")
        await console.press("Done")
        await expect(page.get_by_label("Secret", exact=True)).to_have_count(0)
        return await page.evaluate("navigator.clipboard.readText()")

    console.expect_status(409)
    await console.visit(gateway, "keys")
    await expect(page.get_by_role("row", name="ops").get_by_role("button")).to_have_count(0)
    await console.press("New key")
    await dialog.get_by_label("Name").fill("ops")
    await dialog.get_by_label("Tokens per month").fill("5000000")
    await dialog.get_by_label("Expires").fill("2999-01-31T18:00")
    await dialog.get_by_label("every model").uncheck()
    await dialog.get_by_label("chat").check()
    await console.press("Make key")
    await expect(dialog.get_by_role("alert")).to_contain_text("has this name")
    await dialog.get_by_label("Name").fill(ODD_NAME)
    await console.press("Make key")
    secret = await take_secret()
    await expect(page.get_by_role("button", name="New key")).to_be_focused()
    assert await works(gateway, secret)
    assert not await works(gateway, secret, "other")
    await expect(row).to_contain_text("5M tokens per month")
    await console.expect_to_fit_a_phone()

    await row.get_by_role("button", name="Edit").click()
    await expect(dialog.get_by_label("Expires")).to_have_value("2999-01-31T18:00")
    await dialog.get_by_label("Tokens per month").fill("")
    await dialog.get_by_label("Requests at once").fill("3")
    await dialog.get_by_label("every model").check()
    async with page.expect_request(lambda request: request.method == "PATCH") as patch:
        await console.press("Save")
    changes = {"models": None, "limits": {"tokens_per_month": None, "concurrent": 3}}
    assert json.loads((await patch.value).post_data) == changes
    await expect(row).to_contain_text("3 requests at once")
    assert await works(gateway, secret, "other")

    await row.get_by_role("button", name="Rotate").click()
    await dialog.get_by_label("The old secret").select_option("0")
    await console.confirm("Rotate")
    rotated = await take_secret()
    assert [await works(gateway, each) for each in (secret, rotated)] == [False, True]

    await row.get_by_role("button", name="Revoke").click()
    await console.press("Cancel")
    assert await works(gateway, rotated)
    await row.get_by_role("button", name="Revoke").click()
    await console.confirm("Revoke")
    await expect(row).to_have_count(0)
    assert not await works(gateway, rotated)


async def test_without_a_clipboard_what_is_to_be_copied_is_selected(console, gateway):
    page = console.page
    await console.open(gateway, "admin-secret")
    await page.evaluate("delete Navigator.prototype.clipboard")  # as over plain HTTP
    await console.ask("Go")
    await console.view("curl")
    await console.press("Copy")
    assert (await page.evaluate("getSelection().toString()")).startswith("curl ")

    await console.go_to("Keys")
    await console.press("New key")
    await page.get_by_role("dialog").get_by_label("Name").fill("plain")
    await console.press("Make key")
    await console.confirm("Copy")
    await expect(page.get_by_role("dialog")).to_contain_text("It is selected")
    assert await works(gateway, await page.evaluate("getSelection().toString()"))


async def test_a_revoked_key_is_told_so(console, gateway):
    console.expect_status(401)
    await console.visit(gateway, "status", await make_key(gateway, "leaver", admin=True))
    await expect(console.page.get_by_text("2 of 2 ready")).to_be_visible()
    await gateway.http.delete("/admin/keys/leaver")
    await console.poll()
    await expect(console.page.get_by_role("dialog")).to_contain_text("It has been revoked")
    await expect(console.page.get_by_text("2 of 2 ready")).to_be_hidden()
    await console.give_key("admin-secret")
    await expect(console.page.get_by_text("2 of 2 ready")).to_be_visible()


async def test_a_key_that_is_no_admins_sees_its_own_usage_and_budget(console, gateway):
    secret = await make_key(gateway, "bo", limits={"tokens_per_day": 1000})
    usage = (await gateway.chat(model="other", key=secret)).json()["usage"]
    await gateway.chat(model="chat")
    page = console.page
    console.expect_status(403)
    await console.visit(gateway, "usage", secret)
    await expect(page.get_by_text("The usage of the key “bo”")).to_be_visible()
    by_model = page.get_by_role("region", name="By model").get_by_role("listitem")
    await expect(by_model).to_have_text([f"other{usage['total_tokens']}"])
    await expect(page.get_by_role("region", name="By key")).to_have_count(0)
    left = str(1000 - usage["total_tokens"])
    await expect(page.get_by_role("cell")).to_contain_text(["bo", "Today", "of 1K", left])
    assert [row["key"] for row in await download(console)] == ["bo"]


async def test_a_year_of_200_keys_is_charted_and_downloaded(console, gateway, monkeypatch):
    monkeypatch.setattr("modelyard.server.usage.routes.MAX_ROWS", 10_000)
    names = ["=1+1", *(f"team-{number}" for number in range(199))]
    days = [today() - timedelta(days=ago) for ago in range(0, 365, 4)]
    sums = {Cell(day, name, "old"): Counts(1, 0, 1000, 600, 10) for day in days for name in names}
    sums[Cell(days[-1], "=1+1", "old")] = Counts(2, 1, 9_000_000, 0, 5)
    batch = UsageBatch("history", sums=sums)
    monkeypatch.setattr("modelyard.store.database.TIMEOUT", 120)
    await gateway.daemon.app.database.write(lambda store: store.usage.add(batch))
    await make_key(gateway, "team-7", limits={"tokens_per_day": 1010})

    page = console.page
    await console.visit(gateway, "usage")
    columns = page.get_by_role("region", name="By day").get_by_role("img")
    await expect(columns).to_have_count(30)
    await page.get_by_label("Period").select_option("Last 365 days")
    await expect(columns).to_have_count(365)
    await columns.first.hover()
    await expect(page.get_by_text(f"{days[-1]} · 9,199,000 in · 119,400 cached")).to_be_visible()
    by_key = page.get_by_role("region", name="By key").get_by_role("listitem")
    await expect(by_key.first).to_have_text("=1+19.09M")
    await expect(page.get_by_role("row").nth(1)).to_have_text("team-7Today1.01K of 1.01Kspent")
    await console.expect_to_fit_a_phone()

    rows = [row for row in await download(console) if row["model"] in ("old", "model")]
    assert len(rows) == len(sums)
    assert {row["key"] for row in rows} == {"'=1+1", *names[1:]}


async def download(console):
    async with console.page.expect_download() as started:
        await console.press("Download CSV")
    return list(csv.DictReader((await (await started.value).path()).read_text().splitlines()))
