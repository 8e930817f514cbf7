"""What one trial did, and how it ended."""

from collections.abc import Callable
from typing import Any, Literal

from kensa.records.base import Record
from kensa.records.blame import Blame
from kensa.records.replay import Miss
from kensa.records.unread import Unread
from kensa.records.variants import VariantUse
from kensa.records.work import Work

Status = Literal["pass", "fail", "skip", "error"]
Purpose = Literal["measure", "confirm", "probe", "mutant"]
ErrorKind = Literal[
    "agent",
    "provider",
    "test",
    "setup",
    "teardown",
    "collection",
    "trace",
    "judge",
    "replay",
    "timeout",
    "crash",
]


class CaseId(Record, frozen=True, order=True, array_like=True):
    """Stored as a list, so its fields keep their order."""

    test: str
    case: str
    params: str
    """The ids of the test's other parameters."""
    variant: str | None = None
    """None is the one variant of a plain run."""

    @property
    def identity(self) -> tuple[str, ...]:
        """What stored digests are taken of, such as a suite's fingerprint."""
        own = (self.test, self.case, self.params)
        return own if self.variant is None else (*own, self.variant)

    def under(self, variant: str | None) -> "CaseId":
        return CaseId(self.test, self.case, self.params, variant)


class TrialId(Record, frozen=True, kw_only=True):
    test: str
    case: str
    params: str = ""
    variant: str | None = None
    index: int

    @property
    def key(self) -> CaseId:
        return CaseId(self.test, self.case, self.params, self.variant)

    @property
    def eval_key(self) -> CaseId:
        """The same under every variant."""
        return self.key.under(None)


class Message(Record, frozen=True, kw_only=True):
    """Part of what a model was sent."""

    role: str
    text: str | None = None
    """None for a tool's result that was sent as that tool's own step shows it."""
    tool: str | None = None


class Brief(Record, frozen=True, array_like=True):
    """A tool call in little room: short values as they are, and a digest of each long one."""

    name: str
    status: Literal["ok", "error", "requested", "denied", "open"]
    arguments: Any
    result: Any


class Step(Record, frozen=True, kw_only=True):
    """One thing that happened in a trial, cut to a bound. Steps are in start order."""

    kind: Literal["input", "model", "tool", "span", "output"]
    """`input` and `output` frame each call of the harness; `span` is any other span."""
    name: str = ""
    depth: int = 0
    """How many steps enclose this one in the span tree."""
    agents: list[str] = []
    """The agent whose step it is, after those that it worked for. One with no name is empty."""
    start_ms: float | None = None
    duration_ms: float | None = None
    text: str | None = None
    """What the user or the model said, what the harness returned, or why the step failed."""
    arguments: Any = None
    result: Any = None
    status: Literal["ok", "error", "requested", "denied", "open"] = "ok"
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    sent: list[Message] = []
    """What a model's request added to the conversation. Earlier steps hold the rest."""
    offered_tools: list[str] | None = None
    """None unless they differ from those of the request before."""
    brief: Brief | None = None
    """Of a tool call whose arguments or result were cut."""
    omitted_calls: list[Brief] = []
    """The tool calls among the steps that were left out after this one."""
    mocked: bool = False
    """True for a tool call that a mock answered."""
    replayed: bool = False
    """True for a model call that a recording answered."""


class Judgement(Record, frozen=True, kw_only=True):
    criteria: str
    passed: bool
    reasoning: str = ""
    evidence: list[str] = []
    model: str | None = None
    error: str | None = None
    forced_by: str | None = None
    """`--no-judge` or `KENSA_JUDGE_RESULT=...`, if no model was asked."""
    level: str | None = None
    """The one that a grade chose. A grade that was given counts as passed."""


class FailedCheck(Record, frozen=True, kw_only=True):
    """The check on the trace that a failed trial's assertion rested on."""

    check: str
    """Such as `exclude` or `executed.include`."""
    tools: list[str] = []
    """Those that decided it: the missing ones of `include`, the called ones of `exclude`."""


class FailedAt(Record, frozen=True, kw_only=True, omit_defaults=True):
    """How far a failed trial got, and the forbidding check that stopped it, if one did."""

    place: tuple[int, ...] = ()
    """The number of the test's statement and then of the row's check. Empty if unknown."""
    broke: str | None = None
    """Such as `not_called`, or `limit` for a comparison in Python."""
    tools: tuple[str, ...] = ()


