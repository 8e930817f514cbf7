"""One YAML file of ideas: what it holds, on which lines, and edits that change nothing else."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from kensa.core.errors import UsageError
from kensa.core.files import check_version, write_file
from kensa.records.ideas import IDEAS_SCHEMA, MAX_ID_LENGTH, Checks, Idea
from kensa.tables.aliases import check_aliases
from kensa.tables.columns import YAML_ADVICE, BadLine
from kensa.tables.reading import read_text

Field = tuple[str, ...]

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
# Where one bare value may stand for a list of one.
_LISTS = {
    "include",
    "exclude",
    "order",
    "no_errors",
    "output_contains",
    "judge",
    "trace_ids",
    "tags",
}
_OF_TOOLS = {("case", "mocks"), ("checks", "called")}
_TOOL_DATA = {"arguments", "result", "returns", "when"}
_MAY_BE_NULL = {"result", "returns"}
_CURES = {
    "id": f"Use up to {MAX_ID_LENGTH} letters, digits, _ and -: it becomes a file's name.",
    "status": "Use pending, approved, rejected or generated.",
}


@dataclass(frozen=True, kw_only=True, order=True)
class Problem:
    file: str
    line: int
    level: Literal["error", "warning"]
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.level}: {self.message}"


class _Invalid(Exception):
    def __init__(self, node: Node, message: str) -> None:
        super().__init__(message)
        self.line: int = node.start_mark.line + 1


@dataclass(frozen=True)
class Entry:
    """An idea, and where it is written."""

    idea: Idea
    path: Path
    node: Node

    def line(self, *field: str) -> int:
        return int(_nearest(self.node, field).start_mark.line) + 1

    def owns(self, field: Field) -> bool:
        """False for a value that an anchor shares with other ideas, which an edit would change."""
        nodes = [_nearest(self.node, field[:depth]) for depth in range(1, len(field) + 1)]
        return isinstance(nodes[-1], ScalarNode) and not any(node.anchor for node in nodes)

    def problem(self, message: str, *field: str, warning: bool = False) -> Problem:
        return Problem(
            file=str(self.path),
            line=self.line(*field),
            level="warning" if warning else "error",
            message=f"{self.idea.id}: {message}",
        )


def read_ideas(path: Path) -> Iterator[Entry | Problem]:
    try:
        items = _items(path)
    except (_Invalid, BadLine, MarkedYAMLError, ReaderError, RecursionError, UsageError) as error:
        yield _as_problem(path, error)
        return
    for node in items:
        try:
            yield Entry(_idea(node), path, node)
        except (_Invalid, MarkedYAMLError, RecursionError) as error:
            yield _as_problem(path, error)


def set_fields(edits: Sequence[tuple[Entry, Mapping[Field, object]]]) -> None:
    """Replace single values in place. Comments, layout and line endings stay, byte for byte."""
    by_file: dict[Path, list[tuple[Node, object]]] = {}
    for entry, values in edits:
        for field, value in values.items():
            if not entry.owns(field):
                message = f"{field[-1]} is shared through a YAML anchor. Write it out in full."
                raise UsageError(str(entry.problem(message)))
            by_file.setdefault(entry.path, []).append((_nearest(entry.node, field), value))
    for path, replacements in by_file.items():
        text, pieces, done = read_text(path, verbatim=True), [], 0
        for node, value in sorted(replacements, key=lambda each: each[0].start_mark.index):
            start, end = node.start_mark.index, node.end_mark.index
            if node.value.strip() not in text[start:end]:
                raise UsageError(f"{path} changed while Kensa was reading it. Try again.")
            pieces += [text[done:start], text[start:end].replace(node.value.strip(), str(value))]
            done = end
        if (edited := "".join([*pieces, text[done:]])) != text:
            write_file(path, edited.encode())


def _items(path: Path) -> list[Node]:
    root = YAML(typ="safe", pure=True).compose(read_text(path, verbatim=True))
    if root is None:
        return []
    check_aliases(root, {})
    fields = _fields(root) if isinstance(root, MappingNode) else {}
    if "schema" in fields:
        try:
            check_version(_plain(fields["schema"]), IDEAS_SCHEMA, "this file")
        except UsageError as error:
            raise _Invalid(fields["schema"], str(error)) from error
    items = fields.get("items")
    if items is None or not (isinstance(items, SequenceNode) or items.tag == _NULL):
        raise _Invalid(items or root, "the ideas must be a list under `items:`.")
    return [] if items.tag == _NULL else [node for node in items.value if node.tag != _NULL]


def _idea(node: Node) -> Idea:
    if not isinstance(node, MappingNode):
        raise _Invalid(node, "an idea must have named fields, such as `id:` and `status:`.")
    if isinstance(checks := _fields(node).get("checks"), MappingNode):
        for name, value in _fields(checks).items():
            if name not in Checks.__struct_fields__:
                near = difflib.get_close_matches(name, Checks.__struct_fields__, n=1)
                known = ", ".join(near or Checks.__struct_fields__)
                raise _Invalid(value, f"there is no check {name!r}. Use: {known}.")
    try:
        return msgspec.convert(_plain(node), Idea, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        field = tuple(re.findall(r"\w+", place))
        wrong = _nearest(node, field)
        shown = f" {wrong.value[:60]!r}" if isinstance(wrong, ScalarNode) else ""
        subject = ".".join(field) or "this idea"
        cure = _CURES.get(subject, f"{cause}.")
        raise _Invalid(wrong, f"{subject}{shown} is not valid. {cure}") from error


def _plain(node: Node, field: Field = ()) -> Any:
    """Every scalar as the text that was typed, so that 007 is not 7. The record has the types."""
    is_tool_data = field[:2] in _OF_TOOLS and field[-1] in _TOOL_DATA and len(field) > 3
    if (field == ("case", "input") and not isinstance(node, ScalarNode)) or is_tool_data:
        try:
            return YAML(typ="safe", pure=True).constructor.construct_document(node)
        except ValueError as error:  # Such as the date 2024-02-30.
            raise _Invalid(
                node, f"cannot read the {field[-1]}: {error}. Put it in quotes."
            ) from error
        except (LookupError, AttributeError, TypeError) as error:  # Such as `!!bool maybe`.
            raise _Invalid(node, "a value does not fit its `!!` tag. Remove the tag.") from error
    if isinstance(node, ScalarNode):
        if field == ("status",):
            return node.value.strip().lower()
        return [node.value] if len(field) == 2 and field[1] in _LISTS else node.value
    if isinstance(node, SequenceNode):
        return [_plain(each, (*field, str(index))) for index, each in enumerate(node.value)]
    pairs = _fields(node).items()
    kept = ((name, each) for name, each in pairs if each.tag != _NULL or name in _MAY_BE_NULL)
    return {name: _plain(each, (*field, name)) for name, each in kept}


def _fields(mapping: Node) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in mapping.value:
        if key.tag == _MERGE and isinstance(value, MappingNode):
            merged = _fields(value)
        elif key.tag == _MERGE or not isinstance(key, ScalarNode):
            raise _Invalid(key, "a field's name must be plain text, and `<<` takes one alias.")
        elif key.value in own:
            raise _Invalid(key, f"{key.value!r} is there twice. Is a `- ` missing before it?")
        else:
            own[key.value] = value
    return merged | own


def _nearest(node: Node, field: Field) -> Node:
    """The node of this field if it is written here, else the closest one around it."""
    for step in field:
        if isinstance(node, MappingNode):
            children = {key.value: value for key, value in node.value}
        elif isinstance(node, SequenceNode):
            children = {str(index): each for index, each in enumerate(node.value)}
        else:
            break
        if step not in children:
            break
        node = children[step]
    return node


def _as_problem(path: Path, error: Exception) -> Problem:
    line, message = 1, str(error)
    if isinstance(error, _Invalid):
        line = error.line
    elif isinstance(error, BadLine):
        line, message = error.line, error.cause
    elif isinstance(error, MarkedYAMLError):
        line = (error.problem_mark or error.context_mark).line + 1
        message = f"not valid YAML: {error.problem}. {YAML_ADVICE}"
    elif isinstance(error, ReaderError):
        line = read_text(path, verbatim=True).count("\n", 0, error.position) + 1
        message = "YAML allows no control character. Remove it."
    elif isinstance(error, RecursionError):
        message = "it is nested too deeply. Keep it under 100 levels."
    return Problem(file=str(path), line=line, level="error", message=message)
