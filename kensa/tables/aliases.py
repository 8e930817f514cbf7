"""Refuses YAML whose aliases make it endless or vast, before anything writes them out."""

from typing import Any

from kensa.tables.columns import BadLine

# A few lines can stand for billions of values. No real case comes near these.
MAX_VALUES = 1_000_000
MAX_CHARS = 256 * 2**20


def check_aliases(node: Any, sizes: dict[int, tuple[int, int] | None]) -> tuple[int, int]:
    """The values and characters that a node stands for. `sizes` has those seen in its document."""
    if isinstance(node.value, str):
        return 1, len(node.value)
    line = node.start_mark.line + 1
    if id(node) in sizes:
        if (size := sizes[id(node)]) is None:
            raise BadLine(line, "an alias lies inside the value that it stands for. Remove it.")
        return size
    sizes[id(node)] = None
    values, chars = 1, 0
    for entry in node.value:
        for child in entry if isinstance(entry, tuple) else [entry]:
            more_values, more_chars = check_aliases(child, sizes)
            values, chars = values + more_values, chars + more_chars
    if values > MAX_VALUES or chars > MAX_CHARS:
        raise BadLine(
            line,
            f"with its aliases written out, this holds over {MAX_VALUES:,} values or "
            f"{MAX_CHARS >> 20} MB. Nest fewer aliases.",
        )
    sizes[id(node)] = values, chars
    return values, chars
