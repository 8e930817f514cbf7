"""Makes a trial run as its variant, and refuses a verdict on a variant that it did not run as."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kensa.capture.editing import ModelSwap, NewDescriptions
from kensa.capture.other_files import OtherFiles
from kensa.capture.trial_sink import TrialSink
from kensa.core.digests import digest_of
from kensa.records.plan import Marker
from kensa.records.settings import Settings
from kensa.records.trial import Fault
from kensa.records.variants import EVERY_MODEL, Variant, VariantUse
from kensa.replay.recording import masked_request
from kensa.replay.varying import DATE, IDS_AND_TIMES
from kensa.traces.briefing import without_patterns
from kensa.trial.holes import TraceSnapshot

_TRUST = "If that has nothing to do with it, mark the test trust_trace=True."
_CURE = "For a child process, use --gateway. Else have the agent read a variable, and use --vary."
# Far more than a script that is written by hand.
_MAX_SCRIPT_BYTES = 1_000_000


class HostVariant(NamedTuple):
    """That of this process, set up before any of the user's code was imported."""

    variant: Variant
    files: OtherFiles


class VariantTrial:
    def __init__(self, host: HostVariant, sink: TrialSink, marker: Marker) -> None:
        self._marker = marker
        self._variant, self._files = host
        self._sink = sink
        self._lost_at_import = self._replaced_variables()
        self._has_launched = False
        self._withheld: dict[str, str] = {}
        """Each varied variable that a child's script names and did not get, with that script."""
        sink.on_launch = self._note_launch
        self._swap = ModelSwap(self._variant.models)
        if self._variant.models:
            sink.request_edits.append(self._swap)
        self._described = NewDescriptions(self._variant.descriptions, sink.mcp_servers)
        if self._variant.descriptions:
            sink.request_edits.append(self._described)

    def review(self, snapshot: TraceSnapshot, warn: Callable[[str, str], None]) -> Fault | None:
        if not self._sink.ownership.runs:
            return None
        for name in self._replaced_variables():
            if name not in self._lost_at_import:
                warn("variable_replaced", f"The test or its agent changed {name}, which is varied.")
        for name, script in self._withheld.items():
            warn(
                "variable_withheld",
                f"{name} is varied, but {script} was started without it. Pass it in the "
                "process's env=, since an MCP client hands on only a few variables.",
            )
        if self._lost_at_import:
            message = (
                f"{self._lost_at_import[0]} is varied, but had another value before this trial "
                "began. Look for load_dotenv(override=True), or for os.environ[...] = at import."
            )
            return Fault(kind="setup", code="variable_replaced", message=message)
        if self._files.unread and self._sink.io.started_process and not self._marker.trust_trace:
            message = (
                f"Nothing in the trial's process opened {min(self._files.unread)}, and the process "
                "that the agent started gets the usual version. Pass it the path in a variable, "
                f"and use --vary. {_TRUST}"
            )
            return Fault(kind="setup", code="file_unread", message=message)
        serves_mcp = self._has_launched and any(self._sink.mcp_servers.values())
        if self._files.unread and serves_mcp and not self._marker.trust_trace:
            message = (
                f"Nothing in the trial's process opened {min(self._files.unread)}, and an MCP "
                "server in another process gets the usual version. To compare a tool's "
                f"descriptions, use --vary-tool. {_TRUST}"
            )
            return Fault(kind="setup", code="file_unread", message=message)
        if self._variant.models and (why := self._model_unchanged(snapshot)):
            return Fault(kind="setup", code="model_unchanged", message=f"{why} {_CURE}")
        if self._described.unused and snapshot.unread_models():
            message = (
                "The agent reached a model by a route on which Kensa cannot change the description "
                f"of {min(self._described.unused)}. {_CURE}"
            )
            return Fault(kind="setup", code="tool_unchanged", message=message)
        return None

    def first_request(self, settings: Settings) -> str | None:
        text = self._sink.log.first_request
        # A date is the same for all variants, unless it is what is varied.
        ignored = [*settings.replay_ignore, *(each for each in IDS_AND_TIMES if each != DATE)]
        return text and digest_of(without_patterns(masked_request(text), ignored))

    def use(self, snapshot: TraceSnapshot) -> VariantUse | None:
        if not self._sink.ownership.runs:
            return None
        answered_by: dict[str, set[str]] = {}
        for turn in snapshot.totals.calls.turns:
            if asked := turn.request_model or turn.model:
                answered_by.setdefault(asked, set()).add(turn.model or asked)
        used = self._swap.sent | answered_by.keys()
        return VariantUse(
            unused_models=sorted(set(self._variant.models.values()) - used),
            unused_files=sorted(self._files.unread),
            unused_tools=sorted(self._described.unused),
            answered_by={asked: sorted(named) for asked, named in answered_by.items()},
        )

    def _note_launch(self, command: Any, variables: Mapping[str, str]) -> None:
        self._has_launched = True
        lacking = [name for name in self._variant.env if name not in variables]
        for word in command[1:] if lacking and isinstance(command, list | tuple) else ():
            with contextlib.suppress(OSError, TypeError, ValueError):
                if (path := Path(word)).is_file() and path.stat().st_size < _MAX_SCRIPT_BYTES:
                    words = set(re.findall(r"\w+", path.read_text("utf-8", "replace")))
                    self._withheld |= dict.fromkeys(words.intersection(lacking), path.name)

    def _replaced_variables(self) -> list[str]:
        return [name for name, value in self._variant.env.items() if os.getenv(name) != value]

    def _wanted(self, asked: str) -> str | None:
        return self._variant.models.get(asked) or self._variant.models.get(EVERY_MODEL)

    def _model_unchanged(self, snapshot: TraceSnapshot) -> str | None:
        for turn in snapshot.totals.calls.turns:
            asked = turn.request_model or turn.model or ""
            if asked not in self._swap.sent and self._wanted(asked) not in (None, asked):
                called = asked or "a model"
                return f"The agent called {called} where Kensa cannot change the request."
        if snapshot.unread_models():
            return "The agent reached a model by a route on which Kensa cannot change the request."
        io = None if self._marker.trust_trace else self._sink.io.first
        if io and not (self._swap.sent or snapshot.totals.saw_model):
            return f"The agent {io}, and Kensa saw no model request to change. {_TRUST}"
        return None
