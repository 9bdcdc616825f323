"""What is kept of a request, in every protocol, and whatever befalls it."""

import asyncio
import json
import subprocess
import sys

import pytest

import modelyard
from tests.clients.samples import THOUGHT
from tests.inspector.conftest import KEYS
from tests.inspector.reading import ask, finished, shown, tool, turns
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import HELLO, on, serving, until, write_config

SLOPPY_CALL = [
    "<tool_call>\n",
    "{'name': 'weather', ",
    "'arguments': {'city': 'Oslo',}}",
    "\n</tool_call>",
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": HELLO}),
        ("/v1/completions", {"prompt": "Say: "}),
        ("/v1/responses", {"input": "Hello"}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 50}),
    ],
)
async def test_every_protocol_is_captured(gateway, engine, path, body, stream):
    body = body | {"model": "chat", "stream": stream}
    response = await gateway.http.post(path, json=body)
    seen = await shown(gateway, response)
    assert (seen["route"], seen["request"]) == (path, body)
    assert seen["prompt"] == engine.requests[0]["prompt"]
    assert seen["output"] == seen["reply"]["content"] == "Hello, world!"
    assert (seen["key"], seen["outcome"], seen["completion_tokens"]) == ("ops", "ok", 5)
    assert [attempt["outcome"] for attempt in seen["attempts"]] == ["ok"]
    assert seen["timings"]["prefill_seconds"] > 0
    assert sum(seen["timings"].values()) <= seen["seconds"] + 0.001  # rounding
    [listed] = await finished(gateway)
    assert listed.items() <= seen.items()


async def test_the_raw_output_stands_beside_the_parsed_reply_and_its_repairs(gateway, engine):
    engine.reply = [*THOUGHT, *SLOPPY_CALL]
    response = await gateway.chat(tools=[tool("weather")])
    seen = await shown(gateway, response)
    [call] = response.json()["choices"][0]["message"]["tool_calls"]
    assert seen["output"] == "".join(engine.reply)
    assert seen["reply"] == {
        "content": "",
        "reasoning": "Look it up.",
        "tool_calls": [{"id": call["id"], **call["function"]}],
        "finish_reason": "tool_calls",
    }
    assert seen["repairs"] == ["markup", "json"]


async def test_each_phase_shows_what_the_model_itself_wrote(gateway, engine):
    runs = iter([["<think>\n", "Hm", "m", "m"], ["Yes"]])
    engine.reply = lambda _: next(runs)
    seen = await ask(gateway, HELLO, thinking_token_budget=2)
    assert seen["phases"] == ["<think>\nHm", "Yes"]
    assert "</think>" in seen["output"] and seen["output"].endswith("Yes")


async def test_invalid_tries_are_kept_with_the_reason(gateway, engine):
    runs = iter([["1"], ["2"], ["3"]])
    engine.reply = lambda _: next(runs)
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": 7}}}
    seen = await ask(gateway, HELLO, response_format=schema, reasoning_effort="none")
    assert (seen["status"], seen["outcome"]) == (502, "invalid_model_output")
    assert [each["output"] for each in (*seen["discarded"], seen)] == ["1", "2", "3"]
    assert all(each["failure"] for each in (*seen["discarded"], seen))


async def test_every_choice_is_kept_but_no_logprob(gateway):
    seen = await ask(gateway, HELLO, n=32, top_logprobs=1)
    assert [other["output"] for other in seen["other_choices"]] == ["Hello, world!"] * 31
    assert len(seen["attempts"]) == 32
    assert "-0.5" not in json.dumps(seen)


@pytest.mark.parametrize(
    ("path", "options"), [("/v1/responses", {"truncation": "auto"}), ("/v1/responses/compact", {})]
)
async def test_a_history_that_was_cut_to_fit_shows_the_prompt_that_was_answered(path, options):
    history = turns("Rules", *(f"Turn {number} " * 40 for number in range(21)))
    async with FakeLlama() as engine, serving({"chat": on(engine)}, capture=5) as gateway:
        response = await gateway.http.post(path, json={"input": history, **options})
        seen = await shown(gateway, response)
    assert (seen["outcome"], seen["request"]["input"]) == ("ok", history)
    assert seen["prompt"] == engine.requests[-1]["prompt"] and "Turn 0 " not in seen["prompt"]
    assert (len(seen["attempts"]), seen["other_choices"]) == (len(engine.requests), [])


async def test_a_failover_shows_each_attempt_and_one_output():
    async with (
        FakeLlama() as one,
        FakeLlama() as two,
        serving({"chat": on(one, two)}, capture=5) as gateway,
    ):
        replica = (await ask(gateway, HELLO))["replica"]
        (one, two)[replica].fail("drop", after=2)
        seen = await ask(gateway, HELLO, stream=True)
    broken, whole = seen["attempts"]
    assert (broken["replica"], broken["outcome"]) == (replica, "engine_unavailable")
    assert (whole["replica"], whole["outcome"], whole["reason"]) == (1 - replica, "ok", None)
    assert broken["reason"] and broken["began"] < whole["began"]
    assert seen["failovers"] == [{"model": "chat", "kind": "stream"}]
    assert seen["output"] == "Hello, world!"


async def test_a_fallback_shows_why_the_first_model_was_passed_over(engine):
    async with FakeLlama(slots=1) as busy:
        config = {"chat": on(busy, queue_size=0, fallbacks=["spare"]), "spare": on(engine)}
        async with serving(config, capture=5) as gateway:
            busy.fail("hang")
            holding = asyncio.create_task(gateway.chat(model="chat"))
            await until(lambda: busy.active)
            seen = await ask(gateway, HELLO, model="chat")
            holding.cancel()
    attempts = [(each["model"], each["replica"], each["outcome"]) for each in seen["attempts"]]
    assert attempts == [("chat", None, "queue_full"), ("spare", 0, "ok")]
    assert seen["prompt"] == engine.requests[0]["prompt"]


