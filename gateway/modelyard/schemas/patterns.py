"""A client's pattern as it is validated: its cost, and the matching of it in bounded time."""

import re

from modelyard_adapters.regexes import Irregular, dialects

MAX_LENGTH = 4096
MAX_WEIGHT = 50_000


class Pattern:
    """A client's pattern, compiled within a limit on its size, and matched within one on its time.

    A text matches if it does with classes such as that of word characters read as ASCII, or else as
    Unicode. JSON Schema and our engines take the first reading, and an upstream may take the
    second.
    """

    def __init__(self, source: str, max_weight: int = MAX_WEIGHT) -> None:
        """Raises `Irregular` for a pattern that is invalid, or too costly to compile."""
        import regex

        if len(source) > MAX_LENGTH:
            raise Irregular(f"it is over {MAX_LENGTH} characters")
        if _is_foreign(source):
            raise Irregular("it has a kind of group that is not supported")
        self.weight = _weigh(source)
        if self.weight > max_weight:
            raise Irregular(f"patterns may not repeat to over {MAX_WEIGHT} items")
        source = dialects.in_python(source)
        flags = (regex.U, regex.A) if re.search(r"\\[bdswBDSW]", source) else (regex.U,)
        try:
            self._readings = [regex.compile(source, flag, cache_pattern=False) for flag in flags]
        except (regex.error, ValueError, OverflowError) as error:
            raise Irregular(str(error)) from None
        except RecursionError:
            raise Irregular("it is nested too deeply") from None

    def search(self, text: str, seconds: float) -> bool:
        timeout = seconds / len(self._readings)
        return any(r.search(text, timeout=timeout, concurrent=True) for r in self._readings)

    def fullmatch(self, text: str, seconds: float) -> bool:
        timeout = seconds / len(self._readings)
        return any(r.fullmatch(text, timeout=timeout, concurrent=True) for r in self._readings)


def _weigh(pattern: str) -> int:
    """The pattern's size with its counted repetitions written out, which compiling does."""
    totals = [0]  # One for the pattern, and one for each group that is open.
    last = 0  # The size of the latest item, which a repetition multiplies.
    for token in dialects.tokens(pattern):
        if token[0] == "(":
            totals.append(1)
            continue
        if token == ")" and len(totals) > 1:
            last = totals.pop()
        elif count := re.match(r"\{0*([1-9]\d{0,9})", token):
            totals[-1] -= last
            last *= int(count[1]) + 1
        elif token[0] == "+":
            totals[-1] -= last
            last *= 2
        else:
            last = 1 + len(token) // 16  # a long class is copied whole
        totals[-1] += last
    return sum(totals)


def _is_foreign(pattern: str) -> bool:
    """Whether it has a group that JSON Schema lacks, such as a comment or recursion."""
    tokens = dialects.tokens(re.sub(r"^\(\?[ims]+\)", "", pattern))
    return any(t == "(?" or re.fullmatch(r"\(\?[a-z-]*x[a-z-]*:", t) for t in tokens)
