"""The words in which every format says what a run ran, and how its baseline differs."""

from kensa.core.digests import digest_of
from kensa.core.text import count
from kensa.records.comparison import Comparison
from kensa.records.provenance import Provenance
from kensa.reports.wording import line, listed, shorten
from kensa.results.provenance import commit_of

_WIDTH = 200


def code_of(provenance: Provenance) -> str:
    """Such as "main at 1a2b3c4d-dirty"."""
    return line(" at ".join(filter(None, [provenance.branch, commit_of(provenance)])))


def what_ran(provenance: Provenance) -> str:
    prompts, tools = provenance.prompts_digest, provenance.tool_digests
    parts = [
        provenance.label and f'"{provenance.label}"',
        code_of(provenance),
        listed(provenance.models, 4),
        provenance.judge_models and f"judge {listed(provenance.judge_models, 2)}",
        prompts and f"prompts {prompts[:8]}",
        tools and f"tools {digest_of(tools)[:8]}",
    ]
    return ", ".join(shorten(line(str(part)), _WIDTH) for part in parts if part)


def what_differs(comparison: Comparison) -> str:
    parts, tools = [], []
    for each in comparison.differences:
        if each.what == "tool":
            how = "added" if not each.before else "changed" if each.after else "removed"
            tools.append(f"{each.name} {how}")
        elif each.cases:
            parts.append(f"{each.what} changed in {count(each.cases, 'case')}")
        else:
            parts.append(f"{each.what} {each.before} → {each.after}")
    parts += [f"tool{'s' if tools[1:] else ''} {listed(tools, 6)}"] if tools else []
    return "; ".join(shorten(line(part), _WIDTH) for part in parts)


def prompt_diff(comparison: Comparison) -> list[str]:
    return [shorten(line(text), 400) for each in comparison.differences for text in each.diff]
