"""A regex for a whole answer: the form that engines get, and validation."""

import re
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelyard.schemas import Schemas, regexes
from modelyard_adapters.errors import InvalidRequest
from modelyard_adapters.regexes import Irregular, alternatives, one_of, trees
from modelyard_adapters.regexes.parsing import parse
from modelyard_adapters.regexes.writing import write_exactly

# Each is a pattern, texts that it must take, and texts that it must refuse.
CASES = [
    (r"^\d{3}-\w+$", ["123-a_1"], ["12-a", "123-a\n", " 123-a"]),
    (r"\Aa|b\z", ["a", "b"], ["ab"]),
    (r"yes|no", ["yes"], ["yesno", "Yes"]),
    (r"(?i)é[a-c][^x]", ["ÉBy", "éaY"], ["éaX", "éd-"]),
    (r"a(?i:b)c", ["aBc"], ["aBC"]),
    (r"(?s)a.b", ["a\nb"], ["ab"]),
    (r"a.b", ["a😀b"], ["a\nb"]),
    (r'{"a": \d{,2}}', ['{"a": 12}', '{"a": }'], ['{"a": 123}']),
    (r"[^\W\d]+?", ["a_"], ["a1", "-"]),
    (r"[\]\[&~^-]\<\/", ["]</", "&</", "-</"], ["a</"]),
    (r"(?P<x>a)(?<y>b)(?:c)*+", ["abcc"], ["ac"]),
    (r"\p{Lu}[[:digit:]]", ["É1"], ["é1", "Ad"]),
    (r"[\w-.]+[+--][a-\d]", ["a-.,-", "_+1"], ["/+a", "a+b"]),
    (r"\uD83D\uDE00\u{1F601}\x{41}\cJ\pL[^]", ["😀😁A\né\n"], ["😀😁A\n1\n"]),
    (r"a([]|[\uD800-\uDBFF])?", ["a"], ["ab"]),
    (r"(?!no)\w+(?<!_)", ["n", "yes"], ["no", "not", "a_"]),
    (r"((?!ab).)*\bc\B.", ["ba cd"], ["ab cd", "bacd", "c "]),
    (r"(a|^b)+(c|$)d?", ["bacd", "a"], ["ab", "ad"]),
]


def compiled(pattern):
    return Schemas().compile_regex(pattern, "guided_regex")


@pytest.mark.parametrize(("pattern", "taken", "refused"), CASES)
async def test_engines_and_validation_agree(pattern, taken, refused):
    regex = await compiled(pattern)
    for text in taken + refused:
        assert bool(re.fullmatch(regex.decoding, text)) == (text in taken), text
        assert (await regex.problem(text) is None) == (text in taken), text


async def test_a_long_look_behind_is_only_validated():
    regex = await compiled(r"\w+(?<!no)")
    assert re.fullmatch(regex.decoding, "no")
    assert await regex.problem("no") == "it is 'no'"


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "[a-]", "[^a]", ".", "", "^", "$", r"\b", "(?<=a)", "(?<![ab])"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}{}", "({}|{})", "({})*{}", "({}){{1,2}}{}", "(?={}){}", "{}(?!{})"]),
        inner,
        inner,
    ),
    max_leaves=6,
)
TEXTS = ["".join(letters) for size in range(5) for letters in product("ab-", repeat=size)]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(PATTERNS)
def test_a_plain_pattern_matches_whole_what_a_search_would_find(pattern):
    found = [text for text in TEXTS if re.search(pattern, text)]
    try:
        plain = write_exactly(trees.searched(parse(pattern)))
    except Irregular:
        assert not found
        return
    assert "(?" not in plain
    assert [text for text in TEXTS if re.fullmatch(plain, text)] == found


def test_an_automaton_that_grows_too_large_is_given_up():
    with pytest.raises(Irregular, match="too complex"):
        write_exactly(parse("(?=a)[ab]*a[ab]{30}"))


async def test_an_upstream_may_read_classes_as_unicode():
    assert await (await compiled(r"\w+")).problem("été") is None


@pytest.mark.parametrize(
    "texts", [["a|b", "(c)", "\\", "\\|", "d\n", ""], [""], ["[x]{2}", ".*", "^$", "字 +?"]]
)
async def test_a_choice_is_taken_literally(texts):
    pattern = one_of(texts)
    assert alternatives(pattern) == texts
    regex = await compiled(pattern)
    for text in [*texts, "a", "xx"]:
        assert bool(re.fullmatch(regex.decoding, text)) == (text in texts)
        assert (await regex.problem(text) is None) == (text in texts)


@pytest.mark.parametrize(
    "pattern",
    [
        "[a",
        "a{2,1}",
        r"(a)\1",
        "(?R)",
        r"[^\s\S]",
        "a" * 5000,
        "(a{999}){999}",
        "(" * 900 + ")" * 900,
    ],
    ids=lambda pattern: pattern[:16],
)
async def test_a_bad_pattern_is_refused_by_name(pattern):
    with pytest.raises(InvalidRequest, match=r"^guided_regex is not usable"):
        await compiled(pattern)


async def test_validation_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(regexes, "MAX_SECONDS", 0.01)
    assert "takes more than" in await (await compiled("(a|aa)+")).problem("a" * 80 + "b")
