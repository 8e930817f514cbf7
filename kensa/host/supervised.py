"""pytest as the runner starts it: under Kensa's control, whatever the project's options say."""

import gc
import os
import sys
import warnings
from collections.abc import Generator

import pytest
from msgspec.structs import replace

from kensa.capture.install import install
from kensa.capture.other_files import OtherFiles
from kensa.capture.sink import Owner, Sink, Sinks
from kensa.core.text import clip
from kensa.host.breakpoints import refuse_breakpoints
from kensa.process import watching
from kensa.process.channel import Channel
from kensa.pytest_hooks import private
from kensa.pytest_hooks.driver import Driver
from kensa.pytest_hooks.expand import planned_trial
from kensa.records.control import Collect
from kensa.records.plan import PlannedCase, PlannedTrial
from kensa.records.trial import CaseId, Fault, TrialId
from kensa.trial.project_files import own_modules
from kensa.trial.variant import HostVariant

# These would reseed, rerun or fork trials, or take over the stack dump that explains a hang.
_OVERRULED_PLUGINS = (
    "pytest_randomly",
    "pytest_rerunfailures",
    "pytest_forked",
    "_pytest.faulthandler",
)
_OVERRULED_OPTIONS = {
    "numprocesses": 0,
    "distload": False,
    "looponfail": False,
    "forked": False,
    "maxfail": 0,
    "xmlpath": None,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "trace": False,
    "collectonly": False,
    "continue_on_collection_errors": True,
}
_MAX_WARNING_CHARS = 500


class _OutsideTrials(Sink):
    """The sink of a replay or an audit while no trial is open. It explains what it refuses."""

    replaying = True
    refused_request = "A model request went to"
    refusal: str | None = None
    """The last one, which the error that it led to may not repeat."""

    def owner(self) -> Owner:
        return "test"  # Calls made by the test itself are not traced.

    def refuse(self, what: str) -> str:
        self.refusal = (
            f"{what} at import or from a run fixture, where none is recorded, and a replay or an "
            "audit sends none. Make it in an ordinary fixture, and run `kensa eval` again."
        )
        return self.refusal


class SupervisedDriver(Driver):
    def __init__(self, channel: Channel, order: Collect) -> None:
        super().__init__(order.request.settings)
        self.channel = channel
        self.order = order
        self._post_mortem = order.terminal is not None and order.request.post_mortem
        self.items: dict[TrialId, pytest.Item] = {}
        self._first_items: dict[CaseId, pytest.Item] = {}
        self.warnings: dict[str, None] = {}
        self.outside = _OutsideTrials()
        self.watch: watching.KernelLog | watching.Sampler | None = None
        self.variant = (
            HostVariant(order.variant, OtherFiles(order.files)) if order.variant else None
        )

    def watch_connections(self) -> None:
        """Call in a trial's process, before the user's code can start a thread or a child there."""
        if self.settings.watch_connections:
            self.watch = watching.watch()

    def command_line(self) -> list[str]:
        request = self.order.request
        return [
            *("-p", "kensa", "--capture=no"),
            *(["-k", ""] if request.keyword else []),  # Ours outranks one in addopts.
            *request.pytest_args,
            *request.settings.paths,
        ]

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_load_initial_conftests")
    def pytest_cover_first_variant(self, early_config: pytest.Config) -> Generator[None]:
        """Several hosts would each take the others' coverage files for their own."""
        if self.order.place:
            early_config.known_args_namespace.cov_source = []
        return (yield)

    @pytest.hookimpl(tryfirst=True, specname="pytest_load_initial_conftests")
    def pytest_go_offline(self) -> None:
        if self.order.offline:
            install()  # Until then, a spawned trial takes itself for a child of an agent.
            Sinks.outside_trials = self.outside

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        if self.order.place and config.option.basetemp:  # Each host empties its own.
            config.option.basetemp = (
                f"{os.path.normpath(config.option.basetemp)}-{self.order.place}"
            )
        debugging = self._post_mortem
        # pytest parses source files to format a traceback, at five times the cost of a trial.
        tracebacks = "short" if debugging else "no"
        vars(config.option).update(_OVERRULED_OPTIONS, usepdb=debugging, tbstyle=tracebacks)
        for plugin in config.pluginmanager.get_plugins():
            if getattr(plugin, "__name__", None) in _OVERRULED_PLUGINS:
                config.pluginmanager.unregister(plugin)
        config.addinivalue_line("markers", "flaky: ignored, since a failed trial is evidence.")
        config.addinivalue_line("markers", "forked: ignored, since Kensa isolates trials itself.")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        install()
        if not self._post_mortem:
            private.silence_terminal(session.config)
        if self.order.terminal is None:
            refuse_breakpoints(self._overrule)

    def _overrule(self, fault: Fault) -> None:
        if self.outcome:
            self.outcome.trial.add_fault(fault)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        self.warnings[clip(text, _MAX_WARNING_CHARS)] = None

    def take_warnings(self) -> list[str]:
        taken, self.warnings = list(self.warnings), {}
        return taken

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = {planned_trial(item).id: item for item in session.items}
        self._first_items = {planned_trial(item).case.key: item for item in reversed(session.items)}

    def case_of(self, trial: TrialId) -> PlannedCase | None:
        item = self._first_items.get(trial.eval_key)
        return planned_trial(item).case if item else None

    def item_for(self, trial: TrialId) -> pytest.Item | None:
        """A trial that an experiment adds is not known at collection, so its item is made now."""
        trial = replace(trial, variant=None)  # A host has one variant, which its items leave out.
        item = self.items.get(trial) or self._first_items.get(trial.eval_key)
        if trial in self.items or not isinstance(item, pytest.Function):
            return item
        planned = planned_trial(item)
        call = private.Call(item.callspec)
        ids = call.ids[:-1] if call.ids[-1:] == [f"trial{planned.index}"] else call.ids
        further = PlannedTrial(planned.case, trial.index)
        return private.sibling_of(item, call.carrying(further, [*ids, f"trial{trial.index}"]))

    def settle_memory(self) -> None:
        """A collection writes to every object that it visits, and so would copy shared pages."""
        own_modules()  # Now, so that each fork looks only at those that it loads itself.
        # To replace an entry of the type cache, a child would write to the entry's old name.
        if sys.version_info >= (3, 13):
            sys._clear_internal_caches()
        else:
            sys._clear_type_cache()
        gc.freeze()
        gc.enable()
