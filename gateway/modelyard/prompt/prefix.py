"""How much of one prompt an engine can reuse for another."""

_STEPS = (4096, 64, 1)


def common_length(first: str, second: str) -> int:
    """The length of the common prefix. Comparing blocks is far quicker than one by one."""
    length, most = 0, min(len(first), len(second))
    for step in _STEPS:
        while length < most and first[length : length + step] == second[length : length + step]:
            length += step
    return min(length, most)