class Fault(Record, frozen=True, kw_only=True):
    """Why a trial is an error."""

    kind: ErrorKind
    code: str | None = None
    """Which fault of its kind, such as `unread_route`. Code branches on this, never on wording."""
    message: str
    remedy: Literal["retry", "fix"] | None = None
    """`retry` after a model API's 429 or 5xx; `fix` for a missing or wrong key."""
    retry_after_s: float | None = None


class Evidence(Record, frozen=True, kw_only=True):
    """What a trial's trace shows. Whatever is unknown is None, never zero."""

    tools: list[str] | None = None
    llm_turns: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    agent_costs_usd: dict[str, float | None] = {}
    """Of the calls that were seen, by their agent. An empty name holds those of no known agent."""
    judge_cost_usd: float | None = 0.0
    user_cost_usd: float | None = 0.0
    """What a simulated user cost."""
    known_spend_usd: float = 0.0
    """The priced calls of agent, judge and simulated user together, unless replayed."""
    cached_calls: int = 0
    """The model calls, by any of those, that a recording answered."""
    live_calls: int = 0
    unread: Unread | None = None
    """If set, there may have been more live calls, and more spend."""
    saved_usd: float | None = 0.0
    """What the cached calls would have cost."""
    miss: Miss | None = None
    """The first request that its recording could not serve."""
    unpriced: list[str] = []
    """Why some spend is unknown, such as "'my-model' has no price"."""
    duration_ms: float | None = None
    steps: list[Step] = []
    omitted_steps: int = 0
    prompt_digests: list[str] = []
    """Of each system prompt that the agent sent."""
    tool_digests: dict[str, str] = {}
    """Of each tool's definition, by its name."""
    first_request: str | None = None
    """Under a variant: a digest of the agent's first request to a model."""
    variant_use: VariantUse | None = None
    """Under a variant, if the agent ran."""
    work: Work | None = None
    """Of a trial that had a workspace, or whose commands or skills were checked."""
    judgements: list[Judgement] = []
    scores: dict[str, bool | float] = {}
    warnings: list[str] = []
    warning_codes: list[str] = []
    """Of Kensa's own warnings, which come first, in the same order."""


class Trial(Evidence, frozen=True, kw_only=True):
    index: int
    status: Status
    error_kind: ErrorKind | None = None
    error_code: str | None = None
    failed_check: FailedCheck | None = None
    failed_at: FailedAt | None = None
    """Of a trial whose status is `fail`. Earlier releases stored none."""
    suspect_tool: str | None = None
    """Of a failed trial: the tool that its check names, or whose differences go with failure."""
    message: str | None = None
    detail: str | None = None
    """The traceback, or the stack of a trial that hung or crashed."""
    line: int | None = None
    """The line at which it failed: of `file` if that is set, else of the test's file."""
    file: str | None = None
    """The case file, if one of its row's checks failed."""
    properties: dict[str, Any] = {}
    """From pytest's `record_property`."""
    output: str | None = None
    """The head and tail of what the trial printed."""
    wall_ms: float = 0.0
    shared_setup_ms: float = 0.0
    """Time in session- and module-scoped fixtures."""
    slow_fixtures: list[str] = []
    """The session fixtures that took over a second."""
    retries: int = 0
    retry_cost_usd: float | None = 0.0
    """What its earlier attempts had cost, apart from the replies that this one took over."""
    log: str | None = None
    """The name of its JSONL in the run's folder."""
    log_run: str | None = None
    """In a merged run: the shard whose folder that is."""
    blame: Blame | None = None
    """What `kensa blame` found. It is stored apart, and `kensa show -k` fills it in."""
    edit_blame: Blame | None = None
    """The same, of `kensa blame --against` or `--prompt`."""

    @property
    def findings(self) -> list[Blame]:
        return [each for each in (self.edit_blame, self.blame) if each]

    @property
    def answer(self) -> str | None:
        """What the harness last returned, as text."""
        return next((step.text for step in reversed(self.steps) if step.kind == "output"), None)


ReadWhole = Callable[[str, Trial], Trial]
"""Given a run's id and one of its trials, that trial with its steps uncut."""


def as_stored(run_id: str, trial: Trial) -> Trial:
    """The `ReadWhole` of whoever has no logs."""
    return trial
