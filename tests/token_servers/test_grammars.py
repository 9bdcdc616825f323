"""The grammar for the rest of a value, as the servers' own grammar engines read it.

Each valid output is cut at every character. What is left must be allowed by the grammar for the
rest, and the rest of an invalid output must not.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
from llguidance import LLMatcher, LLTokenizer, grammar_from

from modelyard_adapters.gbnf.patterns import write_pattern_grammar
from modelyard_adapters.gbnf.remainder import write_remainder
from modelyard_adapters.gbnf.schema import write_grammar
from tests.adapters.test_llama_remainder import dump, is_whole
from tests.adapters.test_llama_schemas import CASES
from tests.parts import cpu_servers

pytestmark = pytest.mark.real

PATTERNS = {
    "(yes|no| maybe so)": (["yes", " maybe so"], ["ye", "yess"]),
    '("a|\\\\b)\n🦊\t': (['"a\n🦊\t', "\\b\n🦊\t"], ['"a\n']),
    "[0-9]{2,3}[é-ë東]*": (["12", "123ê東é"], ["1", "1234", "12e"]),
    "[^a/\\]^-]x?": (["\n", "🦊x", "["], ["a", "/", "]", "^", "-"]),
    "\x7fa": (["\x7fa"], ["a"]),
    "()": ([""], ["a"]),
}
MAX_CUTS = 60


def trials(case):
    """Each is a grammar, a text, and whether that text is whole under that grammar."""
    if case in PATTERNS:
        rules, (good, bad) = write_pattern_grammar(case), PATTERNS[case]
    else:
        schema, *values = CASES[case]
        rules, (good, bad) = (
            write_grammar(schema, counts_escapes=False),
            ([*map(dump, each)] for each in values),
        )
        if good[0].startswith(("{", "[")) and len(good[0]) < 60:
            good.append(json.dumps(json.loads(good[0]), ensure_ascii=False, indent=1))
    for text in good + bad:
        # A very long text, or a vast grammar, is cut at evenly spaced places.
        most = MAX_CUTS if len(rules) < 8_000 and len(text) < MAX_CUTS else 2
        for cut in range(0, len(text) + 1, len(text) // most + 1):
            if grammar := write_remainder(rules, text[:cut]):
                yield grammar, text[cut:], text in good
            else:
                assert text in bad


@pytest.mark.parametrize("case", [*CASES, *PATTERNS], ids=ascii)
def test_llguidance_allows_just_what_is_left(case):
    tokenizer = LLTokenizer("byte")
    for grammar, rest, is_valid in trials(case):
        matcher = LLMatcher(tokenizer, grammar_from("gbnf", grammar), log_level=0)
        assert not matcher.is_error(), matcher.get_error()
        verdict = matcher.consume_tokens(list(rest.encode())) and matcher.is_accepting()
        assert verdict == is_valid, rest


@pytest.mark.slow
def test_xgrammar_allows_just_what_is_left():
    asked = [(case, *trial) for case in (*CASES, *PATTERNS) for trial in trials(case)]
    judge = subprocess.run(
        [cpu_servers.python("vllm"), Path(__file__).with_name("xgrammar_judge.py")],
        input=json.dumps([(grammar, rest) for _, grammar, rest, _ in asked]),
        capture_output=True,
        text=True,
    )
    assert judge.returncode == 0, judge.stderr[-2000:]
    verdicts = zip(asked, json.loads(judge.stdout), strict=True)
    assert [(case, rest) for (case, _, rest, valid), whole in verdicts if valid != whole] == []


@pytest.mark.parametrize("pattern", [None, r"^[\s\S]{2,4}$"])
def test_a_bounded_string_may_have_escapes_and_repeats_only_plain_characters(pattern):
    """XGrammar takes up to half a second a token over a repeat of `char`."""
    bounds = {"pattern": pattern} if pattern else {"minLength": 2, "maxLength": 4}
    rules = write_grammar({"type": "string", **bounds}, counts_escapes=False)
    texts = ["a", "ab", "abcd", "abcde", 'a\n"', "a\nbcdef"]
    assert [text for text in texts if is_whole(rules, dump(text))] == ["ab", "abcd", 'a\n"']
    bodies = dict(line.split(" ::= ") for line in rules.split("\n") if line)
    repeated = re.findall(r"^r\d+ ::= (\w+)\{", rules, re.M)
    assert {bodies[name].count(" | ") for name in repeated} == {0}
