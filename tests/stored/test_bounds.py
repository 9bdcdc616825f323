"""What stored responses take, and when they go."""

import asyncio
import random

import pytest
from sqlalchemy import Engine, event

from modelyard.server.responses import storage
from tests.parts.databases import Sqlite
from tests.stored.calls import (
    WEATHER,
    Conversation,
    delete,
    exists,
    in_memory,
    last_prompt,
    on_disk,
    reference,
    refusal,
    respond,
    tidy,
    user,
)
from tests.team.calls import eventually, make_key

TABLES = ("responses", "response_nodes", "response_data")
on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def held(database):
    [(size,)] = database.execute("SELECT sum(size) FROM modelyard_response_owners")
    return size


def rows(database):
    return sum(database.execute(f"SELECT count(*) FROM modelyard_{name}")[0][0] for name in TABLES)


def bulk(size, name=""):
    """An input that takes this many bytes to store, and none in the prompt."""
    return [{"type": "note", "text": f"{name}".ljust(size, "x")}, user("Hi")]


@pytest.mark.long
@on_sqlite
@pytest.mark.parametrize("style", Conversation.STYLES)
async def test_a_late_turn_adds_no_more_than_an_early_one(gateway, database, style):
    tools = [WEATHER | {"description": "Long. " * 1000}]
    talk = Conversation(gateway, style, instructions="Long. " * 1000, tools=tools)
    await talk.say(*bulk(50_000))
    sizes = [held(database)]
    for turn in range(48):
        await talk.say(*(user(f"{turn}, {part}") for part in range(7)))
        sizes += [held(database)] if turn % 16 == 15 else []
    early, late = sizes[1] - sizes[0], sizes[3] - sizes[2]
    assert late < 1.05 * early < 16 * 4500


@on_sqlite
async def test_a_changing_opening_does_not_store_the_rest_again(gateway, database):
    for second in range(10):
        await respond(gateway, [user(f"It is 12:00:0{second}."), *bulk(100_000)])
    assert held(database) < 130_000


@on_disk
async def test_a_long_chain_takes_few_statements(gateway):
    first = await respond(gateway, [user(str(number)) for number in range(1000)])
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.extend([statement] if "modelyard_response" in statement else [])

    event.listen(Engine, "before_cursor_execute", note)
    try:
        await respond(gateway, previous_response_id=first["id"])
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert 10 <= len(statements) <= 16  # A round of tidying may add three.


@pytest.mark.long
@on_disk
async def test_what_is_shared_goes_with_its_last_response(start, database, engine):
    """Two gateways extend, branch and delete at once, and then everything is deleted."""
    chance, live = random.Random(1), []

    async def act(gateway):
        for _ in range(15):
            items = [user(str(chance.randrange(5))) for _ in range(chance.randrange(1, 40))]
            base = live.pop(chance.randrange(len(live))) if live else None
            settings = {"previous_response_id": base and base["id"], "instructions": "Long. " * 99}
            live.append(await respond(gateway, items, **settings))
            if base and chance.random() < 0.5:
                assert (await delete(gateway, base)).status_code == 200
            elif base:
                live.append(base)

    async with start() as one, start() as other:
        await asyncio.gather(*map(act, [one, other] * 2))
        for response in live:
            await respond(one, previous_response_id=response["id"], store=False)
            assert (await delete(other, response)).status_code == 200
    assert (rows(database), held(database)) == (0, 0)


@on_sqlite
async def test_deleted_text_leaves_the_file(start, database):
    async with start() as gateway:
        await delete(gateway, await respond(gateway, "The password is swordfish. " * 1000))
    assert not any(b"swordfish" in file.read_bytes() for file in database.path.parent.iterdir())


@on_disk
async def test_responses_age_out_but_a_live_conversation_stays_whole(start, database, engine):
    def age():
        database.execute("UPDATE modelyard_responses SET created = created - 40 * 60")

    async with start(response_retention="1h") as gateway:
        talk = Conversation(gateway, "references")
        first = await talk.say(user("First"))
        age()
        second = await talk.say(user("Second"))
        age()
        assert (await exists(gateway, first), await exists(gateway, second)) == (False, True)
        await tidy(gateway)
        await talk.say(user("Third"))
        assert last_prompt(engine).count("Hello, world!") == 2
        age(), age()
        assert (await refusal(gateway, previous_response_id=second["id"]))[0] == 400
        await tidy(gateway)
        assert (await refusal(gateway, [reference(first["output"][0])]))[0] == 404
    assert (rows(database), held(database)) == (0, 0)


@on_disk
@pytest.mark.parametrize("off", ["response_retention", "response_storage"])
async def test_turning_it_off_removes_what_was_stored(start, database, monkeypatch, off):
    async with start() as gateway:
        await asyncio.gather(*(respond(gateway, str(number)) for number in range(5)))
    monkeypatch.setattr("modelyard.server.responses.writer.TIDY_SECONDS", 0.05)
    monkeypatch.setattr("modelyard.store.response_changes.STEP_RESPONSES", 2)
    async with start(**{off: 0}):
        await eventually(lambda: asyncio.to_thread(rows, database), 0)


