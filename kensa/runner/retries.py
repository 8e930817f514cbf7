"""Decides whether a trial's attempt is its last, and if not, how the next one runs."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from kensa.records.control import TrialEnded, TrialSpec
from kensa.records.events import Warned
from kensa.records.replay import ALL_LIVE, ReplayPolicy
from kensa.records.trial import TrialId
from kensa.results.state import RunState
from kensa.traces.repeats import replies_in

_FIRST_RETRY_S = 0.5
# A provider that asks for longer has a quota problem, and waiting would look like a hang.
_MAX_RETRY_AFTER_S = 600.0
_STORED_CONVERSATION = Warned(
    code="stored_conversation",
    message="A conversation, file or cache that the provider stores cannot go on from a "
    "recording, so each such trial ran again from its start, live.",
)


class Retry(NamedTuple):
    spec: TrialSpec
    wait_s: float = 0.0
    is_counted: bool = True
    """Whether it is reported as a retry, and uses one up."""
    warning: Warned | None = None


class Retries:
    def __init__(self, state: RunState, logs: Path | None) -> None:
        self._state, self._logs = state, logs
        self._only_live: set[TrialId] = set()

    def after(self, spec: TrialSpec, ended: TrialEnded) -> Retry | None:
        if ended.trial.miss and ended.trial.miss.code == "stored_conversation":
            self._only_live.add(ended.id)
            live = replace(spec, replay=None)
            return Retry(live, is_counted=False, warning=_STORED_CONVERSATION)
        fault, retries = ended.fault, self._state.retries[ended.id]
        if not fault or fault.remedy != "retry" or retries >= self._state.request.settings.retries:
            return None
        if fault.retry_after_s is None:
            return Retry(spec, min(_FIRST_RETRY_S * 2.0**retries, 30.0))
        too_long = fault.retry_after_s > _MAX_RETRY_AFTER_S
        return None if too_long else Retry(spec, fault.retry_after_s)

    def going_on(self, spec: TrialSpec) -> TrialSpec:
        """A trial that was cut short goes on from the recording of the replies that it paid for.

        So its checks see all that the agent did, and no reply is drawn or paid for twice.
        """
        lost, policy = self._state.lost_attempts.get(spec.id), spec.replay
        # A replay or a probe asks what follows from one recording, and cannot be given another.
        if not lost or (policy and not policy.goes_live("agent")):
            return spec
        paid = [each for each in lost if replies_in(each.steps)]
        if paid and self._logs and spec.id not in self._only_live:
            policy = ReplayPolicy(
                log=paid[-1].log and str(self._logs / paid[-1].log),
                on_miss=ALL_LIVE,
                is_paced=True,
                was_cut_off=True,
                is_own_attempt=True,
                answers_tools=bool(policy and policy.answers_tools),
            )
        return replace(spec, replay=policy, lost_attempts=tuple(each.steps for each in lost))
