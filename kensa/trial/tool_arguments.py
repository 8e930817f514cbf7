"""Holds a filter against what is known of a tool: its schema, its signature and its calls."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from kensa.traces.calls import ToolCall
from kensa.traces.dialects.tool_spans import is_python_call
from kensa.traces.dialects.values import as_dict
from kensa.traces.tool_names import (
    Name,
    ToolName,
    tool_name,
)
from kensa.traces.tool_results import as_fields
from kensa.trial.filters import UNSET, Filter, spelt_out
from kensa.trial.known_tools import KnownTools, Slip
from kensa.trial.near_misses import unfit_result, unfit_value, unknown_key
from kensa.trial.partial_values import cure_for, loosened, loosened_fields
from kensa.trial.signatures import resolved, schema_of, with_defaults

_MEANT = "If it is meant as written, set `whole_values` to true."


class ToolArguments:
    """As of one snapshot of the trace."""

    def __init__(self, known: KnownTools) -> None:
        self._known = known

    def argument_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        problem = unknown_key(wanted, *self._arguments_of(name, wanted))
        return Slip("unknown_argument", problem) if problem else None

    def value_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        schemas, recorded = self._arguments_of(name, wanted)
        problem = unfit_value(wanted, schemas, [*map(spelt_out, recorded)], "arguments")
        return Slip("unknown_argument", problem) if problem else None

    def part_slip(
        self, wanted: Filter, calls: Iterable[ToolCall], may_have_run: Callable[[ToolCall], bool]
    ) -> Slip | None:
        """Of a call that would fit, if the filter's values were taken as parts or patterns."""
        arguments, result = wanted.arguments, wanted.result
        if wanted.whole_values or (arguments is UNSET and result is UNSET):
            return None
        schemas = self._arguments_of(wanted.name, spelt_out(arguments))[0]
        fields = loosened_fields(spelt_out(arguments), schemas)
        loose = replace(wanted, arguments=fields, result=loosened(result, []))
        for call in (self.as_it_ran(each, arguments) for each in calls):
            # The filter's own functions may meet values here that they were not written for.
            with contextlib.suppress(Exception):
                if not any(loose.differences(call, may_have_run=may_have_run(call))):
                    for difference in wanted.differences(call, may_have_run=may_have_run(call)):
                        cure = cure_for([arguments, result], [call.arguments, call.result])
                        problem = f"only just misses a call, where {difference}. {cure} {_MEANT}"
                        return Slip("unknown_argument", problem)
        return None

    def _arguments_of(self, name: Name | None, wanted: Any) -> tuple[list[Any], list[Any]]:
        """The schemas of the tools of that name, and the arguments of their calls."""

        def is_meant(tool: ToolName) -> bool:
            return name is None or self._known.fits(name, tool)

        calls = [call for call in self._known.calls.tools if is_meant(call.tool)]
        offers = {tool: schema for tool, schema in self._known.offers.items() if is_meant(tool)}
        schemas, described = [*offers.values()], {tool.bare for tool in self._known.offers}
        schemas += [None for call in calls if call.tool.bare not in described][:1]
        # Any wider name also means tools that were not called, whose functions are unknown.
        is_one = isinstance(name, str) and all(
            call.tool.bare == tool_name(name).bare for call in calls
        )
        if is_one and not any(schemas):
            signatures = [self._signatures(call) for call in {c.name: c for c in calls}.values()]
            if signatures and all(signatures):
                schemas = [schema for each in signatures for schema in each]
        schemas = [resolved(each, wanted, each) for each in schemas]
        return schemas, [call.arguments for call in calls]

    def _signatures(self, call: ToolCall) -> list[Any]:
        """The schemas of the decorated, watched or mocked functions that could take this call."""
        functions = list(self._known.sink.tool_functions.get(call.name, {}).values())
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
        offered = [
            s for tool, s in self._known.offers.items() if s and (tool.server, tool.bare) == own
        ]
        added = {"properties": {key: {"default": v} for key, v in call.added_arguments.items()}}
        definitions = {k: v for each in offered for k, v in as_dict(each.get("$defs")).items()}
        schemas = [added, *self._signatures(call), *offered]
        return replace(call, arguments=with_defaults(wanted, call.arguments, schemas, definitions))

    def result_slip(self, name: Name | None, wanted: Any) -> Slip | None:
        calls = (
            c for c in self._known.calls.tools if name is None or self._known.fits(name, c.tool)
        )
        problem = unfit_result(wanted, [as_fields(spelt_out(call.result)) for call in calls])
        return Slip("unknown_argument", problem) if problem else None
