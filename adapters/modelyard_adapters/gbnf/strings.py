"""Strings with a length or a pattern."""

import json
from collections.abc import Iterable
from contextlib import suppress

from modelyard_adapters.gbnf.patterns import write_automaton, write_tree
from modelyard_adapters.gbnf.rules import MAX_REPEAT, Rules, literal, write_class
from modelyard_adapters.regexes import Irregular, one_of, trees
from modelyard_adapters.regexes.parsing import parse
from modelyard_adapters.regexes.ranges import Ranges, without
from modelyard_adapters.tasks import JSON

_ESCAPED = '"\\\n\r\t'


def write_string(rules: Rules, schema: JSON) -> str:
    least, most = int(schema.get("minLength", 0)), schema.get("maxLength")
    most = None if most is None else int(most)
    if pattern := schema.get("pattern"):
        with suppress(Irregular):
            return rf'"\"" {_write_pattern(rules, pattern, least, most)} "\""'
    return rf'"\"" {_write_length(rules, least, most)} "\""'


def write_other_key(rules: Rules, pattern: str, listed: Iterable[str]) -> str | None:
    """A key that matches the pattern and is none of those listed. None if that is too costly."""
    try:
        tree = trees.all_of(trees.searched(parse(pattern)), parse(f"(?!{one_of(listed)}$)(?s:.*)"))
        return rf'"\"" {write_automaton(rules, tree, _write_character)} "\""'
    except Irregular:
        return None


def _write_length(rules: Rules, least: int, most: int | None) -> str:
    """The characters of a string of this length. Counts past the server's limit are in blocks."""
    if not rules.counts_escapes:
        return _write_between_escapes(rules, "plain", "escape", least, most)
    if most is None or not least <= most <= MAX_REPEAT**2:
        return f"{_exactly(rules, least)} chars"
    if most <= least + MAX_REPEAT:
        return f"{_exactly(rules, least)} {rules.repeat('char', 0, most - least)}"
    blocks, rest = divmod(most - least, MAX_REPEAT)
    fewer = rules.repeat(_exactly(rules, MAX_REPEAT), 0, blocks - 1)
    shorter = f"{fewer} {rules.repeat('char', 0, MAX_REPEAT - 1)}"
    longest = f"{_exactly(rules, blocks * MAX_REPEAT)} {rules.repeat('char', 0, rest)}"
    return f"{_exactly(rules, least)} {rules.add(shorter, longest)}"


def _write_between_escapes(
    rules: Rules, plain: str, escape: str | None, least: int, most: int | None
) -> str:
    """Only plain characters repeat. After an escape, the whole length is left to validation."""
    if most == 0:
        return ""
    if most is not None and not least <= most <= MAX_REPEAT**2:
        most = None
    counted = rules.add(f"{plain}{{{min(least, MAX_REPEAT**2)},{most or ''}}}")
    if not escape:
        return counted
    run = rules.add(f"{plain}{{0,{most or ''}}}")
    if not least:
        return f"{run} ({escape} {run})*"
    return rules.add(counted, f"{run} ({escape} {run})+")


def _exactly(rules: Rules, count: int) -> str:
    blocks, rest = divmod(count, MAX_REPEAT)
    in_blocks = rules.repeat(f"char{{{MAX_REPEAT}}}", blocks, blocks)
    return f"{in_blocks} {rules.repeat('char', rest, rest)}"


def _write_pattern(rules: Rules, pattern: str, least: int, most: int | None) -> str:
    """The characters of a string that has this pattern.

    A bound on its length that the pattern doesn't keep by itself is counted, unless it is too
    large.
    """
    tree = trees.searched(parse(pattern))
    shortest, longest = trees.lengths(tree)
    if most is not None and most < longest:
        with suppress(Irregular):
            return write_automaton(rules, tree, _write_character, least, most)
    if least > shortest:
        with suppress(Irregular):
            return write_automaton(rules, tree, _write_character, least)
    return write_tree(rules, tree, _write_character, None if rules.counts_escapes else _write_run)


def _write_run(rules: Rules, ranges: Ranges, least: int, most: int | None) -> str:
    plain, escapes = _spellings(ranges)
    if not plain or most == 1:
        return rules.repeat(_write_character(rules, ranges), least, most)
    escape = rules.add(*escapes) if escapes else None
    return _write_between_escapes(rules, rules.add(plain), escape, least, most)


def _write_character(rules: Rules, ranges: Ranges) -> str:
    """One of these characters, as JSON spells it."""
    plain, escapes = _spellings(ranges)
    return rules.add(*escapes, *filter(None, [plain]))


def _spellings(ranges: Ranges) -> tuple[str | None, list[str]]:
    """The class of those that stand for themselves, and the escapes of the others."""
    escapes = [
        literal(json.dumps(character)[1:-1])
        for character in _ESCAPED
        if any(first <= ord(character) <= last for first, last in ranges)
    ]
    plain = without(ranges, [(ord(character),) * 2 for character in _ESCAPED])
    return write_class(plain) if plain else None, escapes
