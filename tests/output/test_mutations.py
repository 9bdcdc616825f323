"""Delete, double and misplace each marker of a good call, in every format."""

import random
import re
from collections import Counter
from functools import cache

import pytest

from modelyard.output.detection import detect
from modelyard.output.formats import FORMATS
from modelyard.output.layout import TOKEN, tags
from modelyard.prompt.template import Template
from tests.output.writing import parse, write
from tests.parts.models import templates
from tests.parts.programs import ROOT

pytestmark = pytest.mark.real

CALL = ("edit_file", {"path": "src/a.py", "count": 3, "tags": ["old", "new"], "text": "be brief"})
DATA = r"edit_file|src/a\.py|be brief|\b(?:path|count|tags|text|old|new|3)\b"
TAG = rf"\]<\]minimax\[>\[|<!\[CDATA\[|\]\]>|```|>>>|<[^<>\n]+>|{TOKEN}"
MARK = r"""[{}\[\]()<>"',:=]"""
PLACES = 2
"""How many places each marker is moved to."""


@cache
def formats():
    """The known formats, and each that is inferred from a real template."""
    found = dict(FORMATS)
    for name in re.findall(r"`(.+?)`", re.search(r"\| inferred \|.*", manual())[0]):
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        found[name] = detect(Template({"default": templates()[name]}, tokens).render)
    return found


def manual():
    return (ROOT / "docs/reference/tools.md").read_text("utf-8")


def markers(text):
    """Where each tag and control token is, and each bracket, quote and separator."""
    whole = [found.span() for found in re.finditer(TAG, text)]
    # A tag that holds a name has markers of its own. Any other is written as a unit.
    units = [span for span in whole if not re.search(rf'[="](?:{DATA})', text[slice(*span)])]
    marks = (found.span() for found in re.finditer(MARK, text))
    marks = [(a, b) for a, b in marks if not any(c <= a and b <= d for c, d in units)]
    return sorted({*whole, *marks})


def mutants(text, rng):
    spans = markers(text)
    edges = {edge for found in re.finditer(DATA, text) for edge in found.span()}
    for start, end in spans:
        marker, rest = text[start:end], text[:start] + text[end:]
        yield "Deleted", rest
        yield "Doubled", text[:end] + marker + text[end:]
        places = {edge for span in spans for edge in span if not start <= edge <= end}
        if len(marker) == 1:
            places -= edges  # There, it would be part of a name or a value like any other.
        for at in rng.sample(sorted(places), PLACES):
            at -= len(marker) * (at > start)
            yield "Misplaced", rest[:at] + marker + rest[at:]


def outcome(format, mutant, rng, may_be_other=False):
    reading = parse(format, [mutant])
    cuts = sorted(rng.sample(range(len(mutant)), len(mutant) // 8))
    pieces = [mutant[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert parse(format, pieces) == reading, pieces
    if reading.calls == [CALL] and not reading.text.strip():
        return "right"
    if reading.faults:
        return "fault"
    if not reading.calls:
        return "text"
    if reading.calls == [CALL]:
        return (
            "leftover" if any(tag in reading.text for tag in tags(*format.calls.tags)) else "text"
        )
    other = write(format, *reading.calls)
    if gist(other) == gist(mutant):
        return "well formed"
    # A bracket or a quote that has moved into a string is missing from another call's markup.
    if may_be_other and gist(mutant) in {gist(text) for text in slips(other)}:
        return "well formed"
    return "wrong"


def slips(text):
    for start, end in markers(text):
        yield text[:start] + text[end:]
        yield text[:end] + text[start:]


def gist(text):
    """The text without what a well-formed call may write or leave out as it likes."""
    text = re.sub(r'[\s\\]|<!\[CDATA\[|\]\]>|(?<=")(?:true|string|other)(?=")', "", text)
    return text.replace("'", '"')


@cache
def outcomes():
    """The mutants by their kind and outcome."""
    found = {}
    for name, format in formats().items():
        rng, good = random.Random(name), write(format, CALL)
        assert outcome(format, good, rng) == "right", good
        for kind, mutant in mutants(good, rng):
            result = outcome(format, mutant, rng, may_be_other=kind == "Misplaced")
            found.setdefault((kind, result), []).append((name, mutant))
    return found


def recovered(kind):
    """How many mutants of a kind count, and what percentage of them gives the right call."""
    counts = Counter({key[1]: len(found) for key, found in outcomes().items() if key[0] == kind})
    total = counts.total() - counts["well formed"]
    return total, 100 * counts["right"] // total


def test_no_mutant_gives_a_wrong_call_or_leaves_markup_behind_in_silence():
    bad = {key: found for key, found in outcomes().items() if key[1] in ("wrong", "leftover")}
    assert not bad


def test_nine_deletions_in_ten_are_recovered():
    assert recovered("Deleted")[1] >= 90


@pytest.mark.parametrize("kind", ["Deleted", "Doubled", "Misplaced"])
def test_the_manual_has_the_share_that_is_recovered(kind):
    total, share = recovered(kind)
    assert f"| {kind} | {total:,} | {share}% |" in manual()
