"""What the normaliser finds in spans: each model call and tool call, counted once."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kensa.traces.tool_names import ToolName, tool_name

# Kensa's own spans are in the OTel GenAI dialect, with these additions.
WARM_UP = "warm_up"
"""An operation that, like an embedding, is spend and no turn."""
CAPTURED = "kensa.captured"
"""True on a span made by HTTP capture, whose facts outrank an instrumentor's."""
RECORDED = "kensa.recorded"
"""True on a recording helper's span: the user's own statement, so what it omits is no gap."""
CONTROLLED = "kensa.controlled"
"""True on the span of a tool that the test mocks or watches."""
MOCKED = "kensa.mocked"
"""True if a mock answered, and the real tool did not run."""
IN_CHILD = "kensa.in_child"
"""True if a watch saw the call in a child process, where Kensa cannot answer one."""
RESULT_CLASS = "kensa.result_class"
"""Of a function's result that is no plain data: "module:Class", with "[]" for a list of them."""
ERROR_CLASSES = "kensa.error_classes"
"""The class of what a function raised, and then its bases, each as "module:Class"."""
MCP_SERVER = "kensa.mcp.server"
"""On a call that was read from MCP itself: the server's name, which is empty if it gave none."""
MCP_OUTCOME = "kensa.mcp.outcome"
"""The `result` or the `error` of that call, as the server sent it."""
CONTINUES = "kensa.continues"
"""The id of the span of this call's earlier round, which was answered with a question."""
REJECTED = "kensa.rejected"
"""True on an attempt that the provider refused or never answered: no turn, and it costs 0."""
REPLAYED = "kensa.replayed"
"""True on a model call that a recording answered: it has its cost, and is no spend."""
RECORDED_WAIT_NS = "kensa.recorded_wait_ns"
"""When a replayed call began and ended, back when it was live."""
WAITED_MS = "kensa.waited_ms"
FIRST_TOKEN_MS = "kensa.first_token_ms"
"""Both are counted from the request. A replayed call has those of its recording."""
ASKED_MODEL = "kensa.asked_model"
"""On a captured call whose model a variant changed: the one that the agent believes it used."""
COST_USD = "kensa.cost_usd"
UNKNOWN_CALLS = "kensa.unknown_calls"
"""The types in a reply that may be calls, and that Kensa does not know."""
UNSEEN_CALLS = "kensa.unseen_calls"
"""The calls in a request's history that no captured reply had asked for."""
CALL_KEY = "kensa.key"
"""In a message's part: what pairs a call with its result, where its id does not."""
APPROVAL = "approval_request_id"
"""In a hosted call: the id under which the model had asked for it, before it was approved."""
OFFERED_TOOLS = "kensa.offered_tools"
CACHE_WRITE_1H_TOKENS = "kensa.usage.cache_write_1h_tokens"
WEB_SEARCHES = "kensa.usage.web_searches"

