"""Pydantic's errors, placed in the document that a person wrote."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher

from pydantic_core import ErrorDetails

Location = tuple[str | int, ...]

CLOSE = 0.75
"""The least likeness for a suggestion: that of a four-letter name with two letters swapped."""


@dataclass(frozen=True, slots=True)
class FieldError:
    location: Location
    problem: str

    @property
    def field(self) -> str:
        """As in `messages[0].role`."""
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in self.location
        )
        return "".join(steps).removeprefix(".")


def locate(error: ErrorDetails, document: object) -> FieldError:
    """A pydantic error as the place that a person wrote, and a problem in plain words.

    Pydantic's own paths also name union members and validators, which are left out.
    """
    location: list[str | int] = []
    for step in error["loc"]:
        in_mapping = isinstance(document, dict) and step in document
        if in_mapping or (isinstance(document, list) and isinstance(step, int)):
            location.append(step)
            document = document[step]  # type: ignore[index]
    if error["type"] == "missing":
        return FieldError((*location, error["loc"][-1]), "this is required")
    if error["type"] in ("model_type", "dict_type", "model_attributes_type"):
        return FieldError(tuple(location), "this should be an object of keys and values")
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "this should")
    return FieldError(
        tuple(location), problem.replace("a valid tuple", "a list").replace("Tuple", "List")
    )


def suggestion(wrong: object, right: Iterable[str]) -> str:
    """Advice for an unknown name: the nearest of the right ones, or else all of them."""
    choices = list(right)
    best = max(choices, key=lambda choice: _likeness(str(wrong), choice), default=None)
    if best is not None and _likeness(str(wrong), best) >= CLOSE:
        return f"did you mean {best!r}?"
    return f"choose from {', '.join(choices)}"


def _likeness(one: str, other: str) -> float:
    """How alike two names are, from 0 to 1. With a word added, as in `base_url`, one is close."""
    first, second = (re.split(r"[\W_]+", name.lower()) for name in (one, other))
    spelling = SequenceMatcher(None, "".join(first), "".join(second)).ratio()
    if set(first) <= set(second) or set(second) <= set(first):
        return max(spelling, CLOSE)
    return spelling
