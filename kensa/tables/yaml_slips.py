"""Keeps what was typed in YAML, and refuses what YAML would change in silence."""

import re
from collections.abc import Iterator, Sequence

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from kensa.tables.columns import BadLine, loosely

TEXT = "tag:yaml.org,2002:str"
NULL = "tag:yaml.org,2002:null"
_INT, _FLOAT, _BOOL, _MERGE = (f"tag:yaml.org,2002:{n}" for n in ("int", "float", "bool", "merge"))
_NUMBER = re.compile(
    r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|-?\.\d+|[-+]?\.(?:inf|nan)", re.I
)
# YAML reads 02134 as octal, and 10:30 in base 60.
_NO_NUMBER = re.compile(r"[-+]?0[\d_]+|.*:.*")
_PROSE = ("judge", "output_contains", "output_excludes", "output_matches", "context")


def keys_of(mapping: MappingNode) -> Iterator[str]:
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise BadLine(key.start_mark.line + 1, "a field's name must be plain text.")
        yield key.value


def as_text(node: Node) -> Node:
    return node if node.tag in (NULL, _MERGE) else ScalarNode(TEXT, node.value)


def as_tool_data(node: ScalarNode) -> Node:
    """It has the type that it would have in JSON, and is otherwise the text that was typed."""
    if node.style or node.tag == NULL:
        return node
    if node.tag == _BOOL and node.value.lower() not in ("true", "false"):
        raise BadLine(
            node.start_mark.line + 1,
            f'{node.value} could be text or a switch. Write "{node.value}" in quotes, or true or '
            "false.",
        )
    if _NUMBER.fullmatch(node.value):
        return ScalarNode(_FLOAT, node.value) if "e" in node.value.lower() else node
    return node if node.tag == _BOOL else as_text(node)


def with_typed_numbers(node: Node) -> Node:
    """Ordinary YAML, but that a postcode or a time of day stays text."""
    if isinstance(node, SequenceNode):
        return SequenceNode(node.tag, [*map(with_typed_numbers, node.value)])
    if isinstance(node, MappingNode):
        return MappingNode(node.tag, [tuple(map(with_typed_numbers, pair)) for pair in node.value])
    return (
        as_text(node) if node.tag in (_INT, _FLOAT) and _NO_NUMBER.fullmatch(node.value) else node
    )


def refuse_cut_text(node: Node, name: str, lines: Sequence[str]) -> None:
    """`#` starts a comment, also in `Mentions order #123`."""
    if isinstance(node, MappingNode):
        for key, (_, value) in zip(keys_of(node), node.value, strict=True):
            refuse_cut_text(value, name if name == "context" else loosely(key), lines)
    elif isinstance(node, SequenceNode):
        for item in node.value:
            refuse_cut_text(item, name, lines)
            if name in _PROSE and node.flow_style and isinstance(item, ScalarNode):
                _refuse_cut_number(item, lines)
    elif isinstance(node, ScalarNode) and not node.style and node.tag == TEXT:
        rest = lines[node.end_mark.line][node.end_mark.column :]
        is_set_apart = rest.startswith("  ") or node.value.endswith((".", "?", "!"))
        is_glued = re.match(r" #[^\s#]", rest) or (name in _PROSE and re.match(r"\s+#\d", rest))
        if is_glued or (name in _PROSE and rest.startswith(" #") and not is_set_apart):
            raise BadLine(
                node.end_mark.line + 1,
                f"YAML ends {node.value[-40:]!r} at the `#` that follows it. Put the whole text in "
                "quotes or, if the rest is a comment, give that a line of its own.",
            )


def _refuse_cut_number(item: ScalarNode, lines: Sequence[str]) -> None:
    rest = re.match(r",\d{2,3}\b", lines[item.end_mark.line][item.end_mark.column :])
    if rest and not item.style and item.value[-1:].isdigit():
        raise BadLine(
            item.end_mark.line + 1,
            f"YAML cuts {item.value[-40:] + rest[0]!r} in two at its comma. Put the text in quotes "
            "or, if it is two texts, put a space after the comma.",
        )


def refuse_lost_checks(row: MappingNode) -> None:
    """Of the `checks` that a row has and that it merges with `<<`, YAML keeps only one."""
    for name in ("checks", "mocks"):
        kept, *lost = [value for key, value in _pairs(row) if loosely(key) == name] or [row]
        if missing := {key for each in lost for key, _ in _pairs(each)} - dict(_pairs(kept)).keys():
            raise BadLine(
                kept.start_mark.line + 1,
                f"these {name} replace those that `<<` merges, so {min(missing)!r} would be lost. "
                f"Put what rows share under `defaults:`, or merge it inside `{name}`.",
            )


def _pairs(node: Node) -> Iterator[tuple[str, Node]]:
    """With those that it merges. Of two with one key, the one that YAML keeps comes first."""
    if isinstance(node, MappingNode):
        yield from ((key.value, value) for key, value in node.value if key.tag != _MERGE)
        for key, value in node.value:
            if key.tag == _MERGE:
                for merged in value.value if isinstance(value, SequenceNode) else [value]:
                    yield from _pairs(merged)
