"""A prompt's checkpoints, which count characters, as counts of tokens.

Tokens don't add up to their text: a tokenizer adds BOS and normalizes, and a processor expands each
image. But the template's control tokens come through all that in order. So a place is measured from
the last control token before it, by tokenizing only the text in between.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from modelyard_adapters.contract import Prompt, Verbatim
from modelyard_adapters.fitting import common_prefix
from modelyard_adapters.local.tokenizer import Tokenizer
from modelyard_adapters.spellings import Spellings


@dataclass(frozen=True, slots=True)
class _Anchor:
    """A control token, with the number of characters and of tokens up to its end."""

    control: str
    characters: int
    tokens: int


def token_positions(prompt: Prompt, tokens: list[int], tokenizer: Tokenizer) -> tuple[int, ...]:
    """How many of the prompt's `tokens` lie wholly before each checkpoint.

    The counts ascend, and none is zero or given twice.
    """
    if not prompt.checkpoints:
        return ()
    text = prompt.text
    anchors = list(_find_anchors(prompt, tokens, tokenizer))
    positions = set()
    for offset in prompt.checkpoints:
        passed = bisect_right(anchors, offset, key=lambda anchor: anchor.characters)
        if not passed:
            positions.add(len(common_prefix(tokenizer.encode([Verbatim(text[:offset])]), tokens)))
            continue
        anchor = anchors[passed - 1]
        end = anchors[passed].tokens - 1 if passed < len(anchors) else len(tokens)
        following, between = tokens[anchor.tokens : end], text[anchor.characters : offset]
        positions.add(anchor.tokens + _measure(anchor.control, between, following, tokenizer))
    return tuple(sorted(positions - {0}))


def _find_anchors(prompt: Prompt, tokens: list[int], tokenizer: Tokenizer) -> Iterator[_Anchor]:
    """Pair each control token in the template's text with the next token that has its id."""
    texts = "\n".join(segment for segment in prompt.segments if isinstance(segment, str))
    # A processor may replace an image's placeholder with other tokens.
    ids = set(tokens)
    controls = Spellings(c for c in tokenizer.find_controls(texts) if tokenizer.controls[c] in ids)
    characters = position = 0
    for segment in prompt.segments:
        for found in controls.pattern.finditer(segment) if isinstance(segment, str) else ():
            if characters + found.start():  # Only the prompt's very first text can be its BOS.
                position = max(position, len(tokenizer.opening))
            try:
                position = tokens.index(tokenizer.controls[found[0]], position) + 1
            except ValueError:
                return
            yield _Anchor(found[0], characters + found.end(), position)
        characters += len(Prompt((segment,)).text)


def _measure(control: str, text: str, following: list[int], tokenizer: Tokenizer) -> int:
    """How many of the tokens that follow a control token are taken up by the text after it."""
    # The control token is encoded too, since it decides what becomes of the spaces after it.
    encoded = tokenizer.encode([control, Verbatim(text)])
    expected = encoded[encoded.index(tokenizer.controls[control]) + 1 :]
    # Control tokens that the template did not write are the rest of an image.
    image = len(list(takewhile(tokenizer.control_ids.__contains__, following)))
    matched = len(common_prefix(expected, following[image:]))
    return image + matched if matched else 0
