"""Long replies, faults and changes of model, on scripted servers."""

import asyncio
import json
import threading
from time import monotonic
from unittest.mock import Mock

import pytest

from modelyard_adapters import registry, sglang
from modelyard_adapters.calls import Rerank
from modelyard_adapters.contract import End
from modelyard_adapters.errors import EngineDown, Unsupported
from modelyard_adapters.gbnf.remainder import write_remainder
from modelyard_adapters.gbnf.schema import write_grammar
from modelyard_adapters.local.tokenizer import Tokenizer
from modelyard_adapters.token_server import shared
from modelyard_adapters.token_server.api import parse_scores
from tests.adapters.driving import build, loaded, run, turn
from tests.fleet.test_failover import FORMAT, SCHEMA, recovered
from tests.local.test_tokenizer import sentencepiece
from tests.parts import tiny
from tests.parts.cpu_servers import NAMES
from tests.parts.fake_token_server import FakeTokenServer
from tests.parts.gateway import serving, streamed_text

pytestmark = pytest.mark.real  # Its tokenizers come from transformers.

HI = turn("Hi")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny.tokenizer().save_pretrained(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(params=NAMES)
async def server(request, folder):
    async with FakeTokenServer(request.param, folder) as server:
        yield server


@pytest.fixture
async def cumulative(folder):
    async with FakeTokenServer("sglang", folder) as server:
        yield server


async def refusal(adapter, **settings):
    with pytest.raises(EngineDown) as failure:
        async with loaded(adapter, **settings):
            pass
    return failure.value.detail


async def test_cumulative_chunks_cost_no_more_for_a_token_as_a_reply_grows(cumulative, monkeypatch):
    monkeypatch.setattr(sglang, "LONGEST_RUN", 100)
    costs = []
    async with loaded("sglang", url=cumulative.url) as adapter:
        for length in (200, 2000):
            cumulative.reply, cumulative.bytes_sent = "#" * length, 0
            result = await run(adapter, HI)
            assert (result.text, result.tokens) == (cumulative.reply, length + 1)
            costs.append(cumulative.bytes_sent / length)
    assert costs[1] < 1.1 * costs[0]


@pytest.mark.parametrize("sends_deltas", [True, False])
async def test_a_server_that_sends_deltas_or_has_no_cache_gets_one_request(
    cumulative, monkeypatch, sends_deltas
):
    monkeypatch.setattr(sglang, "LONGEST_RUN", 2)
    cumulative.sends_deltas = sends_deltas
    cumulative.flags = {"disable_radix_cache": not sends_deltas}
    async with loaded("sglang", url=cumulative.url) as adapter:
        assert (await run(adapter, HI)).text == cumulative.reply
    assert len(cumulative.requests) == 1


@pytest.mark.parametrize("longest", range(4, 9))
async def test_runs_join_inside_a_schema_and_a_character(cumulative, monkeypatch, longest):
    monkeypatch.setattr(sglang, "LONGEST_RUN", longest)
    cumulative.reply = '{"city": "東京🦊é🦊"}'
    async with loaded("sglang", url=cumulative.url) as adapter:
        whole = await run(adapter, HI, schema=SCHEMA)
        last = cumulative.requests[-1]
        cut = await run(adapter, HI, schema=SCHEMA, max_tokens=whole.tokens - 1)
        begun = (await adapter.detokenize(last["input_ids"])).removeprefix(HI)
    assert (whole.text, whole.end) == (cumulative.reply, End("stop"))
    assert (cut.text, cut.tokens, cut.end) == (whole.text, whole.tokens - 1, End("length"))
    rules = write_grammar(SCHEMA, counts_escapes=False)
    assert last["sampling_params"]["ebnf"] == write_remainder(rules, begun)


@pytest.mark.parametrize("tokens_a_chunk", [3, 5])
async def test_chunks_of_several_tokens_give_the_same_reply(server, monkeypatch, tokens_a_chunk):
    monkeypatch.setattr(sglang, "LONGEST_RUN", 7)
    server.reply = '{"city": "東京🦊é🦊#"}'
    cases = [{}, {"schema": SCHEMA}, {"max_tokens": 12}, {"stop_token_ids": server.encode("#")}]
    async with loaded(server.name, url=server.url) as adapter:
        expected = [await run(adapter, HI, **case) for case in cases]
        server.tokens_a_chunk = tokens_a_chunk
        assert [await run(adapter, HI, **case) for case in cases] == expected


async def test_a_seed_that_speculation_would_ignore_is_refused(cumulative):
    cumulative.flags = {"speculative_algorithm": "EAGLE"}
    async with loaded("sglang", url=cumulative.url) as adapter:
        assert (await run(adapter, HI, seed=1)).text == cumulative.reply
        with pytest.raises(Unsupported, match="seed"):
            await run(adapter, HI, seed=1, temperature=1)


async def test_sglang_is_sent_the_models_own_sampling_defaults(cumulative, tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").write_text('{"top_k": 20, "top_p": 0.9}')
    async with loaded("sglang", url=cumulative.url, model=str(tmp_path)) as adapter:
        await run(adapter, HI, top_p=0.5)
    sent = cumulative.requests[0]["sampling_params"]
    assert (sent["top_k"], sent["top_p"]) == (20, 0.5)


async def test_a_reply_fills_the_context_whatever_its_limit(server):
    server.reply, server.context = "#" * 99, 50
    async with loaded(server.name, url=server.url) as adapter:
        result = await run(adapter, HI, max_tokens=10**9)
    assert (result.start.prompt_tokens + result.tokens, result.end) == (50, End("length", True))


async def test_a_stream_dropped_after_any_token_goes_on_inside_its_schema(
    server, folder, monkeypatch
):
    monkeypatch.setattr("modelyard.routing.replica.FIRST_RETRY", 0.01)
    server.reply, server.interval = '{"city": "é🦊"}', 0.001
    async with FakeTokenServer(server.name, folder, server.reply) as other:
        other.drops, other.requests, other.interval = server.drops, server.requests, 0.001
        model = {"adapter": server.name, "url": [server.url, other.url], "read_ahead": False}
        async with serving({"chat": model}) as gateway:
            for after in range(len(server.encode(server.reply)) + 1):
                await recovered(gateway)
                server.drops.append(after)
                response = await gateway.chat(stream=True, response_format=FORMAT)
                assert streamed_text(response) == server.reply
                *_, last = (sent for sent in map(json.dumps, server.requests) if "::=" in sent)
                assert ("root ::= rest" in last) == (after > 0)


async def test_a_long_prompt_is_tokenized_off_the_event_loop(server, monkeypatch):
    encode, threads = Tokenizer.encode, []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return encode(*arguments)

    async with loaded(server.name, url=server.url) as adapter:
        monkeypatch.setattr(Tokenizer, "encode", watched)
        assert (await run(adapter, turn("#" * 60_000))).start.prompt_tokens > 60_000
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


async def test_a_prompts_scores_are_read_off_the_event_loop(server, monkeypatch):
    threads = set()

    def watched(reply):
        threads.add(threading.current_thread())
        return parse_scores(reply)

    monkeypatch.setattr(f"modelyard_adapters.{server.name}.parse_scores", watched)
    async with loaded(server.name, url=server.url) as adapter:
        start = (await run(adapter, HI, score_prompt=True, max_tokens=0)).start
    assert len(start.prompt_logprobs) == start.prompt_tokens
    assert threads and threading.current_thread() not in threads


async def test_a_suffix_is_filled_in_and_any_control_token_ends_it(server):
    server.reply = "<|fim_suffix|>b<|fim_middle|>filled<|fim_prefix|>more"
    async with loaded(server.name, url=server.url) as adapter:
        result = await run(adapter, "assistant\n", suffix="b")
        assert (await adapter.read_card()).fills_in
    assert (result.text, result.end) == ("filled", End("stop"))


async def test_a_model_with_hundreds_of_control_tokens_fills_in(server, tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens([f"[control_{number}]" for number in range(750)], special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    server.serve(tmp_path)
    server.reply = "<|fim_suffix|>b<|fim_middle|>filled[control_749]more"
    async with loaded(server.name, url=server.url) as adapter:
        result = await run(adapter, "assistant\n", suffix="b")
    assert (result.text, result.end) == ("filled", End("stop"))


async def test_what_would_end_vllms_worker_is_never_sent(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"vocab_size": 2000}')
    async with (
        FakeTokenServer("vllm", tmp_path) as server,
        loaded("vllm", url=server.url) as adapter,
    ):
        with pytest.raises(Unsupported, match="1024 tokens"):
            await run(adapter, HI, logit_bias=dict.fromkeys(range(1025), -1))
        with pytest.raises(Unsupported, match="stop tokens"):
            await run(adapter, HI, min_tokens=2, stop_token_ids=tuple(range(1000, 1128)))
        assert not server.requests
        await run(adapter, HI, logit_bias=dict.fromkeys(range(1024), -1))


async def test_replicas_share_one_tokenizer_and_equal_settings_stay_equal(server):
    def settings():
        return registry.find(server.name)(url=[server.url, f"{server.url}/v1"])

    first, second = (used := settings()).replicas().values()
    await asyncio.gather(first.load(), second.load())
    await asyncio.gather(first.close(), second.close())
    assert first._files is second._files
    assert used == settings()


async def test_a_lora_adapter_is_asked_for_by_name_and_must_be_there(server):
    server.loras = ["law", "sql"]
    assert "named art; it has law, sql" in await refusal(server.name, url=server.url, lora="art")
    async with loaded(server.name, url=server.url, lora="sql") as adapter:
        await run(adapter, HI)
        server.loras = []
        with pytest.raises(EngineDown):
            await adapter.probe()
    assert server.requests[0][{"vllm": "model", "sglang": "lora_path"}[server.name]] == "sql"


async def test_a_tokenizer_that_disagrees_is_refused(server, tmp_path):
    sentencepiece().save_pretrained(tmp_path / "other")
    detail = await refusal(server.name, url=server.url, model=str(tmp_path / "other"))
    assert "splits text differently" in detail
    tuned = tiny.tokenizer()
    tuned.add_tokens(["<|tool|>"], special_tokens=True)
    tuned.save_pretrained(tmp_path / "tuned")
    detail = await refusal(server.name, url=server.url, model=str(tmp_path / "tuned"))
    assert "has other control tokens" in detail


async def test_a_folder_that_only_the_server_has_asks_for_model(server, folder, tmp_path):
    server.folder = tmp_path / "elsewhere"
    assert "so set model to" in await refusal(server.name, url=server.url)
    async with loaded(server.name, url=server.url, model=str(folder)) as adapter:
        assert (await run(adapter, HI)).text == server.reply


async def test_a_hub_that_refuses_is_not_asked_by_every_replica(server, folder, monkeypatch):
    download = Mock(side_effect=[OSError("429"), str(folder)])
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    server.folder = "some/model"
    adapter, details = build(server.name, url=server.url), set()
    for _ in range(3):
        with pytest.raises(EngineDown) as failure:
            await adapter.load()
        details.add(failure.value.detail)
    (detail,) = details
    assert "429" in detail
    assert download.call_count == 1
    monkeypatch.setattr(shared, "monotonic", lambda: monotonic() + shared.HUB_REST)
    await adapter.load()
    await adapter.close()


async def test_the_other_server_is_named(server):
    (other,) = {*NAMES} - {server.name}
    assert f"set adapter: {server.name}" in await refusal(other, url=server.url)


@pytest.mark.parametrize("same_folder", [False, True])
async def test_a_server_that_restarts_with_another_model_is_loaded_anew(
    server, tmp_path, same_folder
):
    changed = tiny.tokenizer()
    changed.save_pretrained(tmp_path / "old")
    server.serve(tmp_path / "old")
    adapter = build(server.name, url=server.url)
    await adapter.load()
    changed.chat_template = "NEW" + tiny.TEMPLATE
    changed.save_pretrained(new := tmp_path / ("old" if same_folder else "new"))
    server.serve(new, "renamed")
    with pytest.raises(EngineDown, match="restarted"):
        await adapter.probe()
    if server.name == "vllm":  # SGLang takes no name that it could refuse.
        with pytest.raises(EngineDown, match="restarted"):
            await run(adapter, HI)
    assert (await adapter.load()).templates["default"].startswith("NEW")
    assert (await run(adapter, HI)).text == server.reply
    await adapter.close()


async def test_a_cross_encoder_is_discovered_and_its_documents_are_cut(server, tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"architectures": ["BertForSequenceClassification"]}')
    server.serve(tmp_path)
    async with loaded(server.name, url=server.url) as adapter:
        scores = await adapter.perform(Rerank("query", ["#" * 9, "##"], max_tokens_per_doc=4))
    assert (adapter.discovered.kind, scores.values) == ("rerank", [1 / 4, 1 / 2])
