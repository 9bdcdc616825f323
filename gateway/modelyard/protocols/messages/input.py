"""Anthropic's `system` and `messages`, and the neutral messages that they add up to."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from modelyard.protocols.base import Wire
from modelyard.protocols.messages.blocks import (
    Block,
    SystemBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    as_blocks,
)
from modelyard.protocols.parts import all_skipped, read_parts
from modelyard.protocols.tools import tool_call
from modelyard.request.parts import Part, compose
from modelyard_adapters.tasks import Message

_BILLING = "x-anthropic-billing-header:"

System = Annotated[list[SystemBlock], Field(fail_fast=True), BeforeValidator(as_blocks)]


class Turn(Wire):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[Block], Field(fail_fast=True), BeforeValidator(as_blocks)]


def read_turns(system: Sequence[SystemBlock], turns: Sequence[Turn]) -> Iterator[Message]:
    instructions = map(_without_billing, read_parts(system, "system"))
    if parts := [part for part in instructions if part]:
        yield compose("system", parts)
    # A user's turn always stays, or the reply would continue the assistant's before it.
    kept = [(i, t) for i, t in enumerate(turns) if t.role == "user" or not all_skipped(t.content)]
    # Anthropic takes neighbouring messages of one role for a single turn.
    for role, run in groupby(kept, lambda pair: pair[1].role):
        blocks, parts = [], []
        for position, turn in run:
            blocks += turn.content
            parts += filter(None, read_parts(turn.content, f"messages[{position}].content"))
        if role == "assistant":
            yield _assistant_turn(parts, blocks)
            continue
        # Results come first wherever they were put, since templates want them after the calls.
        results = [block.message() for block in blocks if isinstance(block, ToolResultBlock)]
        yield from results
        if parts or (role == "user" and not results):
            yield compose(role, parts)


def _without_billing(part: Part) -> Part:
    """Drop Claude Code's billing line. It changes between requests, and would defeat the cache."""
    if isinstance(part, str) and part.startswith(_BILLING):
        return part.partition("\n")[2]
    return part


def _assistant_turn(parts: Sequence[Part], blocks: Sequence[Block]) -> Message:
    thoughts = (b.thinking or b.omitted for b in blocks if isinstance(b, ThinkingBlock))
    uses = (block for block in blocks if isinstance(block, ToolUseBlock))
    calls = tuple(tool_call(use.id, use.name, use.input) for use in uses)
    return compose("assistant", parts, reasoning="\n\n".join(filter(None, thoughts)), calls=calls)
