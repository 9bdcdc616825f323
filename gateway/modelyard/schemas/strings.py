"""All that a schema asks of a string, as one plain pattern and bounds on its length."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from modelyard.schemas import formats, merging
from modelyard.schemas.exclusions import UNLIKE
from modelyard_adapters.regexes import Irregular, trees
from modelyard_adapters.regexes.parsing import parse
from modelyard_adapters.regexes.trees import Characters, Look, Node, Repeat
from modelyard_adapters.regexes.writing import write_exactly, write_loosely
from modelyard_adapters.tasks import JSON

MAX_SECONDS = 2.0
_MAX_RULES = 8


class Strings:
    """Writes the strings of one schema. What it can't write in time is left to validation."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_SECONDS
        self._combine = cache(self._combine_anew)

    def write(self, parts: list[JSON]) -> JSON:
        """The keywords for a string that has to match all these parts."""
        stated, names = merging.values(parts, "pattern"), merging.values(parts, "format")
        if stated:
            names = [name for name in names if name in formats.KEPT_BESIDE_A_PATTERN]
        unlike = map(_unlike, merging.values(parts, UNLIKE))
        patterns = dict.fromkeys((*stated, *filter(None, map(formats.pattern_of, names)), *unlike))
        rules = self._combine(tuple(patterns))
        return rules | merging.bounds([*parts, rules], "string")

    def write_key(self, pattern: str, taken: list[str]) -> str | None:
        """The pattern for the keys that match this one, and none of those that are `taken`."""
        if not taken:
            return self._intersect(self._parse([pattern]))
        rules = self._parse([pattern, _unlike("|".join(taken))])
        return self._write_exactly(rules) if len(rules) > 1 else None

    def _combine_anew(self, patterns: tuple[str, ...]) -> JSON:
        rules, lengths = self._parse(patterns), []
        # Counting would multiply the states of the other rules, and engines can count.
        for at, rule in enumerate(rules):
            if len(rules) > 1 and isinstance(rule, Repeat) and isinstance(rule.item, Characters):
                lengths += [{"minLength": rule.least}] if rule.least else []
                lengths += [{"maxLength": rule.most}] if rule.most else []
                rules[at] = Repeat(rule.item, 0, None)
        pattern = self._intersect(rules)
        return merging.bounds(lengths, "string") | ({"pattern": pattern} if pattern else {})

    def _parse(self, patterns: Iterable[str]) -> list[Node]:
        """The rules that a whole string must match."""
        rules: list[Node] = []
        for pattern in patterns:
            if self._has_time():
                with suppress(Irregular):
                    rules += _split(trees.searched(parse(pattern)))
        return rules

    def _intersect(self, rules: list[Node]) -> str | None:
        """One pattern for as many of these rules as can be had, from the first on."""
        for count in range(min(len(rules), _MAX_RULES), 0, -1):
            if pattern := self._write_exactly(rules[:count]):
                return pattern
        return f"^{write_loosely(rules[0])}$" if rules and rules[0] != trees.NOTHING else None

    def _write_exactly(self, rules: list[Node]) -> str | None:
        try:
            return f"^{write_exactly(trees.all_of(*rules))}$" if self._has_time() else None
        except (Irregular, RecursionError):
            return None

    def _has_time(self) -> bool:
        return time.thread_time() < self._deadline


def _unlike(pattern: str) -> str:
    return rf"^(?![\s\S]*({pattern}))"


def _split(tree: Node) -> list[Node]:
    """The tree without the look-aheads at its start, and then each of those as a whole rule."""
    items, rules = list(trees.items_of(tree)), []
    while items and isinstance(look := items[0], Look) and look.ahead:
        del items[0]
        rule = look if look.negated else look.item
        rules.append(trees.searched(trees.chain([trees.START, rule])))
    return [trees.chain(items), *rules]
