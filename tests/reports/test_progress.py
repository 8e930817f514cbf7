import io

import pytest
from inline_snapshot import snapshot
from rich.cells import cell_len
from rich.console import Console

from kensa.core.text import printable
from kensa.records import events
from kensa.records.settings import Settings
from kensa.reports.dashboard import Dashboard
from kensa.reports.progress import show_progress
from kensa.results.state import RunState
from made_runs import HOSTILE, case, header, printed, trial


class Terminal(io.StringIO):
    def isatty(self):
        return True


def state_of(cases):
    request = events.Request(settings=Settings())
    planned = [each for each, _ in cases]
    variants = list(dict.fromkeys(each.variant for each in planned if each.variant))
    return RunState(
        events.RunStarted(header=header(variant_names=variants), request=request, cases=planned)
    )


def play(state, cases, note, *, running=0, doing="tool issue_refund"):
    """Finish the trials that the cases hold, then start the next few."""

    def send(event):
        state.apply(event)
        note(event)

    send(events.WidthChanged(width=8, reason="the model API answered 429"))
    waiting = []
    for planned, trials in cases:
        for each in trials:
            send(events.TrialStarted(id=planned.trial_id(each.index), log=""))
            send(events.TrialFinished(id=planned.trial_id(each.index), trial=each))
        waiting += map(planned.trial_id, range(len(trials) + 1, planned.configured_trials + 1))
    for trial_id in waiting[:running]:
        send(events.TrialStarted(id=trial_id, log=""))
        send(events.TrialMoved(id=trial_id, doing=doing))


def frame(cases, width=80, **options):
    state, now = state_of(cases), [0.0]
    dashboard = Dashboard(state, clock=lambda: now[0])
    play(state, cases, dashboard.note, **options)
    now[0] = 12.0
    text = printed(Console.print, dashboard, width=width)
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


def large(size):
    done = {7: "ppfpp", 90: "fffff", 170: "pptpp", 171: "ppapp", 200: "ppepp"}
    return [
        case(f"case_{n}", done.get(n, "ppppp") if n < 260 else "", configured=5)
        for n in range(size)
    ]


def test_a_small_suite_shows_each_trial():
    trials = {"order_status": "ppppp", "damaged_item": "pfp", "no_receipt": ""}
    assert frame([case(*each, configured=5) for each in trials.items()], running=3) == snapshot("""\
Kensa  ━━━━━━━━━━━━━─────────────  8/15 trials  12s, about 11s left
✓ 7 pass   ✗ 1 fail   ○ 3 running   $0.0160 spent
3 cases, 8 trials at a time: the model API answered 429

order_status  ✓✓✓✓✓
damaged_item  ✓✗✓○○
no_receipt    ○····

Running
○ damaged_item #4           12.0s  tool issue_refund
○ damaged_item #5           12.0s  tool issue_refund
○ no_receipt #1             12.0s  tool issue_refund

Failures
✗ damaged_item #2          assert False
""")


def test_500_cases_fit_80_by_24():
    assert frame(large(500), running=8) == snapshot("""\
Kensa  ━━━━━━━━━━━━━─────────────  1,300/2,500 trials  12s, about 11s left
✓ 1,291 pass   ✗ 6 fail   ! 3 error   ○ 8 running   $2.60 spent
500 cases, 8 trials at a time: the model API answered 429

✓✓✓✓✓✓✓~✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓
✓✓✓✓✓✓✓✓✓✓✗✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓
✓✓✓✓✓✓✓✓✓✓!!✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓!✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓
✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓✓○○··························································
················································································
················································································
····················
Each mark is a case; ~ has passed and failed.

Running (4 of 8)
○ case_260 #1               12.0s  tool issue_refund
○ case_260 #2               12.0s  tool issue_refund
○ case_260 #3               12.0s  tool issue_refund
○ case_260 #4               12.0s  tool issue_refund

Failures (latest 3 of 4)
! case_170 #3              timeout error: Timed out after 5 s.
! case_171 #3              agent error: KeyError: 'sku'
! case_200 #3              provider error: The API answered 500.
""")


@pytest.mark.parametrize(("size", "width"), [(0, 80), (30, 80), (60, 80), (3000, 80), (500, 30)])
def test_any_suite_fits(size, width):
    lines = frame(large(size), width, running=64).splitlines()
    assert len(lines) < 24
    assert max(map(cell_len, lines)) <= width


def test_a_failure_from_before_the_first_frame_is_listed():
    cases = [case("a", "a", configured=2)]
    state = state_of(cases)
    play(state, cases, lambda _: None)
    assert "agent error: KeyError: 'sku'" in printed(Console.print, Dashboard(state))


def test_hostile_text_stays_on_its_line():
    cases = [case(HOSTILE, [trial("f", message=HOSTILE)], configured=2)]
    text = frame(cases, running=1, doing=HOSTILE)
    assert printable(text) == text
    assert len(text.splitlines()) == 11


@pytest.mark.parametrize("no_color", [False, True])
def test_a_terminal_gets_the_dashboard_and_no_color_is_honoured(no_color):
    cases = [case("a", "pf")]
    state, screen = state_of(cases), Terminal()
    environment = {"TERM": "xterm"} | ({"NO_COLOR": "1"} if no_color else {})
    with show_progress(Console(file=screen, width=80, _environ=environment), state) as note:
        play(state, cases, note)
    assert "2/2 trials" in screen.getvalue()
    assert ("\x1b[31m" in screen.getvalue()) is not no_color


def log(console, cases):
    state = state_of(cases)
    with show_progress(console, state) as note:
        play(state, cases, note)


def test_anything_else_gets_plain_lines():
    assert printed(log, [case("a", "pf"), case("##[group]", "ts")]) == snapshot("""\
Running 4 trials of 2 cases
[1/4] pass a, trial 1 (800ms)
[2/4] fail a, trial 2 (800ms): assert False
[3/4] timeout error ##\\[group], trial 1 (800ms): Timed out after 5 s.
[4/4] skip ##\\[group], trial 2 (800ms): not today
""")


def test_a_case_counts_once_and_a_long_name_keeps_its_variant():
    name = "refund_of_an_order_that_came_late_and_damaged"
    cases = [case(name, "f", configured=2, variant=each) for each in ("current", "cheap")]
    assert printed(log, cases).startswith("Running 4 trials of 1 case under 2 variants\n")
    assert frame(cases, running=2) == snapshot("""\
Kensa  ━━━━━━━━━━━━━─────────────  2/4 trials  12s, about 12s left
✓ 0 pass   ✗ 2 fail   ○ 2 running   $0.0040 spent
1 case under 2 variants, 8 trials at a time: the model API answered 429

refund_of_an_order_…nd_damaged (current)  ✗○
refund_of_an_order_…_and_damaged (cheap)  ✗○

Running
○ refund_of_… (current) #2  12.0s  tool issue_refund
○ refund_of_…ed (cheap) #2  12.0s  tool issue_refund

Failures
✗ refund_of_…ed (cheap) #1 (2 alike) assert False
""")


def test_a_long_log_keeps_every_failure_and_few_passes():
    lines = printed(log, large(260)).splitlines()
    assert len(lines) < 210
    assert sum("] pass" not in line for line in lines[1:]) == 9
