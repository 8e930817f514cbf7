"""Orders go down from runner to host to trial process, and news comes back. Neither is stored."""

from typing import Literal

from kensa.records.base import Record, Tagged
from kensa.records.edits import RequestEdit
from kensa.records.events import Hinted, Request, TrialMoved, Warned
from kensa.records.plan import PlannedCase
from kensa.records.replay import ReplayPolicy
from kensa.records.run import Notice
from kensa.records.script import Script
from kensa.records.trial import Fault, Purpose, Step, Trial, TrialId
from kensa.records.variants import Variant

FileVersion = bytes | dict[str, tuple[bytes, bool]] | None
"""A file's content; a folder's files, each with whether it is a program; or None for neither."""


class Collect(Tagged, frozen=True, kw_only=True):
    """The first order to a host."""

    request: Request
    root: str
    """The project's folder, on the host's machine."""
    broken_files: dict[str, Trial] = {}
    """Files that hung or crashed an earlier host, each with its error. They are left alone."""
    terminal: tuple[int, int] | None = None
    """The descriptors on which a debugger talks to the user."""
    variant: Variant | None = None
    files: dict[str, FileVersion] = {}
    """The variant's version of each."""
    offline: bool = False
    """True if no model request may be sent outside a trial."""

    @property
    def place(self) -> int:
        """Of its variant among the run's, from 0."""
        return self.request.variants.index(self.variant) if self.variant else 0


class Serve(Tagged, frozen=True, kw_only=True):
    """The first order to a spawned trial process."""

    collect: Collect
    status: str
    only: TrialId | None
    """The one trial to collect, or None for a process that is reused."""
    file: str


class Keep(Tagged, frozen=True, kw_only=True):
    """The first order to the process that holds the run fixtures."""

    collect: Collect
    trials: list[TrialId]
    """Between them, these need every run fixture that the run does."""
    folder: str


class RunValue(Record, frozen=True, kw_only=True):
    """What a run fixture gave, or why it gave nothing."""

    json: str = "null"
    problem: str | None = None
    skipped: bool = False


class EarlierTools(Record, frozen=True, kw_only=True):
    """The tools that an earlier run offered or called."""

    source: str
    """How a message names that run."""
    names: list[str]
    has_calls: bool = True
    """False for a baseline file, which lists only those that were offered."""
    lost: list[str] | None = None
    """Of a run before the last that passed: the names that no later run had. Only those count."""


class TrialSpec(Record, frozen=True, kw_only=True):
    """A trial as an experiment orders it."""

    id: TrialId
    purpose: Purpose = "measure"
    """Only `measure` enters a verdict."""
    replay: ReplayPolicy | None = None
    edits: tuple[RequestEdit, ...] = ()
    """Applied after those of its variant."""
    script: Script | None = None
    """In an audit: what a stand-in does in place of the agent."""
    earlier_tools: tuple[EarlierTools, ...] = ()
    lost_attempts: tuple[list[Step], ...] = ()
    """The steps of each attempt that was cut short before its checks."""


class StartTrial(Tagged, frozen=True, kw_only=True):
    spec: TrialSpec
    slot: int
    log: str | None
    """Where to write the trial's events, if anywhere."""
    run_values: dict[str, RunValue] = {}
    secrets: list[str] = []
    """Those that other processes of the run have learned. Host and trial mask them too."""

    @property
    def id(self) -> TrialId:
        return self.spec.id


class Prepare(Tagged, frozen=True, kw_only=True):
    """These trials come next, so their processes may start and collect. It replaces the last."""

    ids: list[TrialId]


class StopTrials(Tagged, frozen=True, kw_only=True):
    pass


class Finish(Tagged, frozen=True, kw_only=True):
    pass


class Collecting(Tagged, frozen=True, kw_only=True):
    file: str


class CollectedCase(Tagged, frozen=True, kw_only=True):
    case: PlannedCase
    indices: list[int]
    """The trials that were selected."""
    outcome: Trial | None = None
    """Set for a file that failed or was skipped as it was collected."""
    run_fixtures: list[str] = []
    """The key of each that it needs."""


class Collected(Tagged, frozen=True, kw_only=True):
    cases: list[CollectedCase]
    files: dict[str, str] = {}
    isolation: Literal["fork", "spawn", "reuse"] | None = None
    shared_fixtures: list[str] = []
    warnings: list[Notice] = []
    filtered: bool = False
    """True if -k, or an option of pytest's, left a test out."""


class Refused(Tagged, frozen=True, kw_only=True):
    """pytest did not accept its arguments."""

    message: str = ""
    """Empty if pytest printed the reason instead."""


class Kept(Tagged, frozen=True, kw_only=True):
    key: str | None
    """None once every run fixture has been tried."""
    value: RunValue


class TrialLaunched(Tagged, frozen=True, kw_only=True):
    id: TrialId
    pid: int


class TrialBegan(Tagged, frozen=True, kw_only=True):
    """The process is past start-up, so the trial's own time runs from now."""


class Throttled(Tagged, frozen=True, kw_only=True):
    id: TrialId


class SecretLearned(Tagged, frozen=True, kw_only=True):
    secret: str


class StorageFailed(Tagged, frozen=True, kw_only=True):
    message: str


class TrialEnded(Tagged, frozen=True, kw_only=True):
    id: TrialId
    trial: Trial
    fault: Fault | None = None
    abandoned: bool = False
    """True if it was stopped on the runner's order, and so has no outcome."""
    start_up_s: float = 0.0
    """From its order until its process was ready for it."""
    cpu_s: float = 0.0
    starved_s: float = 0.0
    """How long it waited for a core."""
    imported: list[str] = []
    """The modules that it had to import itself."""
    secrets: list[str] = []
    """Those that its own texts held. The host masks them in what it printed, and tells nobody."""


class HostExited(Tagged, frozen=True, kw_only=True):
    """Made by the link, when a host's channel closes."""

    how: str
    output: str = ""
    lost: list[TrialId] = []
    """The trials that went with it. The pool fills this in."""


Order = Collect | Serve | Keep | StartTrial | Prepare | StopTrials | Finish
News = (
    Collecting
    | Collected
    | Refused
    | Kept
    | TrialLaunched
    | TrialBegan
    | TrialMoved
    | Throttled
    | SecretLearned
    | StorageFailed
    | TrialEnded
    | Warned
    | Hinted
    | HostExited
)
