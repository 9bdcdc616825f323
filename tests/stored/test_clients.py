"""Real clients hold a conversation with tools, whose history the gateway keeps."""

import json
import sys

import agents
import openai
import pytest
from langchain_openai import ChatOpenAI

from tests.agents import namespace
from tests.agents.clients import PACKAGES
from tests.parts import models
from tests.parts.programs import missing
from tests.stored import forecaster
from tests.stored.calls import WEATHER, in_memory
from tests.stored.forecaster import ANSWERS, QUESTIONS, SKIES

pytestmark = pytest.mark.real


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has network namespaces")
def test_the_vercel_ai_sdk_at_its_defaults(tmp_path):
    if not (PACKAGES / "@ai-sdk/openai").exists():
        missing("the AI SDK is not installed; `make test-slow` does that")
    models.templates()  # They can't be downloaded from inside.
    output = tmp_path / "output.json"
    namespace.run_inside([sys.executable, "-m", "tests.stored.vercel", output], timeout=120)
    whole, streamed = json.loads(output.read_text())
    for conversation in (whole, streamed):
        assert conversation["answers"] == ANSWERS
        last = conversation["sent"][-1]["input"]
        referred = [item["id"] for item in last if item.get("type") == "item_reference"]
        assert [name.partition("_")[0] for name in referred] == ["rs", "msg"] * 4


@in_memory
@pytest.mark.parametrize("streamed", [False, True])
async def test_openai_agents_chains_its_turns(gateway, engine, streamed):
    @agents.function_tool(strict_mode=False)
    def weather(city: str) -> str:
        """Get the weather in a city."""
        return SKIES[city]

    engine.reply = forecaster.reply
    model = agents.OpenAIResponsesModel("chat", gateway.sdk)
    agent = agents.Agent(name="Forecaster", instructions="Be brief.", model=model, tools=[weather])
    options = {
        "run_config": agents.RunConfig(tracing_disabled=True),
        "auto_previous_response_id": True,
    }
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
        if streamed:
            result = agents.Runner.run_streamed(agent, question, **options)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, question, **options)
        assert result.final_output == answer
        options["previous_response_id"] = result.last_response_id


@in_memory
async def test_langchain_chains_its_turns(gateway, engine):
    engine.reply = forecaster.reply
    model = ChatOpenAI(
        model="chat", base_url=f"{gateway.url}/v1", api_key="ann", use_previous_response_id=True
    ).bind_tools([WEATHER])
    messages = []
    for question, answer in zip(QUESTIONS, ANSWERS, strict=True):
        messages.append({"role": "user", "content": question})
        messages.append(await model.ainvoke(messages))
        for call in messages[-1].tool_calls:
            sky = SKIES[call["args"]["city"]]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": sky})
            messages.append(await model.ainvoke(messages))
        assert messages[-1].text == answer
    assert await gateway.metric("stored_responses_total", outcome="stored") == 5


@in_memory
async def test_openais_sdk_retrieves_and_deletes(gateway):
    async with gateway.sdk.responses.stream(model="chat", input="Hi") as stream:
        sent = await stream.get_final_response()
    assert (await gateway.sdk.responses.retrieve(sent.id)).output_text == sent.output_text
    await gateway.sdk.responses.delete(sent.id)
    with pytest.raises(openai.NotFoundError):
        await gateway.sdk.responses.retrieve(sent.id)
    with pytest.raises(openai.BadRequestError) as refused:
        await gateway.sdk.responses.create(input="Hi", previous_response_id=sent.id)
    assert refused.value.code == "previous_response_not_found"
