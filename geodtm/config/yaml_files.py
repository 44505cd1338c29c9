"""Reading a YAML file as people write it, within limits."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from geodtm.files import reading

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 20_000  # An alias counts as all the values that it stands for.

_TAG = "tag:yaml.org,2002:"
# Text that was copied from a web page has no-break spaces where YAML needs plain ones.
_PASTED_SPACES = re.compile(r"(?:^|[:,-])[ \xa0]+", re.MULTILINE)


def read_yaml(path: Path, expected: str = "a YAML file", *, as_text: bool = False) -> Any:
    """The file's one document, or None if it is empty. `expected` ends the message "It should be ...".

    `as_text` leaves every scalar as text, so that names such as 007 and `no` survive.
    """
    return parse_yaml(read_text(path, expected), path, expected, as_text=as_text)


def read_text(path: Path, expected: str) -> str:
    with reading(path, expected), path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        return content.decode(json.detect_encoding(content))


def parse_yaml(text: str, path: Path, expected: str, *, as_text: bool = False) -> Any:
    spaced = _PASTED_SPACES.sub(lambda run: run[0].replace("\xa0", " "), text.expandtabs(2))
    with reading(path, expected, yaml.YAMLError):
        try:
            documents = yaml.load_all(spaced, _TextLoader if as_text else _Loader)
            found = [document for document in documents if document not in (None, "")]
        except yaml.MarkedYAMLError as error:
            place = error.problem_mark or error.context_mark
            raise ValueError(f"in line {place.line + 1 if place else 1}, {error.problem}") from error
        if len(found) > 1:
            raise ValueError(f"it holds {len(found)} documents, divided by ---")
    return found[0] if found else None


class _TextLoader(yaml.SafeLoader):
    """Refuses repeated keys, and measures the document with its aliases expanded before anything is built from it."""

    yaml_implicit_resolvers: ClassVar[dict] = {"<": [(f"{_TAG}merge", re.compile("<<$"))]}  # type: ignore[misc]

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._count = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # The values in each finished node, and its height.

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias, before = self.check_event(yaml.AliasEvent), self._count
        self._check(1, 1)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extents[node] = (
                self._count - before,
                1 + max((self._extents[n][1] for n in _children(node)), default=0),
            )
        elif node in self._extents:
            self._check(self._extents[node][0] - 1, self._extents[node][1])
        else:
            raise ValueError("an alias lies inside the value that it stands for")
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise ValueError(f"the key '{key.value}' is given again in line {key.start_mark.line + 1}")
                seen.add(key.value)
        return node

    def _check(self, values: int, height: int) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise ValueError(f"with its aliases expanded, it holds more than the limit of {MAX_VALUES:,} values")
        if self._depth + height > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _Loader(_TextLoader):
    """Numbers are decimal: 1e-3 is one, 010 is ten, and 1:30 and dates are text. PyYAML alone reads them otherwise."""


for _kind, _pattern in {
    "null": r"|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?[0-9]+(_[0-9]+)*",
    "float": r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|(?i:[-+]?\.inf|\.nan)",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value))