# Finish reasons, in lower case, as each API spells them.
FILTERED = frozenset(
    {"content_filter", "content-filter", "content_filtered", "guardrail_intervened", "refusal"}
    | {"safety", "recitation", "blocklist", "prohibited_content", "spii", "model_armor"}
)
CUT_SHORT = frozenset(
    {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
)

Agents = tuple[str, ...]
"""The outermost first. An agent with no name is an empty string."""


def innermost(agents: Agents) -> str | None:
    return agents[-1] or None if agents else None


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage:
    """Input includes cached tokens, and output includes reasoning."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class ModelCall:
    span_ids: tuple[str, ...]
    """Every span that saw this call, the most trusted first."""
    start_ns: int
    end_ns: int | None
    provider: str | None = None
    host: str | None = None
    path: str = ""
    model: str | None = None
    request_model: str | None = None
    usage: Usage | None = None
    reported_cost_usd: float | None = None
    """What the user said that it cost."""
    estimated_cost_usd: float | None = None
    """What another tracing tool worked out."""
    text: str | None = None
    error: str | None = None
    finish_reasons: tuple[str, ...] = ()
    agents: Agents = ()

    @property
    def agent(self) -> str | None:
        return innermost(self.agents)


@dataclass(frozen=True, kw_only=True, slots=True)
class ToolCall:
    name: str
    arguments: Any = None
    result: Any = None
    status: Literal["ok", "error", "requested", "denied"] = "ok"
    """`requested` if a model asked for it and it was never seen to run, and `denied` if it was
    refused at approval."""
    id: str | None = None
    mocked: bool = False
    turn: int | None = field(default=None, compare=False)
    """In a trial: during which call of the harness it ran, or else was asked for, from 1."""
    has_arguments: bool = field(default=True, repr=False)
    """False if they were not recorded, which is not the same as None."""
    has_result: bool = field(default=True, repr=False)
    added_arguments: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """What a watched or mocked function was given beside what the model sent."""
    span_ids: tuple[str, ...] = field(default=(), repr=False)
    namespace: str | None = field(default=None, repr=False)
    """What the API gave beside its name. An MCP server's begins with `mcp__`."""
    alias: ToolName | None = field(default=None, repr=False)
    """What the agent calls an MCP tool, if that is not its own name and server."""
    shown: Any = field(default=None, repr=False, compare=False)
    """The result as a later request gave it to the model, unparsed."""
    shown_ns: int | None = field(default=None, repr=False, compare=False)
    is_hosted: bool = field(default=False, repr=False, compare=False)
    """True if the model's provider ran it."""
    is_only_watched: bool = field(default=False, repr=False)
    """Only a mock or a watch saw it, so it does not show that other tools would be seen."""
    requested_by: str | None = field(default=None, repr=False)
    """The first span id of the model call that asked for it."""
    start_ns: int = field(default=0, repr=False)
    end_ns: int | None = field(default=None, repr=False)
    asked_ns: int | None = field(default=None, repr=False, compare=False)
    """When the model call that asked for it began."""
    answered_ns: int | None = field(default=None, repr=False, compare=False)
    """When its result was sent to the model."""
    may_have_run: bool | None = field(default=None, repr=False, compare=False)
    """Of a call that is not known to have run: what an approval or a watch shows, if anything."""
    agents: Agents = field(default=(), repr=False, compare=False)

    @property
    def agent(self) -> str | None:
        """The one that asked for it or, if no model did, in whose work it ran."""
        return innermost(self.agents)

    @property
    def has_run(self) -> bool:
        """A call of a tool that the agent lacks is an `error`, though nothing ran."""
        return self.status in ("ok", "error") and self.may_have_run is not False

    @property
    def tool(self) -> ToolName:
        tool = tool_name(self.name, self.namespace)
        return replace(tool, alias=self.alias) if self.alias else tool

    @property
    def server(self) -> str | None:
        """Its MCP server, namespace or toolset."""
        return self.tool.server


@dataclass(frozen=True, kw_only=True, slots=True)
class Calls:
    """Each list is in start order."""

    turns: list[ModelCall]
    embeddings: list[ModelCall]
    rejected: list[ModelCall]
    tools: list[ToolCall]
    output_calls: list[ToolCall]
    """Calls that only carry a structured answer, such as Pydantic AI's `final_result`."""
    offered_tools: frozenset[str]
    tool_gaps: list[str]
    """Each reason, with its cure, why `tools` may be missing a call."""
    tool_doubt: str | None
    """Why `tools` is likely, but not sure, to be whole, with the cure."""
    user_input: str | None
    final_output: str | None
    may_hide_mcp: bool = False
    """Whether an unrecorded reply is from an API that can call an MCP server's tools itself."""
    span_agents: dict[str, Agents] = field(default_factory=dict, compare=False)

    @property
    def model_calls(self) -> list[ModelCall]:
        return [*self.turns, *self.embeddings, *self.rejected]

    @property
    def agents(self) -> list[str]:
        """In order of first call."""
        calls: list[ModelCall | ToolCall] = [*self.model_calls, *self.tools]
        calls.sort(key=lambda call: call.start_ns)
        return list(dict.fromkeys(call.agent for call in calls if call.agent))
