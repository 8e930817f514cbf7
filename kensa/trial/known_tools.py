"""The tools that a trial knows of, and why a check of absence might not mean what it says."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from kensa.capture.helpers import decorated_tools
from kensa.capture.trial_sink import TrialSink
from kensa.traces.calls import ToolCall
from kensa.traces.dialects.values import as_dict, first, first_text
from kensa.traces.offers import offered_in
from kensa.traces.tool_calls import OUTPUT_TOOL
from kensa.traces.tool_names import (
    Name,
    ToolName,
    has_prefix,
    holds_words,
    is_respelt,
    may_be_hosted,
    near_patterns,
    pattern_of,
    plain,
    snake_case,
    spelt,
    tool_name,
)
from kensa.traces.totals import Totals
from kensa.trial.inventory import Inventory
from kensa.trial.near_misses import (
    has_suffix,
    is_regex_for,
    nearest,
    tails_of,
)
from kensa.trial.tool_sources import ToolSources

FINAL_ANSWER = "final_answer"
DECLARE = "add it to known_tools in [tool.kensa]"
_OF_SERVER = re.compile(r"(?:mcp__)?(?P<server>[^*]{1,200}?)(?:(?:__|[.:/])(?P<rest>[\w*-]+))?")


class Slip(NamedTuple):
    code: str
    problem: str
    """The rest of a sentence that begins with the check."""


class KnownTools:
    """As of one snapshot of the trace."""

    def __init__(self, sources: ToolSources, sink: TrialSink, totals: Totals) -> None:
        self.sources, self.sink, self.totals = sources, sink, totals
        self.calls = totals.calls
        self._called = list(dict.fromkeys(call.tool for call in self.calls.tools))

    def fits(self, name: Name, tool: ToolName) -> bool:
        """A server's name stands for its tools, unless some tool has that name itself."""
        if tool.answers_to(name) or self._is_title(name, tool):
            return True
        if any(self.fits(name, listed) for listed in self._unsent.get(tool, ())):
            return True
        return tool.belongs_to(name) and not any(
            each.bare == name
            for each in (*self._called, *self.offers)
            if each in self._called or self.offers[each] is not None
        )

    def _is_title(self, name: Name, tool: ToolName) -> bool:
        """Whether an MCP server, or a tool object such as CrewAI's, gives the tool that title."""
        if replace(tool, alias=None) in self._titles.get(name, ()):
            return True
        if not (isinstance(name, str) and name.istitle() and is_respelt(name, tool.bare)):
            return False
        return name in self._inventory.named and name not in self.calls.offered_tools

    @cached_property
    def _titles(self) -> dict[Name, list[ToolName]]:
        titles: dict[Name, list[ToolName]] = {}
        for server in list(self.sink.mcp_servers):
            for name, tool in server.tool_names.items():
                if title := first_text(as_dict(tool.get("annotations")) | tool, "title"):
                    titles.setdefault(title, []).append(name)
        return titles

    @cached_property
    def _unsent(self) -> dict[ToolName, list[ToolName]]:
        """The MCP tools that a request may mean, if it names no server and none got it."""
        has_run = {call.tool for call in self.calls.tools if call.status == "ok"}
        asked = (tool for tool in self._called if tool.server is None and tool not in has_run)
        listed = [tool for tool in self._listed if tool.server]
        return {tool: [t for t in listed if plain(t.bare) == plain(tool.bare)] for tool in asked}

    def is_watched(self, name: Name) -> bool:
        return any(name in names for names in self.sources.watched)

    def is_instrumented(self, name: Name) -> bool:
        """Whether a tool of that name is decorated, watched or mocked."""
        watched = {each for names in self.sources.watched for each in names}
        tools = (each for each in self._recorded | watched if self.fits(name, tool_name(each)))
        return any(each in watched or self.leaves_span(each) for each in tools)

    def is_loaded(self, function: str) -> bool:
        return function in self._inventory.called

    def leaves_span(self, name: str) -> bool:
        """Whether each run of a tool of that name would."""
        return name in self._observed or self.is_decorated(name)

    def is_decorated(self, name: str) -> bool:
        """Another agent's decorated function, such as a test's stub, may have the same name."""
        return name in decorated_tools(self.sink) and not self._inventory.has_unrecorded(name)

    @cached_property
    def _inventory(self) -> Inventory:
        inventory = Inventory()
        inventory.add_unreachable_tools()
        return inventory

    def name_slip(self, name: Name, written: Sequence[str]) -> Slip | None:
        """Why a tool that was called, or `written` as text, may be the one that the check meant."""
        if any(self.fits(name, tool) for tool in self._called):
            return None
        if not isinstance(name, str) or pattern_of(name):
            if self.is_in_trial(name):
                return None
            return self._server_slip(name) or self._pattern_slip(name)
        if other := self._recorded_otherwise(name):
            return Slip(
                "misspelt_tool",
                f"names {name!r}, and that function's call was recorded as {other!r}. Write "
                f"{other!r}, or give name={name!r} to watch or mock.",
            )
        if meant := self._behind_prefix(name):
            return Slip(
                "misspelt_tool",
                f"names {name!r}, and the model asked for {meant!r}, which may be that tool behind "
                "a prefix. No server got the call. Write the name that the model used.",
            )
        if self.is_in_trial(name):
            return None
        if name in self.calls.agents:
            return Slip(
                "misspelt_tool",
                f"names {name!r}, which is no tool, but an agent that took part. To forbid that, "
                f"write `{name!r} not in kensa_trace.agents`. If it is also a tool, {DECLARE}.",
            )
        # Where a server's own name has an underscore, nothing shows where its tool's name begins.
        prefixed = (t.written for t in self._called if t.is_mcp and "__" not in t.written)
        meant = next((each for each in prefixed if each.endswith(f"_{name}")), None)
        if not meant and name in self.sources.functions:
            return self._function_slip(name)
        slip = (
            self._server_slip(name)
            or self._misspelt(name, meant, written)
            or self._pattern_slip(name)
        )
        return slip or self._renamed(name, self._called)

    def _function_slip(self, name: str) -> Slip | None:
        """A project's function is a known name, unless a called tool may be that function."""
        if not self._called:
            return None
        uses, functions = self.sources.uses_of(name), self.sources.functions
        for tool in self._called:
            if any(is_respelt(title, tool.bare) for title in uses.titles):
                said = f"names the function {name!r}, which the agent has as {tool.written!r}."
                return Slip("misspelt_tool", f"{said} That tool was called. Write its name.")
        possible = [t for t in self._called if t.bare not in functions or t.bare in uses.callers]
        meant = next((t.written for t in possible if snake_case(name) in tails_of(t.bare)), None)
        if not uses.is_used:  # Any tool may have taken the place of one that nothing uses.
            possible = self._called
        if meant := meant or next((t.written for t in possible if has_suffix(t.bare, name)), None):
            return self._misspelt(name, meant)
        if uses.is_used:  # Hand-offs, and a server's or a provider's tools, are no such function.
            own = (t for t in possible if not (t.is_mcp or may_be_hosted(t.written)))
            possible = [tool for tool in own if not tool.bare.startswith("transfer_to_")]
        return self._renamed(name, possible)

    def _server_slip(self, name: Name) -> Slip | None:
        """A name or a pattern that gives a called tool's server nearly the right name."""
        if not (isinstance(name, str) and (parts := _OF_SERVER.fullmatch(name))):
            return None
        given, rest = parts["server"], parts["rest"] or "*"
        if any(tool.server == given for tool in self._in_trial):
            return None
        for tool in self._called:
            if not (tool.server and tool_name(tool.bare).answers_to(rest)):
                continue
            is_part = holds_words(tool.server, given)
            is_part = is_part or (bool(parts["rest"]) and holds_words(given, tool.server))
            if is_part or nearest(given, [tool.server], 0.9):
                return Slip(
                    "misspelt_tool",
                    f"names {name!r}, and no server calls itself {given!r}. Did you mean "
                    f"'{tool.server}.{rest}'? {tool.bare!r} of that server was called. Correct "
                    f"the name or, if that is another server, {DECLARE}.",
                )
        return None

    def _pattern_slip(self, name: Name) -> Slip | None:
        """A pattern that misses a called tool only by its syntax, a prefix, case or a typo."""
        text, pattern = spelt(name), pattern_of(name)
        near = list(near_patterns(name))
        for tool in self._called:
            if pattern and tool.bare in self.sources.functions and self._is_defined(name):
                continue  # Each has a function of its own.
            is_elsewhere = tool.server is not None and "__" in text and tool.server not in text
            if isinstance(name, str) and is_regex_for(name, tool.written):
                cure = f"Only `*` is special in text. In Python, write re.compile({text!r})."
            elif (pattern and any(map(pattern.search, tails_of(tool.bare)))) or (
                any(map(tool.answers_to, near)) and not self._is_defined(name) and not is_elsewhere
            ):
                cure = f"Correct the pattern or, if that is another tool, {DECLARE}."
            else:
                continue
            said = f"names {text!r}, which fits no tool that the agent is known to have."
            return Slip("misspelt_tool", f"{said} {tool.written!r} was called. {cure}")
        return None

    def _behind_prefix(self, name: str) -> str | None:
        """A request that no server got, and that may be for the MCP tool of that name."""
        own = {tool.bare for tool in self._listed if self.fits(name, tool)}
        own -= self.calls.offered_tools
        servers = {tool.server for tool in self._listed} - {None}
        unsent = (c.name for c in self.calls.tools if not (c.span_ids or c.server in servers))
        return next((each for each in unsent if any(has_prefix(each, n) for n in own)), None)

    def doubts(self, names: Sequence[Name]) -> Iterator[Slip]:
        """About names that pass, since no tool like them was called."""
        unknown = [name for name in names if not self.is_in_trial(name)]
        others = [tool.bare for tool in self._in_trial] if unknown else []
        near = {n: meant for n in unknown if (meant := nearest(spelt(n), others, 0.8))}
        offered = [name for name in self.calls.offered_tools if not OUTPUT_TOOL.fullmatch(name)]
        is_blind = bool(offered and names) and len(unknown) == len(names)
        for name in [name for name in near if not self._is_defined(name)]:
            is_blind = False
            said = f"names {spelt(name)!r}, which the model was not offered."
            yield Slip("misspelt_tool", f"{said} Did you mean {near[name]!r}?")
        if is_blind and not any(map(self._is_defined, names)):
            said = "names no tool that the agent is known to have, so nothing could fail it."
            yield Slip("unknown_tool", f"{said} Correct the name or, if it is right, {DECLARE}.")

    def ends_run(self, call: ToolCall) -> bool:
        """smolagents' own last call gets no result. Had it failed, the model would be told."""
        return call.name == FINAL_ANSWER and call.name not in self.sources.functions

    @property
    def _recorded(self) -> set[str]:
        return decorated_tools(self.sink) | self._observed

    @cached_property
    def _observed(self) -> set[str]:
        served = {name for server in self.sink.read_servers() for name in server.tools}
        return served | {call.name for call in self.calls.tools if call.span_ids}

    @cached_property
    def offers(self) -> dict[ToolName, Any]:
        """Each offered tool's schema, or None."""
        described: list[Any] = [offer.decode() for offer in list(self.sink.log.offers) if offer]
        keys = ("gen_ai.tool.definitions", "ai.prompt.tools")
        offers = offered_in(described or [first(s.attributes, *keys) for s in self.totals.spans])
        named = {tool_name(name): None for name in sorted(self.calls.offered_tools)}
        return named | offers | self._listed

    @cached_property
    def _listed(self) -> dict[ToolName, Any]:
        """The schema of each tool that an MCP server has listed, or None."""
        return {
            name: first(tool, "inputSchema", "input_schema")
            for server in list(self.sink.mcp_servers)
            for name, tool in server.tool_names.items()
        }

    @cached_property
    def _in_trial(self) -> list[ToolName]:
        names = {*self._recorded, *self.sources.settings.known_tools}
        names |= {call.name for call in self.calls.output_calls}
        return [*self._called, *self.offers, *map(tool_name, sorted(names))]

    def is_in_trial(self, name: Name) -> bool:
        watched = (tool_name(each) for names in self.sources.watched for each in names)
        if any(t.answers_to(name) or t.belongs_to(name) for t in (*self._in_trial, *watched)):
            return True
        if any(self._is_title(name, tool) for tool in self._in_trial):
            return True
        declared = self.sources.settings.known_tools
        return any(tool_name(spelt(name)).answers_to(each) for each in declared)

    def _is_defined(self, name: Name) -> bool:
        pattern, functions = pattern_of(name), self.sources.functions
        return any(map(pattern.search, functions)) if pattern else name in functions

    def _recorded_otherwise(self, name: str) -> str | None:
        others = {each for names in self.sources.watched if name in names for each in names}
        is_offered = name in self.calls.offered_tools

        def may_be_it(call: ToolCall) -> bool:
            return call.name in others and not (is_offered and call.requested_by)

        return next((call.name for call in self.calls.tools if may_be_it(call)), None)

    def _misspelt(self, name: str, meant: str | None, written: Sequence[str] = ()) -> Slip | None:
        own = tool_name(name)
        called = [*self._called, *map(tool_name, written)]
        if own.server and any(tool.server == own.server for tool in self._in_trial):
            called = [tool for tool in called if tool.server in (None, own.server)]
        names = [each for tool in called for each in (tool.written, tool.bare)]
        # At 0.8, `refund_order` would be taken for `find_order`.
        meant = meant or nearest(name, names, 0.9)
        meant = meant or next((n for n in names if holds_words(n, name)), None)
        meant = meant or next((n for n in names if holds_words(name, n)), None)
        if meant is None:
            return None
        if own.server:
            meant = next(
                (f"{t.server}.{t.bare}" for t in called if t.server and t.bare == meant), meant
            )
        return Slip(
            "misspelt_tool",
            f"names {name!r}, which is no tool that the agent is known to have. Did you mean "
            f"{meant!r}? It was called. Correct the name or, if it is another tool, {DECLARE}.",
        )

    def _renamed(self, name: str, called: list[ToolName]) -> Slip | None:
        for earlier in self.sources.earlier:
            before = [tool_name(each) for each in earlier.names]
            if not any(tool_name(each).answers_to(name) for each in earlier.lost or earlier.names):
                continue
            old = {tool.bare for tool in before}
            offered = {tool.bare for tool in self.offers}
            for tool in called:
                is_old = tool.bare in old or any(map(tool.answers_to, earlier.names))
                is_old = is_old or any(map(tool.belongs_to, earlier.names))
                if not is_old and (earlier.has_calls or tool.bare in offered):
                    return Slip(
                        "renamed_tool",
                        f"names {name!r}, which the agent had in {earlier.source} and is not known "
                        f"to have now. It called {tool.written!r}, which is new since then. If the "
                        f"tool was renamed, write its new name. If not, {DECLARE}.",
                    )
        return None
