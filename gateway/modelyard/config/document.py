"""A YAML file as plain data that remembers where each value was written, and how."""

import re
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any

import yaml

from modelyard.request.validation import FieldError, Location
from modelyard.variables import is_service_link, read_variable

MAX_VALUES = 100_000
DEEPEST = 32
VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
SURROGATE = re.compile(r"[\ud800-\udfff]")
UNBRACED = re.compile(r"\$[A-Z_][A-Z0-9_]*")
TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
MERGE = "tag:yaml.org,2002:merge"


class Document:
    """The data of one YAML file, with its variables expanded, and the line of each value.

    Keys are always text, so a model named `3.10` or `no` keeps its name.
    """

    def __init__(self, source: bytes) -> None:
        self.field_errors: list[FieldError] = []
        self.nodes: dict[Location, yaml.Node] = {}
        self._lines: dict[Location, int] = {}
        self._loader = yaml.SafeLoader(source)
        root = self._loader.get_single_node()
        self.data = {} if root is None else self._build(root, ())

    def line(self, location: Location) -> int | None:
        """The line of a location, or else of the nearest one around it."""
        around = (location[:length] for length in range(len(location), 0, -1))
        return next((self._lines[outer] for outer in around if outer in self._lines), None)

    def drop(self, unwanted: Callable[[Location], bool]) -> None:
        """Take out the keys at these locations, and what was wrong with them."""
        for location in self.nodes:
            if unwanted(location) and not unwanted(location[:-1]):
                del reduce(getitem, location[:-1], self.data)[location[-1]]
        self.field_errors = [error for error in self.field_errors if not unwanted(error.location)]

    def _build(self, node: yaml.Node, location: Location) -> Any:
        self.nodes[location] = node
        self._lines.setdefault(location, node.start_mark.line + 1)
        if len(self.nodes) > MAX_VALUES or len(location) > DEEPEST:
            problem = f"a file may hold {MAX_VALUES:,} values, {DEEPEST} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, location).items()
            return {key: self._build(value, (*location, key)) for key, value in entries}
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*location, index)) for index, item in enumerate(node.value)]
        if node.tag in TYPED:
            return self._loader.construct_object(node)
        if UNBRACED.fullmatch(node.value):  # as a key, it would be one that anyone can guess
            self.field_errors.append(
                FieldError(location, f"write the variable as ${{{node.value[1:]}}}")
            )
        text = VARIABLE.sub(lambda match: self._expand(match, location), node.value)
        if SURROGATE.search(text):
            problem = "this is not Unicode text; write the character itself, in UTF-8"
            self.field_errors.append(FieldError(location, problem))
        return text

    def _entries(self, node: yaml.MappingNode, location: Location) -> dict[str, yaml.Node]:
        inherited: dict[str, yaml.Node] = {}
        entries: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if key.tag == MERGE and isinstance(value, yaml.MappingNode):
                inherited = self._entries(value, location) | inherited
            elif key.tag == MERGE or not isinstance(key, yaml.ScalarNode):
                problem = "a key is plain text, and << takes one mapping"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            else:
                here = (*location, key.value)
                if key.value in entries:
                    problem = f"this is already set on line {self._lines[here]}"
                    self.field_errors.append(FieldError(here, problem))
                self._lines[here] = key.start_mark.line + 1
                entries[key.value] = value
        return inherited | entries

    def _expand(self, match: re.Match[str], location: Location) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        value = read_variable(name) or default
        if value is None:
            problem = f"the variable {name} is not set; export it first"
            if is_service_link(name):
                problem = f"Kubernetes has set {name} to a service's address; use another name"
            self.field_errors.append(FieldError(location, problem))
        return value or ""
