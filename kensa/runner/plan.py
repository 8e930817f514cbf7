"""Chooses a run's cases and orders its trials: round by round, so that a run cut short has
evidence on every case.
"""

import hashlib
import heapq
import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.records.control import Collected, CollectedCase, TrialSpec
from kensa.records.events import Request
from kensa.records.plan import PlannedCase, Shard
from kensa.records.provenance import Scope
from kensa.records.trial import CaseId, TrialId
from kensa.results.selection import idle_smoke_cases


@dataclass(frozen=True)
class Selection:
    cases: list[CollectedCase]
    fingerprint: str
    suite_size: int
    scope: Scope = field(default_factory=Scope)


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard must be I/N with I from 1 to N, such as 2/4, not {text!r}.")
    return Shard(index=int(found[1]), count=int(found[2]))


def select(collected: Collected, request: Request, root: Path) -> Selection:
    only = None if request.only is None else {key.under(None) for key in request.only}
    tags, ids = set(request.tags), set(request.case_ids)
    unknown = ids - {each.case.id for each in collected.cases}
    if unknown and not any(map(_may_hide_cases, collected.cases)):
        raise UsageError(
            f"--case {min(unknown)!r}: no case has that id. Check it, the paths and -k."
        )
    by_tag_alone = tags and not ids and only is None and not collected.filtered
    skipped = [
        each.case.file for each in collected.cases if by_tag_alone and _is_skipped_file(each)
    ]
    wanted = [
        each
        for each in collected.cases
        if _may_hide_cases(each)
        or each.case.file in skipped
        or (
            (not tags or not tags.isdisjoint(each.case.tags))
            and (not ids or each.case.id in ids)
            and (only is None or each.case.eval_key in only or _file_key(each) in only)
        )
    ]
    filtered = collected.filtered or only is not None or len(wanted) < len(collected.cases)
    if request.skips_smoke:
        is_broken = any(each.outcome and each.outcome.status == "error" for each in wanted)
        named = [*request.settings.paths, *ids]
        idle = idle_smoke_cases([each.case for each in wanted], named, is_broken=is_broken)
        wanted = [each for each in wanted if each.case.key not in idle]
    suite = [replace(each, case=replace(each.case, position=n)) for n, each in enumerate(wanted)]
    # By identity, not by position: a set or a plugin may order cases differently on each machine.
    by_identity = sorted(suite, key=lambda each: each.case.key)
    identities = [(each.case.key.identity, each.case.configured_trials) for each in by_identity]
    digest = hashlib.sha256(msgspec.json.encode([identities, sorted(collected.files.items())]))
    if shard := request.shard:
        # A case's variants stay together, so that they meet the same machine and the same hour.
        evals = list(dict.fromkeys(each.case.eval_key for each in by_identity))
        share = set(evals[shard.index - 1 :: shard.count])
        suite = [each for each in suite if each.case.eval_key in share]
    scope = Scope(
        paths=[
            Path(os.path.relpath(root / each, root)).as_posix() for each in request.settings.paths
        ],
        filtered=filtered,
        skipped_files=skipped,
    )
    size = sum(each.case.is_eval for each in wanted)
    return Selection(suite, digest.hexdigest()[:16], size, scope=scope)


def _may_hide_cases(each: CollectedCase) -> bool:
    return each.outcome is not None and each.outcome.status == "error"


def _is_skipped_file(each: CollectedCase) -> bool:
    return each.case.key == _file_key(each) and not _may_hide_cases(each)


def _file_key(each: CollectedCase) -> CaseId:
    """The key under which a file that was broken stood in for all its cases."""
    return CaseId(each.case.file, each.case.file, "")


def in_rounds(trials: Iterable[tuple[PlannedCase, int]]) -> Iterator[TrialId]:
    # Serial trials go last in their round, so that the others are drained only once for them.
    rounds = sorted(trials, key=lambda each: (each[1], each[0].marker.serial))
    for (_, index), alike in itertools.groupby(rounds, lambda t: (t[0].eval_key, t[1])):
        # Variants take turns to go first, since the later may find the provider's cache warm.
        variants = deque(alike)
        variants.rotate(1 - index - variants[0][0].position // len(variants))
        yield from (case.trial_id(index) for case, _ in variants)


@dataclass(frozen=True, slots=True)
class Pending:
    spec: TrialSpec
    alone: bool

    @property
    def id(self) -> TrialId:
        return self.spec.id


class Schedule:
    def __init__(self) -> None:
        self._ready: deque[Pending] = deque()
        self._waiting: list[tuple[float, int, Pending]] = []
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._ready) + len(self._waiting)

    def peek(self, now: float) -> Pending | None:
        while self._waiting and self._waiting[0][0] <= now:
            self._ready.appendleft(heapq.heappop(self._waiting)[2])
        return self._ready[0] if self._ready else None

    def pop(self) -> Pending:
        return self._ready.popleft()

    def upcoming(self, most: int) -> list[TrialId]:
        """The next few, up to one that must run alone."""
        ready = itertools.takewhile(lambda each: not each.alone, self._ready)
        return [each.id for each in itertools.islice(ready, most)]

    def extend(self, further: Iterable[Pending]) -> None:
        self._ready.extend(further)

    def put_back(self, pending: Pending, not_before: float) -> None:
        heapq.heappush(self._waiting, (not_before, next(self._arrivals), pending))

    def next_due(self) -> float | None:
        return self._waiting[0][0] if self._waiting else None