async def test_running_and_queued_requests_show_what_they_have_so_far():
    async with FakeLlama(slots=1) as engine, serving({"chat": on(engine)}, capture=5) as gateway:
        engine.fail("hang", after=2)
        running = gateway.state.requests.running
        hung = asyncio.create_task(gateway.chat())
        await until(lambda: any(each.usage.completion_tokens == 2 for each in running.values()))
        waiting = asyncio.create_task(gateway.chat())
        await until(lambda: gateway.state.status()["models"][0]["queued"])
        first, second = [(await gateway.http.get(f"/admin/requests/{id}")).json() for id in running]
        assert (first["outcome"], first["output"]) == ("running", "Hello,")
        assert (second["prompt"], second["attempts"]) == (first["prompt"], [])
        assert second["timings"]["queue_seconds"] > 0

        await gateway.http.delete(f"/admin/requests/{first['id']}")
        aborted, served = await shown(gateway, await hung), await shown(gateway, await waiting)
    assert (aborted["outcome"], aborted["output"]) == ("request_aborted", "Hello,")
    assert served["timings"]["queue_seconds"] > 0


async def test_an_upstream_has_no_prompt_or_output_but_all_the_rest():
    async with FakeUpstream() as upstream, serving({"m": behind(upstream)}, capture=5) as gateway:
        seen = await ask(gateway, HELLO)
        vector = await shown(
            gateway, await gateway.http.post("/v1/embeddings", json={"input": "a"})
        )
    assert (seen["prompt"], seen["output"], seen["reply"]["content"]) == (None, None, "Hello")
    assert (seen["prompt_tokens"], len(seen["attempts"])) == (5, 1)
    assert (vector["request"], vector["reply"], vector["outcome"]) == ({"input": "a"}, None, "ok")


async def test_refusals_are_kept_unless_the_caller_had_no_key(gateway):
    await gateway.chat(key="wrong")
    await gateway.http.post("/tokenize", json={"prompt": "a"})
    assert await finished(gateway) == []
    broken = await shown(gateway, await gateway.http.post("/v1/messages", content=b'{"a": \xff'))
    assert (broken["request"], broken["status"]) == ('{"a": \ufffd', 400)
    refused = await ask(gateway, HELLO, n=0, headers={"X-Session-Id": b"\xff"})
    assert (refused["request"]["n"], refused["prompt"], refused["session"]) == (0, None, "?")
    assert refused["error"]["message"].startswith("n:")


async def test_the_list_is_newest_first_and_can_be_filtered(gateway):
    replies = [await gateway.chat(key="ann-secret"), await gateway.chat(n=0), await gateway.chat()]
    anns, refused, last = (reply.headers["X-Request-Id"] for reply in replies)

    async def ids(**filters):
        return [request["id"] for request in await finished(gateway, **filters)]

    assert await ids() == [last, refused, anns]
    assert await ids(key="ann") == [anns]
    assert await ids(outcome="invalid_request") == [refused]
    assert await ids(model="chat", key="ops") == [last]
    assert (await gateway.http.get("/admin/requests?finished=maybe")).status_code == 400


async def test_only_an_admin_may_look_even_at_a_keys_own_request(gateway):
    path = "/admin/requests/" + (await gateway.chat(key="ann-secret")).headers["X-Request-Id"]
    for asked in (path, "/admin/requests?finished=true"):
        response = await gateway.http.get(asked, headers={"Authorization": "Bearer ann-secret"})
        assert response.status_code == 403
    assert (await gateway.http.get(path)).headers["Cache-Control"] == "no-store"


async def test_a_reload_turns_capture_off_forgets_everything_and_turns_it_on(gateway, engine):
    async def reload(**server):
        gateway.rewrite({"chat": on(engine)}, keys=KEYS, **server)
        (await gateway.http.post("/admin/reload")).raise_for_status()

    path = "/admin/requests/" + (await gateway.chat()).headers["X-Request-Id"]
    await reload()
    await gateway.chat()
    off = await gateway.http.get(path)
    assert off.status_code == 404 and "server.capture" in off.text
    listing = await gateway.http.get("/admin/requests?finished=true")
    assert listing.json() == {"requests": [], "capture": 0}
    await reload(capture=2)
    assert (await gateway.http.get(path)).status_code == 404
    ids = [(await gateway.chat()).headers["X-Request-Id"] for _ in range(3)]
    assert [request["id"] for request in await finished(gateway)] == [ids[2], ids[1]]


async def test_the_python_api_has_all_of_it(engine, tmp_path):
    path = write_config(tmp_path / "yard.yaml", {"chat": on(engine)}, capture=5)

    def use():
        with modelyard.Engine(path) as yard:
            for _ in range(2):
                yard.chat.completions.create(messages=HELLO, request_id="mine")
            seen = yard.inspect("mine")
            assert seen["request"]["messages"] == HELLO
            assert seen["prompt"] == yard.apply_template(messages=HELLO)
            assert [request["id"] for request in yard.finished()] == ["mine"]
            assert yard.detokenize([104, 105]) == "hi"
            with pytest.raises(modelyard.ModelyardError, match="No request"):
                yard.inspect("other")

    await asyncio.to_thread(use)


@pytest.mark.real
def test_a_gateway_that_uses_neither_imports_neither_the_inspector_nor_opentelemetry():
    script = """
import sys, modelyard, modelyard.cli.serve
with modelyard.Engine(models={"m": {"adapter": "transformers", "model": "a/b"}}):
    print([name for name in sys.modules if name.startswith(("modelyard.insp", "opentelemetry"))])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
