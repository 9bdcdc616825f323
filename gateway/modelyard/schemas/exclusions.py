"""Rules that say what a value may not be, restated as what it may be, where that is simple."""

from modelyard.schemas import merging
from modelyard.schemas.reading import Node
from modelyard_adapters.regexes import one_of
from modelyard_adapters.tasks import JSON

UNLIKE = "unlike"
"""A keyword of our own: a pattern that a string must not match."""
_TYPES = ("object", "array", "string", "number", "boolean", "null")


def is_never(node: Node) -> bool:
    """Whether no value matches. Zod writes `never`, and half of `optional`, as `{"not": {}}`."""
    return node is False or (isinstance(node, dict) and node.get("not") in (True, {}))


def opposite(node: Node, kinds: list[str] | None) -> Node:
    """What `not` leaves of the values of these types. True, if that is left to validation."""
    if isinstance(node, bool):
        return not node
    stated = merging.types([{"type": node["type"]}]) if "type" in node else None
    rules = {keyword: value for keyword, value in node.items() if keyword != "type"}
    if kinds and stated and (spared := [kind for kind in kinds if not _covers(stated, kind)]):
        within = [kind for kind in kinds if kind not in spared]
        return {"anyOf": [{"type": spared}, {"type": within, "not": rules}]}
    if stated and not kinds:
        spared = [kind for kind in _TYPES if kind not in stated]
        return True if rules else {"type": spared}
    if len(rules) != 1:
        return bool(rules)
    match rules:
        case {"anyOf": branches}:
            return {"allOf": [{"not": branch} for branch in branches]}
        case {"allOf": branches}:
            return {"anyOf": [{"not": branch} for branch in branches]}
        case {"required": names}:
            return {"anyOf": [_forbidding([name]) for name in names]}
        case {"pattern": pattern}:
            return {UNLIKE: pattern}
        case {"const": str(text)}:
            return {UNLIKE: f"^{one_of([text])}$"}
        case {"enum": listed} if texts := [value for value in listed if isinstance(value, str)]:
            return {UNLIKE: f"^{one_of(texts)}$"}
    return True


def exclusive(branches: list[Node], siblings: list[JSON]) -> list[Node]:
    """A `oneOf`'s branches. Where they only require keys, each is kept from the others' keys."""
    parts = [branch for branch in branches if isinstance(branch, dict)]
    if len(parts) < len(branches) or any(part.keys() - {"type"} != {"required"} for part in parts):
        return branches
    always = {name for names in merging.values(siblings, "required") for name in names}
    needs = [{*part["required"]} - always for part in parts]
    every = set().union(*needs)
    kept: list[Node] = []
    for part, own in zip(parts, needs, strict=True):
        if sum(other <= own for other in needs) == 1:  # Otherwise it never matches alone.
            kept.append({"allOf": [part, _forbidding(sorted(every - own))]})
    return kept


def _covers(stated: list[str], kind: str) -> bool:
    return kind in stated or (kind == "integer" and "number" in stated)


def _forbidding(names: list[str]) -> JSON:
    return {"properties": dict.fromkeys(names, False)}
