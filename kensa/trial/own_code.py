"""Doubts the absence of a function that the agent's own code calls, with no model asking for it."""

import json

from kensa.traces.tool_calls import OUTPUT_TOOL
from kensa.traces.tool_names import Name, pattern_of
from kensa.trial.known_tools import KnownTools
from kensa.trial.tripwires import Trip, Tripwires
from kensa.trial.written_tools import WrittenTools


class OwnCode:
    """As of one snapshot of the trace."""

    def __init__(self, known: KnownTools, written: WrittenTools, tripwires: Tripwires) -> None:
        self._known, self._written, self._tripwires = known, written, tripwires

    def doubt(self, name: Name, *, is_ban: bool) -> str | None:
        """The rest of a sentence that begins with the check."""
        known = self._known
        if not isinstance(name, str) or any(known.fits(name, c.tool) for c in known.calls.tools):
            return None
        for trip in self._tripwires.trips:
            if trip.name == name and self._counts(trip, is_ban=is_ban):
                place = f"{trip.function.__module__}:{trip.function.__qualname__}"
                return (
                    f"proves nothing. The agent's own code ran {place}, which left no trace. "
                    f"{_watch(place)} If that function is no tool, mark the test trust_trace=True."
                )
        if not self._may_have_run(name):
            return None
        return (
            f"proves nothing. The project's own code calls {name}, and the model was not told of "
            f"it, so a call would leave no trace. {_watch(name)}"
        )

    def _counts(self, trip: Trip, *, is_ban: bool) -> bool:
        """If the name means a tool, its function may be a helper of another, or have a namesake."""
        if not self._known.is_in_trial(trip.name):
            return True
        is_common_method = "." in trip.function.__qualname__ and "_" not in trip.name
        if pattern_of(trip.name) or is_common_method or not is_ban:
            return False
        return not any(
            call.start_ns <= trip.at_ns <= (call.end_ns or call.shown_ns or trip.at_ns)
            for call in self._known.calls.tools
        )

    def _may_have_run(self, name: str) -> bool:
        """By the source alone, for a function that had no tripwire."""
        known = self._known
        if not known.calls.turns or known.is_in_trial(name) or name in self._written.told:
            return False
        if not known.sink.io.started_process and self._tripwires.covers(name):
            return False  # Before the source is read and the heap searched.
        if name not in known.sources.functions:
            return False
        uses = known.sources.uses_of(name)
        if uses.is_spelt_out or not (uses.is_called and known.is_loaded(name)):
            return False
        return all(OUTPUT_TOOL.fullmatch(t.bare) for t in known.offers) or self._is_reached(name)

    def _is_reached(self, function: str) -> bool:
        """Whether loaded code leads to it, other than through a tool that was not called."""
        known, waiting = self._known, [function]
        offered = {tool.bare for tool in known.offers}
        called = {call.tool.bare for call in known.calls.tools}
        for name in waiting:
            uses = known.sources.uses_of(name)
            as_tool = offered & {name, *uses.titles} if name != function else set()
            callers = sorted(filter(known.is_loaded, uses.callers))
            if as_tool & called or not (as_tool or callers or name == function):
                return True
            waiting += [] if as_tool else [each for each in callers if each not in waiting]
        return False


def _watch(function: str) -> str:
    quoted = json.dumps(function)
    return f"Add `kensa_tools.watch({quoted})` before case.run, or `watch: [{quoted}]` to the row."
