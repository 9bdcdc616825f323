"""How the next prompt will begin, and whether enough of that is new to be worth reading now."""

import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace

from modelyard.prompt.chat_format import ChatFormat, FindControls
from modelyard.prompt.prefix import common_length
from modelyard.read_ahead.history import next_chat
from modelyard.request.turn import Turn
from modelyard_adapters.contract import Prompt, Segment, Verbatim
from modelyard_adapters.messages import find_just_sent
from modelyard_adapters.tasks import CONTINUE

MIN_TOKENS = 200
"""The fewest tokens that are worth reading ahead."""
_SEAM_REACH = 200
"""How many characters back to look for a place where one token surely ends."""


@dataclass(frozen=True, slots=True)
class Plan:
    """What an engine is to read ahead."""

    prompt: Prompt
    """The start of the next prompt."""
    text: str
    held: int
    """How many of its characters the engine has already read."""
    characters_per_token: float
    image_marker: str | None

    def up_to(self, length: int) -> Prompt:
        """The prompt as far as about this many characters."""
        if length >= len(self.text):
            return self.prompt
        prompt = _cut(self.prompt, _last_seam(self.text, length))
        if self.image_marker:
            images = prompt.images[: prompt.text.count(self.image_marker)]
            return replace(prompt, images=images)
        return self.prompt if prompt.images else prompt


def is_at_stake(turn: Turn, chat_format: ChatFormat) -> bool:
    """Whether the next prompt could miss the cache by `MIN_TOKENS` or more.

    This is a cheap guess, which spares most requests the cost of a second render.
    """
    chat, usage = turn.chat, turn.usage
    if not turn.finish or not usage.prompt_tokens:
        return False
    if not chat.generation_prompt or chat.template_kwargs.get(CONTINUE):
        return False  # Such a reply is not sent back as a message of its own.
    if usage.completion_tokens >= MIN_TOKENS:
        return True
    follower = "tool" if turn.finish.reason == "tool_calls" else "user"
    if follower in chat_format.rewriting_roles:
        return True
    if follower == "tool" or find_just_sent(chat.messages) is not None:
        return False
    # A tool loop has ended. It began at the last checkpoint before the generation prompt's.
    loop_start = max(turn.prompt.checkpoints[:-1], default=0)
    loop_share = 1 - loop_start / max(len(turn.prompt.text), 1)
    return usage.prompt_tokens * loop_share + usage.completion_tokens >= MIN_TOKENS


async def make_plan(
    turn: Turn, chat_format: ChatFormat, find_controls: FindControls
) -> Plan | None:
    """Render the start of the next prompt. None if the engine already holds nearly all of it."""
    unknown, info = str(secrets.randbits(80)), turn.info
    prompt = await chat_format.prompt(next_chat(turn, unknown), find_controls)
    known, found, _ = prompt.text.partition(unknown)
    if not found:
        return None
    controls = await find_controls(known[-_SEAM_REACH:])
    text = known[: _last_seam(known, len(known), controls)]

    asked = turn.prompt.text
    held = asked + turn.written
    kept = shared = common_length(held, text)
    if shared < len(held) and "checkpoints" in info.optional_fields:
        # The engine may be unable to rewind, except to a checkpoint.
        kept = max((place for place in turn.prompt.checkpoints if place <= shared), default=0)
    characters_per_token = max(len(asked), 1) / turn.usage.prompt_tokens
    if len(text) - kept < MIN_TOKENS * characters_per_token:
        return None
    limits = (limit for limit in (info.context_length, info.cache_tokens) if limit is not None)
    if any(len(text) >= limit * characters_per_token for limit in limits):
        return None  # The client will have to cut its history, or the engine can't keep it.
    return Plan(_cut(prompt, len(text)), text, shared, characters_per_token, info.image_marker)


def _last_seam(text: str, length: int, controls: Collection[str] = ()) -> int:
    """The end of the last word or control token within `length`.

    What follows a word's space or a control token can't change the tokens before it. That matters
    to an engine that can't rewind, whose state is of use only if every token is the same.
    """
    ends = "|".join([r"\w(?=\s)", *map(re.escape, controls)])
    found = re.compile(f"(?s).*(?:{ends})").match(text, max(length - _SEAM_REACH, 0), length)
    return found.end() if found else length


def _cut(prompt: Prompt, length: int) -> Prompt:
    """A prompt's first characters, with a checkpoint at their end."""
    segments: list[Segment] = []
    left = length
    for segment in prompt.segments:
        if left <= 0:
            break
        if isinstance(segment, str):
            segments.append(segment[:left])
            left -= len(segment)
        elif isinstance(segment, Verbatim):
            segments.append(Verbatim(segment.text[:left]))
            left -= len(segment.text)
    earlier = (place for place in prompt.checkpoints if place < length)
    return replace(prompt, segments=tuple(segments), checkpoints=(*earlier, length))
