"""Where a prompt parts from the one before it, so that an engine must read the rest again."""

from collections.abc import Iterator, Sequence

from modelyard.inspector.outline import Outline, Part
from modelyard.inspector.record import Record
from modelyard.prompt.prefix import common_length
from modelyard_adapters.tasks import JSON

SHOWN = 200
"""Characters on each side of a break."""
_FRAMING = 32
"""About what a template adds to a message, so that a short one counts for something too."""


def find_previous(record: Record, kept: Sequence[Record]) -> Record | None:
    """The session's last request to this model, or without a session, the key's most similar."""
    if not (outline := record.outline):
        return None
    earlier = sorted(
        (
            other
            for other in kept
            if other.owner == record.owner and other.started < record.started and other.was_read
        ),
        key=lambda other: -other.started,
    )
    if record.session is not None:
        return next((other for other in earlier if other.session == record.session), None)
    weights = {part.digest: part.length + _FRAMING for part in outline.parts}

    def similarity(other: Record) -> int:
        """A changed opening leaves little of a common start, but most messages as they were."""
        assert other.outline
        shared = {part.digest for part in other.outline.parts} & weights.keys()
        common_start = common_length(outline.text, other.outline.text)
        return sum(map(weights.__getitem__, shared)) + common_start

    return max(earlier, key=similarity, default=None)  # Of equals, this is the latest.


def find_break(outline: Outline, previous: Outline) -> JSON | None:
    """Where a prompt first differs from the previous one. None if one is the start of the other."""
    text, old = outline.text, previous.text
    offset, old_parts = common_length(text, old), previous.parts
    differs = offset < min(len(text), len(old))
    places = sorted(_locate(outline.parts, text))
    if image := _find_changed_image(places, old_parts, offset):
        offset, part = image
    elif differs:
        part = _find_part(places, old_parts, offset)
    else:
        return None
    message = part if part and not part.is_tool else None
    return {
        "offset": offset if outline.is_prompt else None,
        "message": message and message.number,
        "role": message and message.name,
        "tool": part.name if part and part.is_tool else None,
        "image": image is not None,
        "before": text[max(offset - SHOWN, 0) : offset],
        "was": old[offset : offset + SHOWN],
        "now": text[offset : offset + SHOWN],
    }


def _locate(parts: Sequence[Part], text: str) -> Iterator[tuple[int, Part]]:
    """Where each part begins. A message that isn't found is put at the end of the one before."""
    after_tool = after_message = 0
    for part in parts:
        if part.is_tool:
            spellings = filter(None, (f'"{part.name}"', part.head, part.name))
            starts = (text.find(spelling, after_tool) for spelling in spellings)
            if (start := next((found for found in starts if found >= 0), -1)) >= 0:
                yield start, part
                after_tool = start + 1
            continue
        start = text.find(part.head, after_message) if part.head else -1
        if start < 0 and part.head and part.number == 1:
            start = text.find(part.head)  # Some templates put the system's text in a later turn.
        if start >= 0:
            yield start, part
            is_whole = part.tail and text.endswith(part.tail, start, start + part.length)
            after_message = start + (part.length if is_whole else len(part.head))
        else:
            yield after_message, part


def _find_part(places: list[tuple[int, Part]], old: Sequence[Part], offset: int) -> Part | None:
    """The part that holds the offset. A template's own text goes with the part after it.

    Where a part ends is known only roughly, since a template writes calls and schemas in its own
    way. So one that the client has changed is taken to reach to the next.
    """
    digests = {(part.is_tool, part.number): part.digest for part in old}
    tools = sum(part.is_tool for _, part in places)
    for (start, part), (following, _) in zip(places, [*places[1:], (offset, None)], strict=False):
        changed = digests.get((part.is_tool, part.number)) != part.digest
        lost_next = part.is_tool and part.number == tools - 1 and (True, tools) in digests
        if offset < start + part.length or ((changed or lost_next) and offset <= following):
            return part
    return None


def _find_changed_image(
    places: list[tuple[int, Part]], old: Sequence[Part], offset: int
) -> tuple[int, Part | None] | None:
    """The first message before the offset in which another image stands behind the same text."""
    images = {part.number: part.images for part in old if part.images}
    for start, part in places:
        if start < offset and part.images and images.get(part.number, part.images) != part.images:
            return start, part
    return None
