"""Says where passing and failing trials part. It states what was seen, and names no cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from kensa.core.secrets import scrub, scrub_value
from kensa.records.trial import Judgement, Trial
from kensa.results.flakes.partings import Move, Parting, PassingPaths, Path
from kensa.results.flakes.values import ABSENT, STATUS, Fields, Part
from kensa.results.verdicts import counts_as_failed

# An explanation is a few sentences; `kensa show` has the rest.
_MAX_GROUPS = 3
_MAX_FIELDS = 3
_VALUE_WIDTH = 80


def explain(trials: Sequence[Trial]) -> str | None:
    """None unless some trials passed and some failed."""
    passed = [trial for trial in trials if trial.status == "pass"]
    failed = [trial for trial in trials if counts_as_failed(trial)]
    if not passed or not failed:
        return None
    passing, failing = [*map(Path, passed)], [*map(Path, failed)]
    groups = _by_first_parting(PassingPaths(passing, failing), failing)
    alike = [path for path, _ in groups.pop(None, [])]
    largest_first = sorted(groups.values(), key=len, reverse=True)
    sentences = [_sentence(passing, group) for group in largest_first[:_MAX_GROUPS]]
    if others := sum(map(len, largest_first[_MAX_GROUPS:])):
        sentences.append(f"{others} more failed, parting at other steps.")
    sentences += _without_parting(passing, alike)
    if groups and len(passing) == 1:
        sentences.append("With one passing trial, this difference may be chance.")
    return " ".join(sentences)


_Group = list[tuple[Path, Parting | None]]


def _by_first_parting(passing: PassingPaths, failing: list[Path]) -> dict[Parting | None, _Group]:
    found = [passing.partings(path) for path in failing]
    # A parting that all failing trials share outranks an earlier one that only some have. Not so
    # an answer, which differs after any parting.
    shared = {each for each in found[0] if each.kind != "answer"}.intersection(*found[1:])
    groups: defaultdict[Parting | None, _Group] = defaultdict(list)
    common = next((each for each in found[0] if each in shared), None)
    for path, partings in zip(failing, found, strict=True):
        first = next((each for each in partings if common in (None, each)), None)
        groups[first].append((path, first))
    return groups


def _sentence(passing: list[Path], group: _Group) -> str:
    partings = [parting for _, parting in group if parting]
    parting, passes, fails = partings[0], len(passing), len(group)
    call = _call(parting.move)
    match parting.kind:
        case "extra":
            return f"{passes} passed without {call}; {fails} failed with it."
        case "missing" if parting.other:
            return (
                f"{passes} passed with {call}; {fails} failed with {_call(parting.other)} instead."
            )
        case "missing":
            return f"{passes} passed with {call}; {fails} failed without it."
        case "order":
            usual = _call(parting.other or parting.move)
            return f"{passes} passed with {usual} before {call}; {fails} failed with them reversed."
        case part:
            names = list(dict.fromkeys(name for each in partings for name in each.names))
            return _contrast(passing, [path for path, _ in group], parting.move, part, names)


def _contrast(
    passing: list[Path], failing: list[Path], move: Move, part: Part, names: list[str]
) -> str:
    good, bad = (
        [_chosen(path.fields(move, part), names) for path in paths if move in path.steps]
        for paths in (passing, failing)
    )

    def clauses(verb: str, side: list[Fields], other: Fields) -> Iterator[str]:
        shown = Counter(_value(move, part, fields, other) for fields in side).most_common()
        if verb == "passed" or len(shown) > _MAX_GROUPS:
            yield f"{len(side)} {verb} {shown[0][0]}" + (" and the like" if shown[1:] else "")
        else:
            yield from (f"{number} {verb} {value}" for value, number in shown)

    return "; ".join([*clauses("passed", good, bad[0]), *clauses("failed", bad, good[0])]) + "."


def _chosen(fields: Fields, names: list[str]) -> Fields:
    """A few of the fields that differ, or what stands in their place. Masked before any cut."""
    chosen = {name: fields[name] for name in names if name in fields}
    masked: Fields = scrub_value(dict(list(chosen.items())[:_MAX_FIELDS]))
    return masked or {names[0]: ABSENT}


def _value(move: Move, part: Part, fields: Fields, other: Fields) -> str:
    status = fields.get(STATUS)
    shown = ", ".join(
        f"{_cut(name)}={_cut(value, other.get(name, ''))}"
        if name
        else _cut(value, other.get(name, ""))
        for name, value in fields.items()
        if value and name != STATUS
    )
    lacking = (
        f"no `{_cut(name)}`" if (name := next(iter(fields))) not in ("", STATUS) else "nothing"
    )
    if part == "arguments":
        tool = _cut(move.tool or "")
        call = f"`{tool}({shown})`" if shown else f"`{tool}` given {lacking}"
        return f"with {call}" + (f" in call {move.nth}" if move.nth > 1 else "")
    if part == "answer":
        turn = f" in turn {move.nth}" if move.nth > 1 else ""
        return (f"with the answer `{shown}`" if shown else f"with {lacking} in the answer") + turn
    if status == "requested":
        return f"with {_call(move)} requested but not seen to run"
    if status:
        return f"after {_call(move)} failed" + (f" with `{shown}`" if shown else "")
    if STATUS in fields:
        return f"after {_call(move)} succeeded"
    return f"after {_call(move)} returned " + (f"`{shown}`" if shown else lacking)


def _without_parting(passing: list[Path], failing: list[Path]) -> Iterator[str]:
    errors = Counter(_ending(path) for path in failing if path.trial.status == "error")
    for ending, number in errors.most_common(_MAX_GROUPS):
        yield f"{number} ended in {ending}; no earlier step stands out."
    passed_answers = {_answers(path) for path in passing}
    # A rejection that a passing trial also had is one that the test expects, or ignores.
    tolerated = {each.criteria for path in passing for each in _rejections(path, set())}
    judged_alike, judged_apart, rest = [], [], []
    for path in failing:
        if path.trial.status == "error":
            continue
        if not _rejections(path, tolerated):
            rest.append(path)
        elif _answers(path) and _answers(path) in passed_answers:
            judged_alike.append(path)
        else:
            judged_apart.append(path)
    if judged_alike:
        yield (
            f"Only the judge differs: {len(judged_alike)} failed with an answer that it passed "
            f"in another trial{_reason(_rejections(judged_alike[0], tolerated)[0])}"
        )
    if judged_apart:
        yield (
            f"No tool call sets {_trials(judged_apart)} apart. The answers vary in wording, and "
            f"the judge rejected {len(judged_apart)}"
            + _reason(_rejections(judged_apart[0], tolerated)[0])
        )
    if rest:
        yield _nothing_separates(passing, rest, passed_answers)


def _nothing_separates(
    passing: list[Path], failing: list[Path], passed_answers: Iterable[tuple[str | None, ...]]
) -> str:
    sides = f"{_trials(failing)} from the {len(passing)} that passed"
    text = f"Nothing in the recorded steps separates {sides}"
    if not all(path.is_whole for path in (*passing, *failing)):
        return f"{text}, but some steps were not recorded."
    if {_answers(path) for path in failing}.difference(passed_answers):
        return f"{text}, apart from the answers, which vary throughout."
    return f"{text}."


def _ending(path: Path) -> str:
    ending = "an agent error" if path.trial.error_kind == "agent" else f"a {path.trial.error_kind}"
    under_way = [step.name for step in path.trial.steps if step.status == "open" and step.name]
    return f"{ending} during `{_cut(under_way[-1])}`" if under_way else ending


def _answers(path: Path) -> tuple[str | None, ...]:
    return tuple(step.text for move, step in path.steps.items() if move.tool is None)


def _rejections(path: Path, tolerated: set[str]) -> list[Judgement]:
    rejected = (each for each in path.trial.judgements if not each.passed)
    return [each for each in rejected if each.criteria not in tolerated]


def _reason(rejection: Judgement) -> str:
    return f' ("{_cut(rejection.reasoning, width=160)}").' if rejection.reasoning else "."


def _trials(paths: list[Path]) -> str:
    return f"{len(paths)} failing trial{'s' if paths[1:] else ''}"


def _call(move: Move) -> str:
    name = f"`{_cut(move.tool or '')}`"
    return name if move.nth == 1 else f"call {move.nth} of {name}"


def _cut(text: str, other: str = "", width: int = _VALUE_WIDTH) -> str:
    """The part of a long text in which it first differs from `other`."""
    text = scrub(text)
    if len(text) <= width:
        return text
    differs_at = next((at for at, each in enumerate(text) if each != other[at : at + 1]), 0)
    start = 0 if differs_at < width * 2 // 3 else min(differs_at - width // 3, len(text) - width)
    return (
        ("…" if start else "")
        + text[start : start + width]
        + ("…" if text[start + width :] else "")
    )
