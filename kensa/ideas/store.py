"""The folder of ideas: reads all of it, adds to it, and records decisions."""

import difflib
import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML

from kensa.core.errors import UsageError
from kensa.core.files import KENSA_DIR, encode, write_file
from kensa.ideas.document import Entry, Problem, read_ideas, set_fields
from kensa.records.ideas import IDEAS_SCHEMA, Idea, IdeaStatus

IDEAS_DIR = KENSA_DIR / "inspect"

_HEADER = f"""\
# Eval ideas. Edit each one's case and checks, set its status to approved or rejected,
# then run `kensa generate`. Kensa keeps your edits and comments.
schema: {IDEAS_SCHEMA}
items:
"""


def function_name(idea: Idea) -> str:
    """Also the stem of its file, which some file systems compare without letter case."""
    return f"test_{idea.id.lower().replace('-', '_')}"


def read_folder() -> tuple[list[Entry], list[Problem]]:
    entries: dict[str, Entry] = {}
    problems = []
    for path in sorted(IDEAS_DIR.glob("[!.]*"), key=lambda each: (len(each.stem), each.name)):
        for found in read_ideas(path) if path.suffix.lower() in {".yaml", ".yml"} else ():
            if isinstance(found, Problem):
                problems.append(found)
            elif (first := entries.setdefault(function_name(found.idea), found)) is not found:
                place = f"{first.path}:{first.line('id')}"
                problems.append(found.problem(f"this id is taken at {place}. Rename one.", "id"))
    return list(entries.values()), problems


def load_entries() -> list[Entry]:
    """Every idea. One that cannot be read might hold a decision, so that stops the command."""
    entries, problems = read_folder()
    if problems:
        raise UsageError("\n".join(["Some ideas cannot be read.", *map(str, problems)]))
    return entries


def add_ideas(ideas: Sequence[Idea]) -> Path:
    """Into a file of their own, so that no file of the user's is laid out anew."""
    names = itertools.chain(["ideas"], (f"ideas-{number}" for number in itertools.count(2)))
    path = next(path for name in names if not (path := IDEAS_DIR / f"{name}.yaml").exists())
    write_file(path, (_HEADER + "\n".join(map(_as_yaml, ideas))).encode())
    return path


def set_status(entries: Sequence[Entry], status: IdeaStatus) -> None:
    set_fields([(entry, {("status",): status}) for entry in entries])


def decide(ids: Sequence[str], status: IdeaStatus, *, all_pending: bool) -> list[str]:
    """Changes nothing unless every id is known."""
    if bool(ids) == all_pending:
        raise UsageError("Name the ideas, or pass --all. `kensa inspect list` shows their ids.")
    entries = {entry.idea.id: entry for entry in load_entries()}
    for unknown in (each for each in ids if each not in entries):
        near = difflib.get_close_matches(unknown, entries, n=1)
        cure = f"Did you mean {near[0]!r}?" if near else "`kensa inspect list` shows the ids."
        raise UsageError(f"There is no idea {unknown!r} in {IDEAS_DIR}. {cure}")
    pending = (each for each, entry in entries.items() if entry.idea.status == "pending")
    chosen = list(dict.fromkeys(ids or pending))
    set_status([entries[each] for each in chosen], status)
    return chosen


def _as_yaml(idea: Idea) -> str:
    fields = msgspec.json.decode(encode(idea))
    fields["checks"] = {name: value for name, value in fields["checks"].items() if _is_set(value)}
    for name in ("messages", "mocks", *["input"] * bool(idea.case.messages)):
        if not fields["case"][name]:
            del fields["case"][name]
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.add_representer(str, _represent_text)
    yaml.indent(mapping=2, sequence=4, offset=2)
    # ruamel.yaml can add a space where it folds a long quoted line.
    yaml.width = 2**31
    text = io.StringIO()
    yaml.dump([fields], text)
    return text.getvalue()


def _is_set(check: Any) -> bool:
    return not (check is None or check is False or check in ([], {}))


def _represent_text(representer: Any, text: str) -> Any:
    style = None
    if not text.replace("\n", "").isprintable() or text != text.strip():
        style = '"'
    elif "\n" in text:
        style = "|"
    return representer.represent_scalar("tag:yaml.org,2002:str", text, style=style)
