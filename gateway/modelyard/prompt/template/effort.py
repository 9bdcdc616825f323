"""`reasoning_effort`, in the variables that one template reads."""

from collections.abc import Callable

from modelyard_adapters.tasks import JSON

# Each family's switch for thinking: its name, its value for off, and its value for on.
_SWITCHES = (
    ("enable_thinking", False, True),
    ("thinking", False, True),
    ("thinking_mode", "disabled", "enabled"),
    ("thinking_budget", 0, -1),
    ("disable_reasoning", True, False),
)
# Each family's name for the variable that takes a level.
_LEVEL_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
# `none` is not on the scale, since a request for a little thinking must not turn it off.
_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")


class Effort:
    """The variables with which one template is told how much to think, found by probing it.

    `render` gives a short prompt under some variables, or nothing if the template refuses them.
    """

    def __init__(self, render: Callable[[JSON], str]) -> None:
        self._render = render
        self._off: JSON = {}
        self._on: JSON = {}
        for name, off, on in _SWITCHES:
            when_off, when_on = render({name: off}), render({name: on})
            if when_off and when_on and when_off != when_on:
                self._off[name], self._on[name] = off, on
        self._level_variable = next(filter(self._reads, _LEVEL_VARIABLES), _LEVEL_VARIABLES[0])
        self._levels = [level for level in _LEVELS if self._render_at(level)]
        self._off |= self._level(self._word_for_none() or "low")

    def variables(self, level: str | None) -> JSON:
        if level is None:
            return {}
        if level == "none":
            return self._off
        return self._on | self._level(level)

    def _level(self, word: str) -> JSON:
        """The word if the template takes it, else the nearest level, else no level at all."""
        if word in self._levels or (word not in _LEVELS and self._render_at(word)):
            return {self._level_variable: word}
        if word not in _LEVELS or not self._levels:
            return {}

        def distance(level: str) -> int:
            return abs(_LEVELS.index(level) - _LEVELS.index(word))

        # Of two levels that are equally near, the higher comes first.
        return {self._level_variable: min(reversed(self._levels), key=distance)}

    def _reads(self, variable: str) -> bool:
        return len({self._render(self._on | {variable: level}) for level in _LEVELS}) > 1

    def _word_for_none(self) -> str | None:
        # Some templates, such as gpt-oss's, print any word. That is not knowing it.
        with_unknown_word = self._render_at("made_up")
        for word in ("none", "no_think"):
            prompt = self._render_at(word)
            if prompt and prompt != with_unknown_word.replace("made_up", word):
                return word
        return None

    def _render_at(self, level: str) -> str:
        return self._render(self._on | {self._level_variable: level})
