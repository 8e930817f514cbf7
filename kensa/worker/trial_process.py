"""The life of a trial's process, forked or spawned: run what the host orders, report, leave."""

import faulthandler
import itertools
import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import pytest
from msgspec.structs import replace

from kensa.core import platform
from kensa.core.channel import Channel
from kensa.core.files import read_lines
from kensa.records.control import StartTrial, TrialBegan, TrialEnded
from kensa.records.events import EVENTS_SCHEMA, ExchangeEnded, TrialEvent, TrialFinished
from kensa.records.span import Exchange
from kensa.records.trial import Fault, Trial
from kensa.worker import lost_trials, pytest_private
from kensa.worker.expand import planned_trial
from kensa.worker.flushing import flush_before_exit
from kensa.worker.scratch import Scratch
from kensa.worker.trial_log import TrialLog
from kensa.worker.watch import Watch

if TYPE_CHECKING:
    from kensa.worker.supervised import SupervisedDriver

_MAX_PYTHON_WARNINGS = 10


def serve(
    driver: "SupervisedDriver",
    session: pytest.Session,
    channel: Channel,
    scratch: Scratch,
    *,
    reuse: bool,
) -> NoReturn:
    exit_code = 1
    try:
        order = channel.receive()
        _take_terminal(driver.order.terminal)
        if isinstance(order, StartTrial):
            _take_slot(session.config, order, scratch)
        while isinstance(order, StartTrial):
            channel.send(_run(driver, order, channel, scratch, reuse=reuse))
            order = channel.receive() if reuse else None
        pytest_private.tear_down_session(session)
        flush_before_exit(session.config)
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # Never back into pytest, and no waiting for a thread that the agent left running.
        os._exit(exit_code)


def _take_terminal(terminal: tuple[int, int] | None) -> None:
    if terminal:
        for source, target in zip((*terminal, terminal[1]), range(3), strict=True):
            os.dup2(source, target)


def _take_slot(config: pytest.Config, order: StartTrial, scratch: Scratch) -> None:
    os.environ["KENSA_WORKER"] = str(order.slot)
    pytest_private.use_temporary_root(config, scratch.folder / f"tmp-{os.getpid()}")


def _run(
    driver: "SupervisedDriver",
    order: StartTrial,
    channel: Channel,
    scratch: Scratch,
    *,
    reuse: bool,
) -> TrialEnded:
    modules_before = len(sys.modules)
    cpu_before_s, starved_before_s = _cpu_s(), platform.starved_s()
    channel.send(TrialBegan())
    log = TrialLog(order, channel, scratch)
    fault = None
    if item := driver.items.get(order.id):
        watch = Watch(item, planned_trial(item), driver.settings, log, _recording(order))
        if driver.order.terminal is None:
            scratch.dump_stack_after(watch.timeout_s)
        trial, fault = _run_item(driver, watch, reuse=reuse)
        faulthandler.cancel_dump_traceback_later()
    else:
        trial = lost_trials.not_collected(order).trial
    trial = replace(trial, log=order.log and os.path.basename(order.log))
    log.record(TrialFinished(id=order.id, trial=trial, fault=fault))
    log.close()
    return TrialEnded(
        id=order.id,
        trial=trial,
        fault=fault,
        cpu_s=_cpu_s() - cpu_before_s,
        starved_s=platform.starved_s() - starved_before_s,
        imported=_modules_after(modules_before),
    )


def _run_item(
    driver: "SupervisedDriver", watch: Watch, *, reuse: bool
) -> tuple[Trial, Fault | None]:
    item, pid = watch.item, os.getpid()
    driver.watch = watch
    try:
        nextitem = pytest_private.keeping_session(item) if reuse else None
        item.ihook.pytest_runtest_protocol(item=item, nextitem=nextitem)
    except (KeyboardInterrupt, pytest.exit.Exception) as error:
        watch.abort(error)
        pytest_private.tear_down_session(item.session)
    finally:
        driver.watch = None
        if os.getpid() != pid:  # The agent forked, and its child came back this way.
            os._exit(0)
    trial, fault = watch.finish()
    warnings = [*trial.warnings, *driver.take_warnings()[:_MAX_PYTHON_WARNINGS]]
    return replace(trial, warnings=warnings), fault


def _recording(order: StartTrial) -> list[Exchange] | None:
    if order.recording is None:
        return None
    events = read_lines(Path(order.recording), TrialEvent, EVENTS_SCHEMA)
    return [event.exchange for event in events if isinstance(event, ExchangeEnded)]


def _modules_after(count: int) -> list[str]:
    """From the end, since listing every module would copy a shared page for each."""
    try:
        return list(itertools.islice(reversed(sys.modules), max(0, len(sys.modules) - count)))[::-1]
    except RuntimeError:  # A thread that the agent left is importing.
        return []


def _cpu_s() -> float:
    return sum(os.times()[:4])
