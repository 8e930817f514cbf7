"""The tools that a trial knows of, and why a check of absence might not mean what it says."""

import builtins
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from kensa.capture.helpers import decorated_tools
from kensa.capture.trial_sink import TrialSink
from kensa.traces.calls import ToolCall
from kensa.traces.dialects.tool_spans import is_python_call
from kensa.traces.dialects.values import as_dict, first, first_text
from kensa.traces.offers import offered_in
from kensa.traces.prompts import SYSTEM_ROLES, said_in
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
from kensa.traces.written_calls import Form, Written, find_written, writes_call
from kensa.traces.written_commands import is_identifier
from kensa.trial.filters import spelt_out
from kensa.trial.inventory import Inventory
from kensa.trial.near_misses import (
    has_suffix,
    is_regex_for,
    nearest,
    tails_of,
    unfit_value,
    unknown_key,
    unknown_result_key,
)
from kensa.trial.signatures import schema_of, with_defaults
from kensa.trial.tool_sources import ToolSources

_FINAL_ANSWER = "final_answer"
_DECLARE = "add it to known_tools in [tool.kensa]"
_OF_SERVER = re.compile(r"(?:mcp__)?(?P<server>[^*]{1,200}?)(?:(?:__|[.:/])(?P<rest>[\w*-]+))?")
# A prompt asks for these to mark the parts of a reply, whatever functions the project has.
_REPLY_TAG = re.compile(
    r"<(?:code|(?:final_)?answer|think(?:ing)?|thought|reasoning|plan|re(?:sponse|ply|sult)|output)>"
)


class Slip(NamedTuple):
    code: str
    problem: str
    """The rest of a sentence that begins with the check."""


