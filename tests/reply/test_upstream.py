"""An upstream that parses its own output is held to the same guarantees."""

from dataclasses import replace

import pytest

from modelyard.reply import check, verify
from modelyard.reply.guarantees import InvalidOutput
from modelyard.schemas import Schemas
from modelyard_adapters.events import CallArguments, CallStart, Finish, Text, Usage
from modelyard_adapters.tasks import Task
from tests.reply.scripted import CITY, PING, WEATHER, Reply, chat

TOOLS = (WEATHER, PING)
OSLO = '{"city": "Oslo"}'
GOOD = [CallStart("a", "weather"), CallArguments(OSLO)]
BAD = [CallStart("a", "weather"), CallArguments("{")]
PINGED = [CallStart("b", "ping")]


async def verified(asked, events, reason="stop"):
    async def upstream():
        for event in [*events, Finish(reason, Usage())]:
            yield event

    guarantees = await check(Task(asked), Schemas())
    reply = Reply([])
    await reply.emit(await verify(guarantees, upstream(), reply.emit))
    return reply


@pytest.mark.parametrize(
    ("asked", "events"),
    [
        (chat(schema=CITY), [Text("Oslo")]),
        (chat(tools=TOOLS, tool_choice="required"), [Text("No.")]),
        (chat(tools=TOOLS, tool_choice="required"), BAD + PINGED),
        (chat(tools=TOOLS, tool_choice=WEATHER), PINGED),
        (chat(tools=(replace(WEATHER, strict=True),)), BAD),
    ],
)
async def test_a_broken_guarantee_is_an_error(asked, events):
    with pytest.raises(InvalidOutput):
        await verified(asked, events)


@pytest.mark.parametrize(
    ("asked", "events", "calls", "reason", "faults"),
    [
        (chat(schema=CITY), [Text(OSLO[:5]), Text(OSLO[5:])], [], "stop", 0),
        (chat(tools=TOOLS, schema=CITY), PINGED, [("ping", "{}")], "tool_calls", 0),
        (chat(tools=TOOLS, tool_choice=WEATHER), GOOD, [("weather", OSLO)], "tool_calls", 0),
        (chat(tools=TOOLS), BAD, [("weather", "{")], "tool_calls", 1),
        (chat(tools=TOOLS, parallel_calls=False), PINGED + GOOD, [("ping", "{}")], "tool_calls", 0),
        (chat(tools=TOOLS, tool_choice="none"), [Text("Wait."), *GOOD], [], "stop", 1),
    ],
)
async def test_other_replies_pass_within_the_limits(asked, events, calls, reason, faults):
    reply = await verified(asked, events)
    assert (reply.calls, reply.finish.reason, reply.finish.faults) == (calls, reason, faults)


async def test_a_reply_that_was_cut_short_promises_nothing():
    reply = await verified(chat(tools=TOOLS, tool_choice="required"), BAD, "length")
    assert reply.events[:-1] == BAD
    assert reply.finish.reason == "length"
