"""Puts an audit into words, worst first, for every format alike. It gives no score."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field

from kensa.core.secrets import scrub
from kensa.core.text import count, dollars, printable
from kensa.records.audit import Audit, AuditedCase, Mutant, MutantKind
from kensa.records.run import Verdict
from kensa.reports import document as doc
from kensa.reports.wording import doubt, labels_of, line, listed

# The likeliest to matter first. A repeated look-up is most often harmless.
_GAPS: dict[MutantKind, str] = {
    "drop_change": "a missing change to {argument}",
    "change_argument": "a different {argument} in `{tool}`",
    "drop_call": "a missing call of `{tool}`",
    "add_call": "an unwanted call of `{tool}`",
    "wrong_answer": "another case's answer",
    "repeat_call": "a repeated call of `{tool}`",
}
_Survivor = tuple[AuditedCase, Mutant]


_SHOWN = 10
_REST = "in --html-report or --json"
_OUTCOME_TONES = {"caught": "pass", "survived": "fail"}


@dataclass(frozen=True)
class _Fix:
    where: str
    code: str | None
    """None if no one line would do."""

    def blocks(self) -> list[doc.Block]:
        code = [doc.Code(self.code, is_to_copy=True)] if self.code else []
        return [doc.Paragraph(self.where, "muted"), *code]


@dataclass(frozen=True)
class _Weakness:
    text: str
    fixes: list[_Fix] = field(default_factory=list)
    link: str = ""
    """To the mutants of the case that it is about, or of the first of several."""

    def section(self) -> doc.Section:
        blocks = [block for fix in self.fixes[:1] for block in fix.blocks()]
        if rest := [doc.Section(None, fix.blocks()) for fix in self.fixes[1:]]:
            blocks.append(_folded(count(len(rest), "more line"), rest))
        return doc.Section(doc.Heading(self.text, link=self.link), blocks)


def audit_view(audit: Audit) -> doc.Document:
    return _AuditView(audit).document()


class _AuditView:
    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self._every = [each for case in audit.cases for each in case.mutants]
        self._labels = labels_of([c.key for c in audit.cases] + [c.key for c in audit.unaudited])
        self._anchors = {case.key: f"eval-{n}" for n, case in enumerate(audit.cases, 1)}

    def document(self) -> doc.Document:
        audit = self.audit
        blind = [case for case in audit.cases if case.catches_nothing]
        idle = [each for each in self._survivors("do_nothing") if not each[0].catches_nothing]
        gaps = self._gaps()
        every = [
            ("Evals that catch nothing", "fail", [*map(self._blind, blind)]),
            (
                "Evals that a do-nothing agent passes",
                "flaky",
                [
                    _Weakness(self._name(c), [self._fix(c, m)], self._anchors[c.key])
                    for c, m in idle
                ],
            ),
            ("Gaps across the suite", "flaky", gaps),
            ("Only partly audited", "muted", list(self._partial())),
            ("Not audited", "muted", list(self._unaudited())),
        ]
        sections = [_section(*each) for each in every if each[2]]
        found = [
            f"{count(len(blind), 'eval')} {_s('catches', 'catch', blind)} nothing" * bool(blind),
            f"{len(idle):,} {'more ' * bool(blind)}{_s('passes', 'pass', idle)} a do-nothing agent"
            * bool(idle),
            count(len(gaps), "gap") * bool(gaps),
        ]
        headline = ", ".join(filter(None, found)) or "no mutant survived"
        if limited := sum(bool(case.limited and case.mutants) for case in audit.cases):
            headline += f", {count(limited, 'eval')} only partly audited"
        remarks = [doc.Paragraph(each, "muted") for each in self._remarks()]
        if any(each.fixes[1:] for each in gaps):
            hint = f"The line for each other case is {_REST}."
            remarks.append(doc.Paragraph(hint, "muted", doc.Priority.HINT))
        tone: Verdict = "fail" if audit.exit_code else "flaky" if sections else "pass"
        tried = doc.Heading("Every mutant", note=f"{len(self._every):,}", anchor="every-mutant")
        listing = doc.Section(tried, [*map(self._mutants, audit.cases)], doc.Priority.DETAIL)
        blocks = [*sections, listing]
        return doc.Document(
            blocks, doc.Headline("Audit", headline, tone), remarks, line(audit.run_id)
        )

    def _mutants(self, case: AuditedCase) -> doc.Section:
        rows = [
            [doc.Cell(e.outcome, _OUTCOME_TONES.get(e.outcome, "muted")), doc.Cell(line(e.change))]
            for e in case.mutants
        ]
        caught = sum(each.outcome == "caught" for each in case.mutants)
        note = f"trial {case.trial}: caught {caught} of {len(case.mutants)}{_untried(case)}"
        heading = doc.Heading(self._name(case), note=note, anchor=self._anchors[case.key])
        return doc.Section(heading, [doc.Table((), rows)])

    def _remarks(self) -> Iterator[str]:
        audit, mutants = self.audit, self._every
        spent = f", for {dollars(audit.known_spend_usd)}" if audit.known_spend_usd else ""
        tried = f"{count(len(mutants), 'mutant')} of {count(len(audit.cases), 'eval')}"
        yield line(f"Tried {tried} from run {audit.run_id}{spent}.")
        if audit.unread:
            yield doubt(audit.unread, "A tool")
        yield "A mutant is a passing trial with one thing broken. It survives if the eval passes."
        if untried := sum(case.untried for case in audit.cases):
            yield f"Not tried, since their trials are long: {count(untried, 'more mutant')}."
        if unjudged := sum(each.outcome == "unjudged" for each in mutants):
            cure = "" if audit.known_spend_usd else " `--judge` pays to ask it."
            yield f"Unjudged: only a judge could catch {count(unjudged, 'mutant')}.{cure}"
        if any(each.tool and each.outcome == "survived" for each in mutants):
            yield "List the tools that need no check as `audit_ignore` in [tool.kensa]."
        yield from (line(f"Warning: {each}") for each in audit.warnings)
        if audit.stop:
            yield line(f"Stopped early. {audit.stop.message}")

    def _name(self, case: AuditedCase) -> str:
        return self._labels[case.key]

    def _survivors(self, kind: MutantKind) -> list[_Survivor]:
        pairs = ((case, each) for case in self.audit.cases for each in case.mutants)
        return [pair for pair in pairs if (pair[1].kind, pair[1].outcome) == (kind, "survived")]

    def _blind(self, case: AuditedCase) -> _Weakness:
        if not case.mutants:
            return _Weakness(f"{self._name(case)}: no mutant could be tried")
        first = next((each for each in case.mutants if each.suggestion), case.mutants[0])
        said = f"{self._name(case)} passes even if the agent {line(first.change)}"
        said += f" (caught 0 of {len(case.mutants)}{_untried(case)})" if case.untried else ""
        return _Weakness(said, [self._fix(case, first)], self._anchors[case.key])

    def _gaps(self) -> list[_Weakness]:
        groups: defaultdict[tuple[MutantKind, str, str], list[_Survivor]] = defaultdict(list)
        for case in self.audit.cases:
            for each in (each for each in case.mutants if each.kind in _GAPS):
                groups[each.kind, each.tool or "", each.argument or ""].append((case, each))
        ranked = []
        for (kind, tool, argument), tried in sorted(groups.items()):
            if not (missed := [pair for pair in tried if pair[1].outcome == "survived"]):
                continue
            what = _GAPS[kind].format(
                tool=tool, argument=f"`{argument}`" if argument else "argument"
            )
            cases, missing = ({case.key for case, _ in pairs} for pairs in (tried, missed))
            if is_blind := len(missed) == len(tried):
                text = f"No eval notices {what} ({count(len(cases), 'case')})"
            else:
                verb = _s("misses", "miss", missing)
                text = f"{len(missing):,} of {count(len(cases), 'case')} {verb} {what}"
            fixes = list(dict.fromkeys(self._fix(*pair, named=True) for pair in missed))
            rank = (not is_blind, list(_GAPS).index(kind), -len(missing))
            ranked.append((rank, _Weakness(line(text), fixes, self._anchors[missed[0][0].key])))
        return [finding for _, finding in sorted(ranked, key=lambda each: each[0])]

    def _fix(self, case: AuditedCase, mutant: Mutant, *, named: bool = False) -> _Fix:
        place = line(case.place) + (f", for {self._name(case)}" if named else "")
        if (suggestion := mutant.suggestion) is None:
            return _Fix(
                f"No one line closes this at {place}. Check what it changes, or use a judge.", None
            )
        if suggestion.checks:
            ((name, value),) = suggestion.checks.items()
            return _Fix(f"Add to the checks at {place}:", _code(f"{name}: {_flow(value)}"))
        also = "".join(f", and {each}" for each in suggestion.needs)
        return _Fix(f"Add to the test at {place}{also}:", _code(suggestion.python))

    def _partial(self) -> Iterator[_Weakness]:
        remarks = defaultdict(list)
        for case in self.audit.cases:
            tried = "Only `do_nothing` was tried. " if case.mutants else ""
            limited = [tried + case.limited] if case.limited else []
            for each in [*limited, *case.notes]:
                remarks[each].append(self._name(case))
        return (_Weakness(line(f"{listed(names, 5)}: {each}")) for each, names in remarks.items())

    def _unaudited(self) -> Iterator[_Weakness]:
        reasons = defaultdict(list)
        for each in self.audit.unaudited:
            reasons[each.reason].append(self._labels[each.key])
        return (_Weakness(line(f"{listed(names, 5)}: {each}")) for each, names in reasons.items())


def _section(title: str, tone: doc.Tone, weaknesses: list[_Weakness]) -> doc.Section:
    blocks: list[doc.Block] = [each.section() for each in weaknesses[:_SHOWN]]
    if rest := [each.section() for each in weaknesses[_SHOWN:]]:
        hint = doc.Paragraph(f"… and {len(rest):,} more, {_REST}.", "muted", doc.Priority.HINT)
        blocks += [_folded(f"{len(rest):,} more", rest), hint]
    anchor = title.lower().replace(" ", "-")
    return doc.Section(doc.Heading(title, tone, note=f"{len(weaknesses):,}", anchor=anchor), blocks)


def _untried(case: AuditedCase) -> str:
    return f"; {case.untried:,} not tried" if case.untried else ""


def _folded(title: str, blocks: list[doc.Section]) -> doc.Section:
    return doc.Section(doc.Heading(title), blocks, doc.Priority.DETAIL)


def _s(one: str, many: str, things: Sized) -> str:
    return one if len(things) == 1 else many


def _code(text: str) -> str:
    return printable(scrub(text))


def _flow(value: object) -> str:
    """JSON on one line, which YAML reads too."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