class KnownTools:
    """As of one snapshot of the trace."""

    def __init__(self, sources: ToolSources, sink: TrialSink, totals: Totals) -> None:
        self._sources, self._sink, self._totals = sources, sink, totals
        self._calls = totals.calls
        self._called = list(dict.fromkeys(call.tool for call in self._calls.tools))

    def fits(self, name: Name, tool: ToolName) -> bool:
        """A server's name stands for its tools, unless some tool has that name itself."""
        if tool.answers_to(name) or self._is_title(name, tool):
            return True
        if any(self.fits(name, listed) for listed in self._unsent.get(tool, ())):
            return True
        return tool.belongs_to(name) and not any(
            each.bare == name
            for each in (*self._called, *self._offers)
            if each in self._called or self._offers[each] is not None
        )

    def _is_title(self, name: Name, tool: ToolName) -> bool:
        """Whether an MCP server, or a tool object such as CrewAI's, gives the tool that title."""
        if replace(tool, alias=None) in self._titles.get(name, ()):
            return True
        if not (isinstance(name, str) and name.istitle() and is_respelt(name, tool.bare)):
            return False
        return name in self._inventory.named and name not in self._calls.offered_tools

    @cached_property
    def _titles(self) -> dict[Name, list[ToolName]]:
        titles: dict[Name, list[ToolName]] = {}
        for server in list(self._sink.mcp_servers):
            for name, tool in server.tool_names.items():
                if title := first_text(as_dict(tool.get("annotations")) | tool, "title"):
                    titles.setdefault(title, []).append(name)
        return titles

    @cached_property
    def _unsent(self) -> dict[ToolName, list[ToolName]]:
        """The MCP tools that a request may mean, if it names no server and none got it."""
        has_run = {call.tool for call in self._calls.tools if call.status == "ok"}
        asked = (tool for tool in self._called if tool.server is None and tool not in has_run)
        listed = [tool for tool in self._listed if tool.server]
        return {tool: [t for t in listed if plain(t.bare) == plain(tool.bare)] for tool in asked}

    def is_watched(self, name: Name) -> bool:
        return any(name in names for names in self._sources.watched)

    def is_instrumented(self, name: Name) -> bool:
        """Whether a tool of that name is decorated, watched or mocked."""
        watched = {each for names in self._sources.watched for each in names}
        tools = (each for each in self._recorded | watched if self.fits(name, tool_name(each)))
        return any(each in watched or self.leaves_span(each) for each in tools)

    def leaves_span(self, name: str) -> bool:
        """Whether each run of a tool of that name would."""
        return name in self._observed or self._is_decorated(name)

    def _is_decorated(self, name: str) -> bool:
        """Another agent's decorated function, such as a test's stub, may have the same name."""
        return name in decorated_tools(self._sink) and not self._inventory.has_unrecorded(name)

    @cached_property
    def _inventory(self) -> Inventory:
        inventory = Inventory()
        inventory.add_unreachable_tools()
        return inventory

    def name_slip(self, name: Name) -> Slip | None:
        """Why a tool that was called may be the one that the check meant."""
        if any(self.fits(name, tool) for tool in self._called):
            return None
        if not isinstance(name, str) or pattern_of(name):
            if self._is_in_trial(name):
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
        if self._is_in_trial(name):
            return None
        # Where a server's own name has an underscore, nothing shows where its tool's name begins.
        prefixed = (t.written for t in self._called if t.is_mcp and "__" not in t.written)
        meant = next((each for each in prefixed if each.endswith(f"_{name}")), None)
        if not meant and name in self._sources.functions:
            return self._function_slip(name)
        slip = self._server_slip(name) or self._misspelt(name, meant) or self._pattern_slip(name)
        return slip or self._renamed(name, self._called)

    def _function_slip(self, name: str) -> Slip | None:
        """A project's function is a known name, unless a called tool may be that function."""
        if not self._called:
            return None
        uses, functions = self._sources.uses_of(name), self._sources.functions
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
                    f"the name or, if that is another server, {_DECLARE}.",
                )
        return None

    def _pattern_slip(self, name: Name) -> Slip | None:
        """A pattern that misses a called tool only by its syntax, a prefix, case or a typo."""
        text, pattern = spelt(name), pattern_of(name)
        near = list(near_patterns(name))
        for tool in self._called:
            is_elsewhere = tool.server is not None and "__" in text and tool.server not in text
            if isinstance(name, str) and is_regex_for(name, tool.written):
                cure = f"Only `*` is special in text. In Python, write re.compile({text!r})."
            elif (pattern and any(map(pattern.search, tails_of(tool.bare)))) or (
                any(map(tool.answers_to, near)) and not self._is_defined(name) and not is_elsewhere
            ):
                cure = f"Correct the pattern or, if that is another tool, {_DECLARE}."
            else:
                continue
            said = f"names {text!r}, which fits no tool that the agent is known to have."
            return Slip("misspelt_tool", f"{said} {tool.written!r} was called. {cure}")
        return None

    def _behind_prefix(self, name: str) -> str | None:
        """A request that no server got, and that may be for the MCP tool of that name."""
        own = {tool.bare for tool in self._listed if self.fits(name, tool)}
        own -= self._calls.offered_tools
        servers = {tool.server for tool in self._listed} - {None}
        unsent = (c.name for c in self._calls.tools if not (c.span_ids or c.server in servers))
        return next((each for each in unsent if any(has_prefix(each, n) for n in own)), None)

    def doubts(self, names: Sequence[Name]) -> Iterator[Slip]:
        """About names that pass, since no tool like them was called."""
        unknown = [name for name in names if not self._is_in_trial(name)]
        others = [tool.bare for tool in self._in_trial] if unknown else []
        near = {n: meant for n in unknown if (meant := nearest(spelt(n), others, 0.8))}
        offered = [name for name in self._calls.offered_tools if not OUTPUT_TOOL.fullmatch(name)]
        is_blind = bool(offered and names) and len(unknown) == len(names)
        for name in [name for name in near if not self._is_defined(name)]:
            is_blind = False
            said = f"names {spelt(name)!r}, which the model was not offered."
            yield Slip("misspelt_tool", f"{said} Did you mean {near[name]!r}?")
        if is_blind and not any(map(self._is_defined, names)):
            said = "names no tool that the agent is known to have, so nothing could fail it."
            yield Slip("unknown_tool", f"{said} Correct the name or, if it is right, {_DECLARE}.")

    def argument_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        problem = unknown_key(wanted, *self._arguments_of(name))
        return Slip("unknown_argument", problem) if problem else None

    def value_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        schemas, recorded = self._arguments_of(name)
        problem = unfit_value(wanted, schemas, [*map(spelt_out, recorded)], "arguments")
        return Slip("unknown_argument", problem) if problem else None

    def _arguments_of(self, name: Name | None) -> tuple[list[Any], list[Any]]:
        """The schemas of the tools of that name, and the arguments of their calls."""

        def is_meant(tool: ToolName) -> bool:
            return name is None or self.fits(name, tool)

        calls = [call for call in self._calls.tools if is_meant(call.tool)]
        offers = {tool: schema for tool, schema in self._offers.items() if is_meant(tool)}
        schemas, described = [*offers.values()], {tool.bare for tool in self._offers}
        schemas += [None for call in calls if call.tool.bare not in described][:1]
        # Any wider name also means tools that were not called, whose functions are unknown.
        is_one = isinstance(name, str) and all(
            call.tool.bare == tool_name(name).bare for call in calls
        )
        if is_one and not any(schemas):
            signatures = [self._signatures(call) for call in {c.name: c for c in calls}.values()]
            if signatures and all(signatures):
                schemas = [schema for each in signatures for schema in each]
        return schemas, [call.arguments for call in calls]

    def _signatures(self, call: ToolCall) -> list[Any]:
        """The schemas of the decorated, watched or mocked functions that could take this call."""
        functions = list(self._sink.tool_functions.get(call.name, {}).values())
        given = as_dict(call.arguments).keys()
        schemas = filter(None, map(schema_of, functions))
        return [s for s in schemas if s["additionalProperties"] or given <= s["properties"].keys()]

    def as_it_ran(self, call: ToolCall, wanted: Any) -> ToolCall:
        """With those arguments of a filter that the call left to their defaults."""
        if not isinstance(wanted := spelt_out(wanted), Mapping) or is_python_call(call.arguments):
            return call
        if all(
            k in as_dict(call.arguments) and not isinstance(v, Mapping) for k, v in wanted.items()
        ):
            return call
        own = (call.tool.server, call.tool.bare)
        offered = [s for tool, s in self._offers.items() if s and (tool.server, tool.bare) == own]
        added = {"properties": {key: {"default": v} for key, v in call.added_arguments.items()}}
        definitions = {k: v for each in offered for k, v in as_dict(each.get("$defs")).items()}
        schemas = [added, *self._signatures(call), *offered]
        return replace(call, arguments=with_defaults(wanted, call.arguments, schemas, definitions))

    def result_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        calls = (c for c in self._calls.tools if name is None or self.fits(name, c.tool))
        problem = unknown_result_key(wanted, [spelt_out(call.result) for call in calls])
        return Slip("unknown_argument", problem) if problem else None

    def written(self, name: Name) -> Written | None:
        """Where the model wrote a tool of that name, at a time when a run would leave no trace."""
        pattern, bare = pattern_of(name), tool_name(spelt(name)).bare
        words = snake_case(bare)

        def is_it(each: Written) -> bool:
            if pattern:
                return " " not in each.name and tool_name(each.name).answers_to(name)
            if bare not in each.name:
                return each.is_shaped and snake_case(each.name) == words
            return each.name == name or tool_name(each.name).bare == bare

        def may_be_tool(each: Written) -> bool:
            # A pattern also fits the fields and other words around the tools that a prompt lists.
            is_weak = each.form is Form.LOOSE or (not each.is_shaped and self._lists_functions)
            if not (each.is_variable or (pattern and is_weak)):
                return True
            return self._is_tool(each) or each.name in self._sources.functions

        found = (w for w in self._written if is_it(w) and not self._is_seen(w) and may_be_tool(w))
        return next((w for w in found if not (w.inside and self.fits(name, w.inside.tool))), None)

    @cached_property
    def written_tools(self) -> list[Written]:
        """The calls in replies' text that are of the agent's tools, and would leave no trace."""
        calls = (
            each
            for each in self._written
            if each.is_shaped or (each.form is Form.CODE and self._is_plainly_code(each.name))
        )
        unseen = (each for each in calls if not (each.inside or self._is_seen(each)))
        tools = {w.name: w for w in unseen if w.form is Form.DECLARED or self._is_tool(w)}
        return list(tools.values())

    @property
    def written_replies(self) -> list[str]:
        """The whole text of each reply that holds code, or something in the shape of a call."""
        return [turn.text for turn in self._calls.turns if turn.text and writes_call(turn.text)]

    def is_managed_agent(self, name: str) -> bool:
        """smolagents lists one to the model as a function, though it has none."""
        return f"def {name}(task: str" in self._prompts[0] and name not in self._sources.functions

    def ends_run(self, call: ToolCall) -> bool:
        """smolagents' own last call gets no result. Had it failed, the model would be told."""
        return call.name == _FINAL_ANSWER and call.name not in self._sources.functions

    @property
    def wrote_code(self) -> bool:
        return any(each.is_shaped and not self._is_seen(each) for each in self._written)

    @property
    def _recorded(self) -> set[str]:
        return decorated_tools(self._sink) | self._observed

    @cached_property
    def _observed(self) -> set[str]:
        served = {name for server in self._sink.read_servers() for name in server.tools}
        return served | {call.name for call in self._calls.tools if call.span_ids}

    @cached_property
    def _written(self) -> list[Written]:
        return find_written(self._calls)

    def _is_seen(self, written: Written) -> bool:
        names = {written.name, tool_name(written.name).bare, snake_case(written.name)}
        since = [ns for own, ns in self._sources.watched.items() if not names.isdisjoint(own)]
        if since and min(since) <= written.at_ns:
            return True
        return any(map(self._is_decorated if since else self.leaves_span, names))

    def _is_plainly_code(self, name: str) -> bool:
        """Whether it could not be in code by chance, as `read` or `search` could."""
        return is_identifier(name) or f"def {name}(" in self._prompts[0]

    @cached_property
    def _lists_functions(self) -> bool:
        return re.search(r"\bdef \w+\(", self._prompts[0]) is not None

    def _is_tool(self, written: Written) -> bool:
        if (name := written.name) == _FINAL_ANSWER or hasattr(builtins, name):
            return False
        if name in self._calls.offered_tools or name in self._sources.settings.known_tools:
            return True
        system, everything = self._prompts
        if f"def {name}(" in system:
            return True
        is_other = written.is_variable or _REPLY_TAG.match(written.quote)
        return not is_other and name in everything and name in self._sources.functions

    @cached_property
    def _prompts(self) -> tuple[str, str]:
        """The system prompts; and those with what the user said."""
        ids = {turn.span_ids[0] for turn in self._calls.turns}
        said = [e for span in self._totals.spans if span.span_id in ids for e in said_in(span)]
        system = "\n".join({str(each.value) for each in said if each.role in SYSTEM_ROLES})
        return system, "\n".join({system, *(str(e.value) for e in said if e.role == "user")})

    @cached_property
    def _offers(self) -> dict[ToolName, Any]:
        """Each offered tool's schema, or None."""
        described: list[Any] = [offer.decode() for offer in list(self._sink.log.offers) if offer]
        keys = ("gen_ai.tool.definitions", "ai.prompt.tools")
        offers = offered_in(described or [first(s.attributes, *keys) for s in self._totals.spans])
        named = {tool_name(name): None for name in sorted(self._calls.offered_tools)}
        return named | offers | self._listed

    @cached_property
    def _listed(self) -> dict[ToolName, Any]:
        """The schema of each tool that an MCP server has listed, or None."""
        return {
            name: first(tool, "inputSchema", "input_schema")
            for server in list(self._sink.mcp_servers)
            for name, tool in server.tool_names.items()
        }

    @cached_property
    def _in_trial(self) -> list[ToolName]:
        names = {*self._recorded, *self._sources.settings.known_tools}
        names |= {call.name for call in self._calls.output_calls}
        return [*self._called, *self._offers, *map(tool_name, sorted(names))]

    def _is_in_trial(self, name: Name) -> bool:
        watched = (tool_name(each) for names in self._sources.watched for each in names)
        if any(t.answers_to(name) or t.belongs_to(name) for t in (*self._in_trial, *watched)):
            return True
        if any(self._is_title(name, tool) for tool in self._in_trial):
            return True
        declared = self._sources.settings.known_tools
        return any(tool_name(spelt(name)).answers_to(each) for each in declared)

    def _is_defined(self, name: Name) -> bool:
        pattern, functions = pattern_of(name), self._sources.functions
        return any(map(pattern.search, functions)) if pattern else name in functions

    def _recorded_otherwise(self, name: str) -> str | None:
        others = {each for names in self._sources.watched if name in names for each in names}
        is_offered = name in self._calls.offered_tools

        def may_be_it(call: ToolCall) -> bool:
            return call.name in others and not (is_offered and call.requested_by)

        return next((call.name for call in self._calls.tools if may_be_it(call)), None)

    def _misspelt(self, name: str, meant: str | None) -> Slip | None:
        own = tool_name(name)
        called = [*self._called, *(tool_name(each.name) for each in self.written_tools)]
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
            f"{meant!r}? It was called. Correct the name or, if it is another tool, {_DECLARE}.",
        )

    def _renamed(self, name: str, called: list[ToolName]) -> Slip | None:
        for earlier in self._sources.earlier:
            before = [tool_name(each) for each in earlier.names]
            if not any(tool.answers_to(name) for tool in before):
                continue
            old = {tool.bare for tool in before}
            offered = {tool.bare for tool in self._offers}
            for tool in called:
                is_old = tool.bare in old or any(map(tool.answers_to, earlier.names))
                is_old = is_old or any(map(tool.belongs_to, earlier.names))
                if not is_old and (earlier.has_calls or tool.bare in offered):
                    return Slip(
                        "renamed_tool",
                        f"names {name!r}, which the agent had in {earlier.source} and is not known "
                        f"to have now. It called {tool.written!r}, which is new since then. If the "
                        f"tool was renamed, write its new name. If not, {_DECLARE}.",
                    )
        return None