@on_disk
async def test_a_revoked_keys_responses_go(gateway, database):
    kept = await respond(gateway, key="ann")
    before = rows(database), held(database)
    await respond(gateway, key=await make_key(gateway, "cy"))
    await gateway.http.delete("/admin/keys/cy")
    await tidy(gateway)
    assert (rows(database), held(database)) == before
    assert await exists(gateway, kept, "ann")


async def test_a_flood_pushes_out_only_its_own_keys_oldest(start):
    async with start(response_storage="200kB") as gateway:
        others = [await respond(gateway, bulk(20_000, number), key="ann") for number in range(3)]
        flood = [await respond(gateway, bulk(20_000, number), key="bob") for number in range(20)]
        assert {response["store"] for response in flood} == {True}
        assert [await exists(gateway, each, "ann") for each in others] == [True] * 3
        left = [await exists(gateway, each, "bob") for each in flood]
        assert left == sorted(left)
        assert 5 <= sum(left) <= 6
        assert await gateway.metric("stored_responses_total", outcome="evicted") == 20 - sum(left)


@on_disk
async def test_a_newcomer_gets_room_from_the_key_that_holds_most(start, database):
    async with start(response_storage="200kB") as gateway:
        for key, count in [("ann", 12), ("bob", 12), (None, 3)]:
            for number in range(count):
                await respond(gateway, bulk(10_000, number), key=key)
                assert held(database) <= 200_000
        await tidy(gateway)
    sizes = sorted(
        size for (size,) in database.execute("SELECT size FROM modelyard_response_owners")
    )
    assert 30_000 < sizes[0] < 40_000 < sizes[2] - 13_000 < sizes[1]
    assert 165_000 < sum(sizes) <= 180_000


@pytest.mark.parametrize("size", [150_000, 300_000])
async def test_a_response_that_can_t_stay_costs_no_other_its_place(start, size):
    async with start(response_storage="200kB") as gateway:
        earlier = {key: await respond(gateway, bulk(40_000), key=key) for key in ("ann", "bob")}
        sent = await respond(gateway, bulk(size), key="bob", stream=True)
        assert (sent["status"], sent["store"]) == ("completed", False)
        assert not await exists(gateway, sent, "bob")
        assert [await exists(gateway, each, key) for key, each in earlier.items()] == [True] * 2
        assert await gateway.metric("stored_responses_total", outcome="too_large") == 1


@in_memory
async def test_one_keys_flood_of_reads_does_not_come_before_another_keys(gateway):
    database, order = gateway.daemon.app.database, []
    shared = storage.Storage(database, lambda: gateway.state.config.server)
    await database.open()
    keys = ["bob"] * 50 + ["ann"]
    await asyncio.gather(*(shared.read(key, lambda _, key=key: order.append(key)) for key in keys))
    assert order.index("ann") <= storage.AT_ONCE


@in_memory
async def test_memory_has_a_bound_of_its_own(gateway, monkeypatch):
    monkeypatch.setattr(storage, "DEFAULT_SIZE_IN_MEMORY", 50_000)
    sent = [await respond(gateway, bulk(20_000, number)) for number in range(3)]
    assert [await exists(gateway, each) for each in sent] == [False, True, True]


@on_disk
@pytest.mark.parametrize("fault", ["down", "hung", "full"])
async def test_a_reply_succeeds_and_says_so_if_it_can_t_be_stored(
    gateway, database, monkeypatch, fault
):
    if isinstance(database, Sqlite) and fault == "down":
        fault = "full"  # A file that is open can't go away.
    earlier = await respond(gateway)
    before = rows(database)
    with getattr(database, fault)(), monkeypatch.context() as patch:
        patch.setattr(storage, "PATIENCE", 0.2)
        unstored = [await respond(gateway, "Lost", stream=stream) for stream in (False, True)]
        assert [(each["status"], each["store"]) for each in unstored] == [("completed", False)] * 2
        if fault != "full" and not isinstance(database, Sqlite):
            chained = await refusal(gateway, previous_response_id=earlier["id"])
            assert chained == (503, "database_unavailable", None)
            await respond(gateway, [{"type": "reasoning", "id": "rs_1"}, user("Hi")], store=False)
    await tidy(gateway)
    assert rows(database) == before
    assert (await respond(gateway, previous_response_id=earlier["id"]))["store"]
    assert await gateway.metric("stored_responses_total", outcome="failed") == 2


@on_disk
async def test_a_commit_that_comes_too_late_is_taken_back(gateway, database, monkeypatch):
    app, answered = gateway.daemon.app, asyncio.Event()
    write = app.database.write

    async def write_slowly(work):
        result = await write(work)
        await answered.wait()
        return result

    monkeypatch.setattr(app.database, "write", write_slowly)
    monkeypatch.setattr(storage, "PATIENCE", 0.5)
    assert (await respond(gateway))["store"] is False
    answered.set()
    await eventually(lambda: tidy_and_count(gateway, database), 0)


async def tidy_and_count(gateway, database):
    await tidy(gateway)
    return rows(database)
