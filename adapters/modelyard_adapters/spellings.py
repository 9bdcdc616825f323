"""How control tokens are spelled, and finding them in text. A model may have thousands."""

import re
from collections.abc import Callable, Iterable
from itertools import groupby

from modelyard_adapters.contract import Segment, Verbatim

ROLE_SHAPED = re.compile(r"<[|｜].+[|｜]>")
"""A token of this shape counts as a control token, although its model may not flag it as one."""
# What comes before the prefix, between it and the suffix, and after that.
FILL_TOKENS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)
_ZERO_WIDTH_SPACE = "\u200b"
_NOTHING = "(?!)"
"""A pattern that never matches."""


def find_fill_tokens(has_token: Callable[[str], bool]) -> tuple[str, str, str] | None:
    """A vocabulary's fill-in-the-middle tokens, if it has them."""
    return next((tokens for tokens in FILL_TOKENS if all(map(has_token, tokens))), None)


class Spellings:
    """Finds any of a set of strings in text, at a cost that does not grow with the set."""

    def __init__(self, words: Iterable[str]) -> None:
        # A search is quickest when it starts with one known character.
        self._by_initial = {
            initial: re.compile(_trie(list(group)))
            for initial, group in groupby(sorted(words), lambda word: word[0])
        }
        alternatives = [pattern.pattern for pattern in self._by_initial.values()]
        self.pattern = re.compile(f"({'|'.join(alternatives) or _NOTHING})")

    def find(self, text: str) -> set[str]:
        return {
            word
            for initial, pattern in self._by_initial.items()
            if initial in text
            for word in pattern.findall(text)
        }


def with_controls_broken(segment: Segment) -> Segment:
    """The segment for a processor, which takes only text and so would read any control token."""
    return break_control(segment.text) if isinstance(segment, Verbatim) else segment


def break_control(text: str) -> str:
    """A control token's spelling, with a zero-width space that makes it ordinary text."""
    return text[:1] + _ZERO_WIDTH_SPACE + text[1:]


def _trie(words: list[str]) -> str:
    """A pattern for the longest of these sorted words, which tries a shared prefix once."""
    if len(words) == 1:
        return re.escape(words[0])
    branches = [
        re.escape(initial) + _trie([word[1:] for word in group])
        for initial, group in groupby(words, lambda word: word[:1])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(reversed(branches))})"
