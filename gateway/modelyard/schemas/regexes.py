"""A client's regular expression for a whole answer: checked, rewritten, and used to validate."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from modelyard.schemas.patterns import Pattern
from modelyard.schemas.validation import MAX_SECONDS
from modelyard_adapters.regexes import Irregular, alternatives, one_of, trees
from modelyard_adapters.regexes.parsing import parse
from modelyard_adapters.regexes.writing import write_exactly, write_loosely

MAX_CHOICE_LENGTH = 256 * 1024


@dataclass(frozen=True, slots=True)
class Regex:
    decoding: str
    """What engines enforce, as `Job.pattern`."""
    matches: Callable[[str], bool]
    weight: int

    async def problem(self, text: str) -> str | None:
        """Why this text does not match the client's pattern, or None if it does."""
        try:
            if await asyncio.to_thread(self.matches, text):
                return None
        except TimeoutError:
            return f"validating it takes more than {MAX_SECONDS:g} s"
        return f"it is {text[:200]!r}"


def read_regex(source: str) -> Regex:
    """Raises `Irregular` for a pattern that is invalid, too costly, or beyond every engine."""
    if len(source) > MAX_CHOICE_LENGTH:
        raise Irregular(f"it is over {MAX_CHOICE_LENGTH} characters")
    if (texts := alternatives(source)) is not None:
        return Regex(one_of(texts), frozenset(texts).__contains__, len(source))
    pattern = Pattern(source)
    tree = trees.matched(parse(source))
    try:
        decoding = write_exactly(tree)
    except Irregular:
        decoding = write_loosely(tree)
    matches = partial(pattern.fullmatch, seconds=MAX_SECONDS)
    return Regex(decoding, matches, 2 * pattern.weight + len(decoding))
