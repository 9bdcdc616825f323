"""Numbers within bounds, digit by digit."""

import math
from decimal import Decimal
from fractions import Fraction
from functools import cache

from modelyard_adapters.gbnf.rules import Rules
from modelyard_adapters.tasks import JSON

_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_PLACES = 10
_MAX_PLACES = 30
_MAX_STEP = 100
"""Without its trailing zeros. Each remainder takes a rule at each digit."""


def write_number(rules: Rules, schema: JSON, kind: str) -> str:
    """The grammar for a number, with its bounds scaled to whole units of its last decimal place."""
    given = {
        key: Fraction(str(schema[key]))
        for key in (*_BOUNDS, "multipleOf")
        if type(schema.get(key)) in (int, float)
    }
    if not given:
        return kind
    places = 0 if kind == "integer" else _places(schema, given)
    scale = 10**places
    step = (given.get("multipleOf", Fraction(0)) * scale).numerator
    scaled = {key: value * scale for key, value in given.items()}
    low, high = _bounds(scaled, scale)

    is_enforced = step and int(str(step).rstrip("0")) <= _MAX_STEP
    magnitudes = _Magnitudes(rules, places, step if is_enforced else 1)
    positive = magnitudes.between(max(low, 0), high)
    negative = [f'"-" {rule}' for rule in magnitudes.between(max(-high, 1), -low)]
    if not positive and not negative:
        return kind
    # If every bound is zero, only the sign is bounded, and an exponent can't change that.
    only_sign = kind == "number" and not any(given.values())
    return rules.add(*positive, *negative) + (" exponent?" if only_sign else "")


def _bounds(scaled: dict[str, Fraction], scale: int) -> tuple[int, int]:
    """The lowest and the highest number to write, both included."""
    lows, highs = [], []
    if "minimum" in scaled:
        lows.append(math.ceil(scaled["minimum"]))
    if "exclusiveMinimum" in scaled:
        lows.append(math.floor(scaled["exclusiveMinimum"]) + 1)
    if "maximum" in scaled:
        highs.append(math.floor(scaled["maximum"]))
    if "exclusiveMaximum" in scaled:
        highs.append(math.ceil(scaled["exclusiveMaximum"]) - 1)
    # A side gets 19 digits at most, or more where the other bound lies further from zero.
    nearest_to_zero = max([0, *lows, *(-high for high in highs)])
    limit = nearest_to_zero * 10 + 10**19 * scale - 1
    return max([-limit, *lows]), min([limit, *highs])


def _places(schema: JSON, given: dict[str, Fraction]) -> int:
    """How many decimal places may be written."""
    needed = {key: -int(Decimal(str(schema[key])).normalize().as_tuple().exponent) for key in given}
    places = needed.get("multipleOf", max(_PLACES, max(needed.values()) + 1))
    return min(max(places, 0), _MAX_PLACES)


class _Magnitudes:
    """Writes rules for the unsigned numbers in a range that are multiples of `step`."""

    def __init__(self, rules: Rules, places: int, step: int) -> None:
        self._rules = rules
        self._places = places
        self._step = step
        self._digits = cache(self._write_digits)

    def between(self, low: int, high: int) -> list[str]:
        """A rule for each length that such a number can have."""
        shortest = self._places + 1
        found = []
        for width in range(shortest, max(len(str(high)), shortest) + 1):
            first = max(low, 10 ** (width - 1) if width > shortest else 0)
            last = min(high, 10**width - 1)
            if first <= last:
                found.append(self._digits(f"{first:0{width}}", f"{last:0{width}}", 0))
        return [rule for rule in found if rule]

    def _write_digits(self, low: str, high: str, remainder: int) -> str | None:
        """The digits still to come, from `low` to `high`. None if none give a multiple.

        `remainder` is that of the number so far, if all the digits to come were zeros.
        """
        if -remainder % self._step >= 10 ** len(low):
            return None
        if not low:
            return ""
        left = len(low) - 1
        digits_before: dict[str, str] = {}
        for digit in map(str, range(int(low[0]), int(high[0]) + 1)):
            rest = self._digits(
                low[1:] if digit == low[0] else "0" * left,
                high[1:] if digit == high[0] else "9" * left,
                (remainder + int(digit) * 10**left) % self._step,
            )
            if rest is not None:
                digits_before[rest] = digits_before.get(rest, "") + digit
        point = '"." ' if len(low) == self._places else ""
        options = [f"{point}[{digits}] {rest}" for rest, digits in digits_before.items()]
        zeros_would_do = int(low) == 0 and remainder == 0
        if len(low) <= self._places and zeros_would_do:
            options.append("")
        return self._rules.add(*options) if options else None
