"""Finds what a trace may be missing, which answers that could change, and the cure."""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kensa.capture.mirror import unreadable_provider
from kensa.capture.model_request import ABANDONED
from kensa.capture.patches import failed_patches
from kensa.capture.trial_sink import TrialSink
from kensa.records.plan import Marker
from kensa.records.settings import Settings
from kensa.traces.calls import CAPTURED
from kensa.traces.tool_calls import OUTPUT_TOOL
from kensa.traces.totals import Totals
from kensa.traces.unseen_calls import find_unseen_calls
from kensa.wire.registry import may_ask_for_tools

Aspect = Literal["tools", "turns", "tokens", "cost"]

NEVER_AWAITED = (
    "case.run was never awaited, so the agent did not run. "
    "The harness is async: write `output = await case.run(kensa_run)`."
)
UNCONSUMED = (
    "The harness returned an iterator or stream that has not been consumed, so the agent has not "
    "finished. Read it to its end first, as in `list(case.run(kensa_run))`."
)
_EVERYTHING: tuple[Aspect, ...] = ("tools", "turns", "tokens", "cost")
_TOTALS: tuple[Aspect, ...] = ("turns", "tokens", "cost")
_TRUST = "If that I/O hides nothing, say so with @pytest.mark.kensa(trust_trace=True)."


@dataclass(frozen=True)
class Hole:
    code: str
    reason: str
    affects: tuple[Aspect, ...] = _EVERYTHING


def unseen_call_hole(name: str | None) -> Hole:
    return Hole(
        "unseen_call",
        f"A request's history holds a call of {name or 'a tool'} that neither the case nor a "
        "captured reply supplied. If a cache served that turn, switch it off during evals. If it "
        "is an example in the prompt, say so with @pytest.mark.kensa(trust_trace=True).",
        (),
    )


