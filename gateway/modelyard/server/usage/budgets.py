"""Each key's tokens of this day and this month, in UTC, and its limits on them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from modelyard.config import Limits


def today() -> date:
    return datetime.now(UTC).date()


@dataclass(frozen=True, slots=True)
class Budget:
    """One key's limit for a day or a month, and how much of it is used."""

    name: str
    """The key of `limits` that sets it."""
    limit: int | None
    used: int
    resets: datetime

    @property
    def remaining(self) -> int | None:
        return None if self.limit is None else max(self.limit - self.used, 0)


class Spending:
    """Each key's tokens of the present day and month."""

    def __init__(self, day: date, totals: Iterable[tuple[str, int, int]] = ()) -> None:
        """`totals` are each key's name, and its tokens of that day and of that month."""
        self._day = day
        self._of_day, self._of_month = Counter[str](), Counter[str]()
        for key, of_day, of_month in totals:
            self._of_day[key], self._of_month[key] = of_day, of_month

    def charge(self, key: str, day: date, tokens: int) -> None:
        self._advance(day)
        if day == self._day:
            self._of_day[key] += tokens
        if _month(day) == _month(self._day):
            self._of_month[key] += tokens

    def budgets(self, key: str, limits: Limits) -> tuple[Budget, Budget]:
        """The key's two budgets. The month's is first, since it resets last if both are spent."""
        self._advance(today())
        next_day = _midnight(self._day + timedelta(days=1))
        next_month = _midnight(_month(_month(self._day) + timedelta(days=31)))
        return (
            Budget("tokens_per_month", limits.tokens_per_month, self._of_month[key], next_month),
            Budget("tokens_per_day", limits.tokens_per_day, self._of_day[key], next_day),
        )

    def _advance(self, day: date) -> None:
        if day > self._day:
            self._of_day.clear()
            if _month(day) != _month(self._day):
                self._of_month.clear()
            self._day = day


def _month(day: date) -> date:
    return day.replace(day=1)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
