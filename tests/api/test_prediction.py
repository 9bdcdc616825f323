"""`prediction` reaches the engine as a hint, and what became of it is in the usage."""

import pytest

import modelyard
from modelyard.protocols.chat.request import MAX_PREDICTION_CHARACTERS, MAX_PREDICTION_PARTS
from modelyard_adapters.contract import End, Piece, Start
from tests.parts import plugin
from tests.parts.fake_llama import FakeLlama
from tests.parts.fake_upstream import FakeUpstream, behind
from tests.parts.gateway import HELLO, chunks, on, serving

PARTS = [{"type": "text", "text": "a = 1\n"}, {"type": "text", "text": "b = 2"}]


def predicting(content):
    return {"prediction": {"type": "content", "content": content}}


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The jobs of an engine that keeps three drafted tokens of each, and rejects two."""
    plugin.install(tmp_path, monkeypatch)
    seen, generate = [], plugin.Parrot.generate

    async def outputs(_):
        yield Start(1)
        yield Piece('"yes"' if seen[-1].schema else "", 3)
        yield End("stop", accepted_prediction_tokens=3, rejected_prediction_tokens=2)

    monkeypatch.setattr(plugin.Parrot, "_outputs", outputs)
    monkeypatch.setattr(plugin.Parrot, "generate", lambda s, j: seen.append(j) or generate(s, j))
    return seen


def counts(usage):
    details = usage["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]


@pytest.mark.parametrize("content", ["a = 1\nb = 2", PARTS])
async def test_it_reaches_the_job_and_is_counted_over_choices(jobs, content):
    async with serving(plugin.parrots("chat")) as gateway:
        whole = await gateway.chat(n=2, **predicting(content))
        options = {"stream": True, "stream_options": {"include_usage": True}}
        streamed = await gateway.chat(**options, **predicting(content))
    assert [job.prediction for job in jobs] == ["a = 1\nb = 2"] * 3
    assert counts(whole.json()["usage"]) == (6, 4)
    assert counts(chunks(streamed)[-2]["usage"]) == (3, 2)


async def test_it_is_counted_over_phases_in_python(jobs, tmp_path):
    template = tmp_path / "thinks.jinja"
    template.write_text("{{ messages[-1].content }}<think>")
    async with modelyard.AsyncEngine(models=plugin.parrots("a", template=str(template))) as engine:
        reply = await engine.chat.completions.create(
            messages=HELLO, guided_json={"type": "string"}, **predicting("yes")
        )
    assert [job.prediction for job in jobs] == ["yes", "yes"]
    assert counts(reply.usage.model_dump()) == (6, 4)


async def test_an_engine_that_drafts_nothing_ignores_it():
    async with (
        FakeLlama() as llama,
        FakeUpstream() as upstream,
        serving({"llama": on(llama), "upstream": behind(upstream)}) as gateway,
    ):
        for model in ("llama", "upstream"):
            response = await gateway.chat(model=model, **predicting("Hello"))
            assert counts(response.json()["usage"]) == (0, 0)
    assert "prediction" not in upstream.bodies[-1]


@pytest.mark.parametrize(
    "body",
    [
        predicting("a" * (MAX_PREDICTION_CHARACTERS + 1)),
        predicting([{"type": "text", "text": "a" * (MAX_PREDICTION_CHARACTERS // 2 + 1)}] * 2),
        predicting([{"type": "text", "text": ""}] * (MAX_PREDICTION_PARTS + 1)),
        predicting([{"type": "image_url", "image_url": "data:,"}]),
        {"prediction": {"type": "content"}},
        {"prediction": "text"},
    ],
    ids=range(6),
)
async def test_one_that_is_malformed_or_too_long_is_refused(body):
    async with FakeLlama() as engine, serving({"chat": on(engine)}) as gateway:
        response = await gateway.chat(**body)
    assert response.status_code == 400
    assert response.json()["error"]["param"].startswith("prediction")