class TraceSnapshot:
    """The agent's spans at one moment. What can change with no new span is read afresh."""

    def __init__(self, sink: TrialSink, settings: Settings, marker: Marker) -> None:
        self.revision = sink.log.revision
        self.totals = Totals(sink.log.spans("agent"), settings)
        self._sink = sink
        self._settings = settings
        self._marker = marker

    def holes(self) -> Iterator[Hole]:
        """The most basic first."""
        yield from (Hole("unfinished_run", reason) for reason in self._unfinished())
        if missing := self._sink.remote and self._sink.remote.why_incomplete():
            yield Hole("remote_spans_missing", missing)
        yield from self._span_holes
        if self.late:
            yield Hole("late_work", self.late)
        for label in list(self._sink.unentered.values()):
            yield Hole(
                "helper_not_entered",
                f"The recording helper for {label} was called but never entered, so it recorded "
                "nothing. Use it in a `with` statement, or as a decorator.",
            )
        for library, error in failed_patches.items() if not self._marker.trust_trace else ():
            yield Hole(
                "patch_failed",
                f"Kensa could not hook this version of {library} ({error}), so calls through it go "
                "unseen. Upgrade kensa-runner. If the agent does not use that library, say so with "
                "@pytest.mark.kensa(trust_trace=True).",
            )
        if provider := unreadable_provider():
            yield Hole(
                "unreadable_provider",
                f"The tracer provider {provider} takes no span processor, so Kensa cannot see its "
                "spans. During evals, use opentelemetry.sdk.trace.TracerProvider, or none.",
            )
        yield from (
            Hole("unrecorded_reply", gap, ("tools",)) for gap in self.totals.calls.tool_gaps
        )
        if not self._marker.trust_trace:
            yield from self._io_holes()
            if self.unseen_calls:
                yield unseen_call_hole(self.unseen_calls[0])

    @cached_property
    def unseen_calls(self) -> list[str | None]:
        """Holes for their own names alone, since a prompt's examples look just the same."""
        if self._marker.trust_trace:
            return []
        supplied = [call for run in self._sink.ownership.runs for call in run.supplied]
        return find_unseen_calls(self.totals.spans, self.totals.calls, supplied)

    def why_unknown(self, aspect: Aspect) -> Hole | None:
        if hole := next((each for each in self.holes() if aspect in each.affects), None):
            return hole
        totals = self.totals
        usage_cure = (
            'For a Chat Completions stream, pass stream_options={"include_usage": True} and read '
            "it to its end; for record_llm_call, pass input_tokens= and output_tokens=."
        )
        if aspect == "tokens" and (call := totals.without_usage):
            return Hole(
                "no_usage", f"A call to {call.model or 'a model'} has no usage. {usage_cure}"
            )
        if aspect == "cost" and (unpriced := totals.first_unpriced):
            reason, cure = unpriced.reason, unpriced.cure
            said = f"{reason[0].upper()}{reason[1:]}. {cure} known_cost_usd is the priced part."
            return Hole("unpriced", said)
        return None

    @cached_property
    def late(self) -> str | None:
        names = [span.name for span in self._sink.log.spans("late")]
        if not names and (strays := self._sink.log.spans("stray")):
            # An unknown thread's other spans may be anyone's, such as a fixture's server's.
            calls = Totals(strays, self._settings).calls
            names = [f"tool {tool.name}" for tool in calls.tools]
            names += [f"model call {turn.model}" for turn in (*calls.turns, *calls.rejected)]
        if not names:
            return None
        return (
            f"The agent began {names[0]!r} after case.run had returned. "
            "Have kensa_run wait for the agent's threads, tasks and streams before it returns."
        )

    def _unfinished(self) -> Iterator[str]:
        if not self._sink.ownership.runs:
            yield "No case.run has finished. Call `case.run(kensa_run)` before reading the trace."
        for run in self._sink.ownership.unfinished_runs():
            if run.unawaited:
                yield NEVER_AWAITED
            elif run.returned_ns is None:
                yield "case.run has not finished. Read the trace after it returns."
            elif run.unobservable:
                yield (
                    f"The harness returned a {run.unobservable}, whose progress Kensa cannot see. "
                    "Return a list, or a generator such as `(piece for piece in pieces)`."
                )
            else:
                yield UNCONSUMED

    @cached_property
    def _span_holes(self) -> list[Hole]:
        for span in reversed(self.totals.spans):  # The innermost says the most.
            if span.end_ns is None:
                if span.attributes.get(CAPTURED):
                    cure = "Read the model's stream to its end before checking the trace."
                else:
                    cure = "End it, or have kensa_run wait for the work that it covers."
                return [Hole("open_span", f"The span {span.name!r} is still open. {cure}")]
            if span.attributes.get(ABANDONED):
                return [
                    Hole(
                        "abandoned_stream",
                        f"The agent abandoned the stream of {span.name!r} before the model had "
                        "finished. Have it read each stream to its end.",
                        ("tools", "tokens", "cost"),
                    )
                ]
            if span.dropped_attributes:
                return [
                    Hole(
                        "dropped_attributes",
                        f"OpenTelemetry dropped {span.dropped_attributes:,} of the attributes of "
                        f"{span.name!r}. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT.",
                    )
                ]
        return []

    def _io_holes(self) -> Iterator[Hole]:
        for where in dict.fromkeys(self.unread_models()):
            yield Hole(
                "unread_route",
                f"The agent reached {where} by a route that Kensa cannot read. Make that request "
                "inside `with kensa.record_llm_call(...)`, and wrap the tools that it may ask for "
                f"in kensa.record_tool_call. {self._cure_for_child(where)} {_TRUST}",
                _EVERYTHING if may_ask_for_tools(where) else _TOTALS,
            )
        did, elsewhere = self._sink.io.first, self._cure_elsewhere()
        if did and self.totals.is_empty:
            yield Hole(
                "empty_trace",
                f"The trace is empty, although the agent {did}. {elsewhere}Wrap its tools in "
                f"kensa.record_tool_call and its model calls in kensa.record_llm_call. {_TRUST}",
            )
        elif did and not self.totals.saw_model:
            yield Hole(
                "no_model_call",
                f"The agent {did}, and no model call was seen. "
                f"{elsewhere}Wrap its model calls in kensa.record_llm_call. {_TRUST}",
                _TOTALS,
            )
        if self._sink.remote and (tool := self._sink.remote.foreign_tool()):
            yield Hole(
                "foreign_trace",
                f"The remote agent sent a span of the tool {tool} under another trace id, while "
                "this was the only trial at work. Have the service pass the trace context on to "
                "its threads and sub-agents. If the span is of other traffic, say so with "
                "@pytest.mark.kensa(trust_trace=True).",
            )
        calls = self.totals.calls
        own_tools = [call for call in calls.tools if not call.is_only_watched]
        is_listed = any(server.tool_names for server in list(self._sink.mcp_servers))
        shows_tools = (
            own_tools or is_listed or not all(map(OUTPUT_TOOL.fullmatch, calls.offered_tools))
        )
        if (unexplained := self._sink.io.unexplained) and not shows_tools:
            yield Hole(
                "unexplained_io",
                f"The agent {unexplained}, and the trace shows no tool at all: none offered, asked "
                f"for or recorded. {elsewhere}Wrap its tools in kensa.record_tool_call. "
                f"{_TRUST}",
                ("tools",),
            )

    def _cure_for_child(self, where: str) -> str:
        if where.partition("/")[0].removesuffix(":443") in self._sink.io.tunnels:
            return "The gateway reads HTTP/1.1 there if that host is in `model_hosts`."
        if self._sink.has_gateway:
            return "The gateway sees only a client that follows HTTPS_PROXY and HTTP_PROXY."
        return "If a child process or a native client made it, pass --gateway."

    def _cure_elsewhere(self) -> str:
        """For an agent that may be in another process. It leads into the cure by hand."""
        if tunnels := list(self._sink.io.tunnels):
            cure = (
                f"The gateway did not read the connection to {', '.join(tunnels[:5])}. If a model "
                "or an MCP server is there, add that host to `model_hosts` in [tool.kensa]."
            )
        elif self._sink.io.started_process and self._sink.has_gateway:
            cure = "If the child calls a model, its client must follow HTTPS_PROXY and HTTP_PROXY."
            if self.totals.saw_model:
                cure = f"A child's tools show only if it offers them to its model. {cure}"
        elif self._sink.io.started_process:
            cure = "If the child calls a model, pass --gateway to capture that."
        elif self._sink.remote:
            cure = "A remote agent must have model or tool spans, at a --remote-agent URL."
        else:
            cure = "If that is a remote agent, name it with --remote-agent URL."
        return f"{cure} Otherwise: "

    def unread_models(self) -> list[str]:
        """Those that the agent reached while no model span was there to account for it."""
        if not (contacts := list(self._sink.io.model_contacts)):
            return []
        starts, ends = self._cover
        unread = (
            where
            for at_ns, where in contacts
            if not starts
            or (
                at_ns is not None
                and (not (before := bisect.bisect_right(starts, at_ns)) or ends[before - 1] < at_ns)
            )
        )
        return list(unread)

    @cached_property
    def _cover(self) -> tuple[list[int], list[float]]:
        """When each recorded model call began, and the latest end up to it."""
        calls = self.totals.calls
        captured = {span.span_id for span in self.totals.spans if span.attributes.get(CAPTURED)}
        periods = sorted(
            (call.start_ns, call.end_ns or float("inf"))
            for call in (*calls.turns, *calls.embeddings, *calls.rejected)
            if captured.isdisjoint(call.span_ids)
        )
        ends = itertools.accumulate((end for _, end in periods), max)
        return [start for start, _ in periods], list(ends)
