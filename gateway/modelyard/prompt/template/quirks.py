"""The ways in which chat templates differ."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Quirks:
    """What a template needs. With the defaults, messages reach it as OpenAI's API writes them."""

    parts: bool = False
    """Content is a list of parts, even without images."""
    tool_list: bool = False
    """`tools` is a list even when there are none."""
    no_system: bool = False
    drops_system: bool = False
    """It writes the system message only when the user spoke last."""
    no_late_system: bool = False
    """A late message is one that comes after the start of the chat."""
    no_developer: bool = False
    no_late_developer: bool = False
    alternates: bool = False
    """The first turn is the user's, and no role has two turns in a row."""
    needs_user: bool = False
    """Some turn is the user's."""
    no_bare_system: bool = False
    """A turn follows the system message."""
    no_opening_call: bool = False
    """Where there are tools, the first turn has no calls."""
    no_empty_turn: bool = False
    """An assistant message has calls or some text."""
    text_arguments: bool = False
    """A call's arguments are JSON text, not an object."""
    short_ids: bool = False
    """A call's id is nine letters and digits."""
    null_content: bool = False
    """Calls are written only from a message whose content is null."""
    no_preface: bool = False
    """The text of a message that has calls is dropped."""
    no_caller_name: bool = False
    """A message that has calls has no `name`."""
    single_calls: bool = False
    paired_results: bool = False
    """Results come straight after their calls, and have their ids."""
    no_results: bool = False
    """The template has no `tool` role."""
    reasoning_field: str | None = "reasoning_content"
    """None if reasoning is a part of the content."""
    always_reasoning: bool = False
    """Every assistant message has the field, if only empty."""
    reasoning_or_content: bool = False
    """Calls follow either reasoning or content, not both."""
