import csv
import random
from collections import Counter
from datetime import date, timedelta
from itertools import combinations

import openai
import pytest

from modelyard.server.usage import budgets
from modelyard.store.records import COUNTS, DIMENSIONS, Cell, Counts, UsageBatch
from tests.parts.gateway import HELLO, chunks, on, serving
from tests.team.calls import ROOT_KEY, eventually, make_key, report, status_of


@pytest.fixture
def set_today(monkeypatch):
    def set_today(text):
        monkeypatch.setattr(budgets, "today", lambda: date.fromisoformat(text))

    set_today("2031-01-30")
    return set_today


async def own_usage(gateway, key, **parameters):
    response = await gateway.http.get("/v1/usage", headers={"X-Api-Key": key}, params=parameters)
    return response.json()


async def test_usage_is_what_the_replies_said(set_today, gateway):
    del gateway.http.headers["Authorization"]
    gateway.http.headers["X-Api-Key"] = ROOT_KEY["key"]
    ann = await make_key(gateway)
    usage = (await gateway.chat(model="a", key=ann)).json()["usage"]
    again = await gateway.chat(
        model="a", key=ann, stream=True, stream_options={"include_usage": True}
    )
    await gateway.chat(model="no such model", key=ann)
    await gateway.chat(model="b")
    # None of these is use of a model by a key.
    await gateway.http.post("/tokenize", json={"model": "a", "prompt": "Hello"})
    await gateway.http.post("/v1/chat/completions", headers={"X-Api-Key": "wrong"})

    tokens_in, tokens_out = usage["prompt_tokens"], usage["completion_tokens"]
    cached = chunks(again)[-2]["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached
    assert await report(gateway, group_by="key,model,day", **{"from": "", "to": ""}) == [
        dict(zip((*DIMENSIONS, *COUNTS), row, strict=True))
        for row in [
            ("ann", "", "2031-01-30", 1, 1, 0, 0, 0),
            ("ann", "a", "2031-01-30", 2, 0, 2 * tokens_in, cached, 2 * tokens_out),
            ("root", "b", "2031-01-30", 1, 0, tokens_in, cached, tokens_out),
        ]
    ]


async def test_every_grouping_over_any_days_adds_up(gateway, database):
    chance, start = random.Random(0), date(2027, 12, 20)
    sums = {
        Cell(start + timedelta(days), key, model): Counts(*chance.choices(range(2**40), k=5))
        for days in range(120)
        for key in ("root", "ann", "bob")
        for model in "ab"
        if chance.random() < 0.7
    }
    await gateway.daemon.app.database.write(lambda s: s.usage.add(UsageBatch("w", sums=sums)))
    spans = [("2027-01-01", "2029-01-01"), ("2028-01-01", "2028-02-29"), ("2028-01-09",) * 2]
    spans += [("2027-12-31", "2028-03-01"), ("2028-01-02", "2028-02-28")]
    groupings = [each for size in range(4) for each in combinations(DIMENSIONS, size)]
    for group_by in groupings:
        for first, last in spans:
            asked = {"group_by": ",".join(group_by), "from": first, "to": last}
            own = (await own_usage(gateway, ROOT_KEY["key"], **asked))["data"]
            for rows, keys in [(await report(gateway, **asked), None), (own, ["root"])]:
                expected = Counter()
                for cell, counts in sums.items():
                    if first <= str(cell.day) <= last and cell.key in (keys or [cell.key]):
                        group = [
                            str(getattr(cell, d)) if d in group_by else None for d in DIMENSIONS
                        ]
                        expected[tuple(group)] += counts.tokens_out
                found = [(tuple(row[d] for d in DIMENSIONS), row["tokens_out"]) for row in rows]
                assert sorted(pair for pair in found if pair[1]) == sorted(expected.items())
    assert len(database.execute("SELECT * FROM modelyard_usage")) == len(sums)


async def test_a_name_in_csv_is_never_a_formula(gateway):
    names = ["=1+1", "+x", "-x", "@x", " =x", 'a,"b"', "Zoë"]
    for name in names:
        await status_of(gateway, await make_key(gateway, name))
    asked = await gateway.http.get("/admin/usage?group_by=key&format=csv")
    accepted = await gateway.http.get("/admin/usage?group_by=key", headers={"Accept": "text/csv"})
    assert asked.text == accepted.text
    assert asked.headers["Content-Type"] == "text/csv; charset=utf-8"
    rows = {row["key"]: row["requests"] for row in csv.DictReader(asked.text.splitlines())}
    assert rows == dict.fromkeys([*(f"'{name}" for name in names[:5]), *names[5:]], "1")


async def test_a_bad_report_is_refused_with_its_cause(gateway, monkeypatch):
    for model in "ab":
        await gateway.chat(model=model)
    monkeypatch.setattr("modelyard.server.usage.routes.MAX_ROWS", 1)
    for query, words in {
        "group_by=keys": "did you mean 'key'",
        "from=yesterday": "from: write a day",
        "from=2027-02-01&to=2027-01-01": "later than",
        "group_by=key&format=xml": "json, csv",
        "": "over 1 rows",
    }.items():
        response = await gateway.http.get(f"/admin/usage?{query}")
        assert (response.status_code, words in response.text) == (400, True), response.text
    widest = {"from": "0001-01-01", "to": "9999-12-31"}
    assert (await report(gateway, group_by="", **widest))[0]["requests"] == 2
    headers = {"X-Api-Key": await make_key(gateway), "Authorization": ""}
    assert (await gateway.http.get("/admin/usage", headers=headers)).status_code == 403


async def test_a_spent_budget_is_a_429_until_it_resets(set_today, gateway):
    each = (await gateway.chat(model="a")).json()["usage"]["total_tokens"]
    key = await make_key(gateway, limits={"tokens_per_day": each + 1, "tokens_per_month": 3 * each})
    assert [await status_of(gateway, key) for _ in range(3)] == [200, 200, 429]
    client = gateway.sdk.with_options(api_key=key, max_retries=2)
    with pytest.raises(openai.RateLimitError, match=r"tokens_per_day.*2031-01-31T00:00") as refusal:
        await client.chat.completions.create(model="a", messages=HELLO)
    assert refusal.value.code == refusal.value.type == "insufficient_quota"
    assert int(refusal.value.response.headers["Retry-After"]) > 60
    assert await gateway.metric("refusals_total", limit="tokens_per_day") == 2

    set_today("2031-01-31")
    assert await status_of(gateway, key) == 200
    assert "2031-02-01T00:00" in (await gateway.chat(model="a", key=key)).text
    del gateway.http.headers["Authorization"]
    own = await own_usage(gateway, key, group_by="key")
    standing = {"limit": each + 1, "used": each, "remaining": 1, "resets": "2031-02-01T00:00:00Z"}
    assert (own["tokens_per_day"], own["tokens_per_month"]["remaining"]) == (standing, 0)
    assert [(row["key"], row["requests"], row["errors"]) for row in own["data"]] == [("ann", 6, 3)]
    set_today("2031-02-01")
    assert await status_of(gateway, key) == 200


async def test_a_budget_holds_across_gateways_and_restarts(start):
    keys = [ROOT_KEY, {"name": "ann", "key": "ann", "limits": {"tokens_per_month": 1}}]
    async with start(keys) as one, start(keys) as other:
        spent = (await one.chat(model="a", key="ann")).json()["usage"]["total_tokens"]
        del other.http.headers["Authorization"]

        async def used():
            return (await own_usage(other, "ann"))["tokens_per_month"]["used"]

        await eventually(used, spent)
        assert await status_of(other, "ann") == 429
    async with start(keys) as restarted:
        assert await status_of(restarted, "ann") == 429


async def test_without_a_database_usage_is_kept_for_two_months(engine, set_today):
    keys = [ROOT_KEY | {"limits": {"tokens_per_day": 1}}]
    async with serving({"a": on(engine)}, keys=keys) as gateway:
        for day in ("2031-01-31", "2031-02-01", "2031-03-01"):
            set_today(day)
            assert [await status_of(gateway, None) for _ in range(2)] == [200, 429]
            days = [row["day"] for row in await report(gateway, group_by="day")]
        assert days == ["2031-02-01", "2031-03-01"]
