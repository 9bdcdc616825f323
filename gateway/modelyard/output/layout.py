"""Layouts: markup as the model writes it, with holes, such as `<function={name}>`.

`{name}`, `{key}` and `{type}` are captured. Any other hole stands for a little text that doesn't
matter, and holds an example of it. Whitespace is written as given, and read loosely.
"""

import re
from functools import cache

TOKEN = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
"""The usual shapes of a control token."""
HOLE = r'\{([^{}"]*)\}'
_CAPTURES = {
    "name": r"""\s*+(?P<name>[^\s<>()\[\]{}"',;]+)\s*+""",
    "key": r'\s*+(?P<key>[^<>"\n]+?)\s*+',
    "type": r"(?P<type>\w*)",
}


@cache
def pattern(layout: str) -> str:
    parts = re.split(HOLE, layout.strip())
    source = "".join(
        _CAPTURES.get(part, r"[^\n]{0,80}?") if index % 2 else _loosely(part)
        for index, part in enumerate(parts)
    )
    if layout.rstrip().endswith("{name}"):
        source += "(?=[<{])"  # only what follows shows that the name is whole
    return source


@cache
def initial(layout: str) -> str:
    """The character that every match begins with. Empty if there is none."""
    return re.split(HOLE, layout.strip())[0][:1]


def spell(layout: str, name: str) -> str:
    return re.sub(HOLE, lambda hole: name if hole[1] == "name" else hole[1], layout)


def trigger(layout: str) -> str:
    """The fixed string that a layout begins with."""
    first = re.match(rf"\s*([\w ]*(?:{TOKEN})|\S*)", layout.partition("{")[0])
    return first[1] if first else ""


def _loosely(literal: str) -> str:
    words = re.sub(f"({TOKEN})(?=.)", r"\1 ", literal)
    return r"\s*+".join(map(re.escape, re.split(r"\s+", words)))
