# ruff: noqa: E501 (snapshots hold output as it is)
import shlex
import subprocess
import sys

import pytest
from inline_snapshot import snapshot

from kensa.core.text import printable
from kensa.records.run import Stop
from kensa.records.trial import CaseId
from kensa.reports import terminal
from kensa.reports.plain import verdict_lines
from kensa.reports.terminal import print_summary
from kensa.reports.views.run import causes_block
from kensa.reports.wording import case_labels, duration, labels_of, named_cases, percent
from made_runs import case, hostile, printed, run, showcase, trial


def test_summary():
    assert printed(print_summary, showcase()) == snapshot("""\

Failed: 2 of 5 cases fail the run (1 pass, 1 flaky, 1 fail, 1 error, 1 skipped)
Run 20260301-120000-ab12: 5 cases, 15 trials, measured, 4.2s

! timeout error (1 trial in 1 case)
  slow, trial 2  tests/evals/test_shop.py:10
    Timed out after 5 s.
    Stack:
      File "shop.py", line 3 in search
    Last output:
      searching
    2 passed without `search`; 1 failed with it.
  kensa show 20260301-120000-ab12 -k slow --trial 2

✗ assertion at test_shop.py:14 (4 trials in 2 cases)
  no_receipt (3), damaged (1)
  no_receipt, trial 1  tests/evals/test_shop.py:14
    assert False
  kensa show 20260301-120000-ab12 -k no_receipt --trial 1

verdict  case          trials  passed     cost   time
fail     no_receipt    ✗✗✗        0/3  $0.0060  800ms
error    slow          ✓!✓        2/3  $0.0060  800ms
flaky    damaged       ✓✗✓        2/3  $0.0060  800ms
         allowed: min_pass_rate 0.6
skipped  later         ---        0/3                  not today
pass     order_status  ✓✓✓        3/3  $0.0060  800ms

Why damaged varies
  2 passed with `issue_refund(amount=29)`; 1 failed with
  `issue_refund(amount=290)`.

Pass rate  58% (95% interval 20-89%)
pass^3     25% (all of 3 trials pass)
pass@3     75% (at least one does)
By tag     refunds 33%, orders 100%
Cost       agent $0.0300, judge $0.0010
Per trial  $0.0020 median, $0.0020 p95; 800ms median, 800ms p95
Retries    2 after provider errors, whose lost attempts cost $0.0200
Ran        gpt-x, judge judge-x

Warning: --no-judge let judge checks through.
Warning: `lookup` was never seen to run. (order_status)
Hint: Try -j 8.

Failed: 2 of 5 cases fail the run (1 pass, 1 flaky, 1 fail, 1 error, 1 skipped)
""")


def test_plain_lines():
    assert verdict_lines(showcase()) == snapshot(
        [
            "2 of 5 cases fail the run (1 pass, 1 flaky, 1 fail, 1 error, 1 skipped); 5 cases, 15 trials, measured, 4.2s",
            "Cause: timeout error (1 trial in 1 case)",
            "Cause: assertion at test_shop.py:14 (4 trials in 2 cases)",
            "fail    no_receipt    0/3 ✗✗✗",
            "error   slow          2/3 ✓!✓",
            "        2 passed without `search`; 1 failed with it.",
            "flaky   damaged       2/3 ✓✗✓  allowed: min_pass_rate 0.6",
            "        2 passed with `issue_refund(amount=29)`; 1 failed with `issue_refund(amount=290)`.",
            "skipped later         0/3 ---  not today",
            "pass    order_status  3/3 ✓✓✓",
            "Pass rate: 58% (95% interval 20-89%)",
            "pass^3: 25% (all of 3 trials pass)",
            "pass@3: 75% (at least one does)",
            "By tag: refunds 33%, orders 100%",
            "Cost: agent $0.0300, judge $0.0010",
            "Per trial: $0.0020 median, $0.0020 p95; 800ms median, 800ms p95",
            "Retries: 2 after provider errors, whose lost attempts cost $0.0200",
            "Ran: gpt-x, judge judge-x",
            "Warning: --no-judge let judge checks through.",
            "Warning: `lookup` was never seen to run. (order_status)",
        ]
    )


@pytest.mark.parametrize(("trials", "agent"), [("p", "agent $0.0020, "), ("", "")])
def test_the_cost_includes_trials_that_a_stop_left_unfinished(trials, agent):
    stop = Stop(reason="budget", message="The budget is spent.")
    result = run(case("a", trials, configured=3), stop=stop, unfinished_spend_usd=0.5)
    assert f"  {agent}unfinished trials $0.50" in printed(print_summary, result)


def test_a_large_suite_folds_and_shows_a_failure_once():
    cases = [case(f"c{number}", "ppppp") for number in range(497)]
    result = run(
        *cases,
        *(case(name, "ee", configured=5) for name in "xyz"),
        stop=Stop(reason="budget", message="The budget of $1.00 is spent."),
    )
    assert printed(print_summary, result) == snapshot("""\

Cut short: 3 of 500 cases fail the run (497 pass, 3 error)
The budget of $1.00 is spent.
The run is incomplete: 9 trials did not run.
Run 20260301-120000-ab12: 500 cases, 2,491 trials, measured, 4.2s

! provider error (6 trials in 3 cases)
  x (2), y (2), z (2)
  x, trial 1  tests/evals/test_shop.py:10
    The API answered 500.
  kensa show 20260301-120000-ab12 -k x --trial 1

verdict  case  trials  passed     cost   time
error    x     !!···      0/5  $0.0040  800ms  provider error
error    y     !!···      0/5  $0.0040  800ms  provider error
error    z     !!···      0/5  $0.0040  800ms  provider error
497 cases passed. `kensa show` lists every case.

Pass rate  100% (95% interval 99-100%)
pass^5     100% (all of 5 trials pass)
pass@5     100% (at least one does)
Left out   6 trials, for errors that are not the agent's
Cost       agent $4.98
Per trial  $0.0020 median, $0.0020 p95; 800ms median, 800ms p95

Cut short: 3 of 500 cases fail the run (497 pass, 3 error)
""")
    assert "c496" in printed(print_summary, result, whole=True)


def test_a_case_shows_messages_that_differ_only_in_an_address_once():
    messages = ["<Order at 0x7f01> is late", "<Order at 0x7fe2> is late", "29 != 290", "29 != 2"]
    result = run(case("a", [trial("f", message=each) for each in messages]))
    text = printed(terminal.print_case, result, result.cases[0], case_labels(result))
    titles = [line.split("  ")[0] for line in text.splitlines() if line.startswith("✗")]
    assert titles == ["✗ fail trials 1, 2", "✗ fail trial 3", "✗ fail trial 4"]
    assert "a, trial 4: 29 != 2\n" in printed(print_summary, result, whole=True)


def test_comparison():
    before = run(*(case(name, "ppppp") for name in "abcd"), run_id="20260201-090000-0001")
    now = [case("a", "fffff"), case("b", "ppppf"), case("c", "ppppp"), case("e", "ppppp")]
    assert printed(terminal.print_compared, run(*now, baseline=before)) == snapshot("""\

Failed: 1 of 4 cases fails the run, 1 of the baseline's cases was not measured
(2 pass, 1 flaky, 1 fail)
This is a regression from 20260201-090000-0001.
In 20260201-090000-0001, and not measured now: d.
Run 20260301-120000-ab12: 4 cases, 20 trials, measured, 4.2s

Against 20260201-090000-0001: the suite regressed, and 1 case regressed.
  Cases           3 in both runs, 1 regressed, 1 new, 1 gone, 1 lower
  Pass rate       100% → 60% (p = 0.002)
  Cost per trial  $0.0020 → $0.0020
  Time per trial  800ms → 800ms

  regressed  a  5/5 → 0/5   p = 0.004
  new        e  none → 5/5
  gone       d  5/5 → none
  lower      b  5/5 → 4/5   within noise

✗ assertion at test_shop.py:14 (5 trials in 1 case)
  a, trial 1  tests/evals/test_shop.py:14
    assert False
  kensa show 20260301-120000-ab12 -k a --trial 1

verdict  case  trials  passed     cost   time
fail     a     ✗✗✗✗✗      0/5  $0.0100  800ms
         regressed; assertion at test_shop.py:14
""")


def test_changes_with_no_remark_keep_to_a_line_each():
    before = run(case("old", "ppppp"), run_id="20260201-090000-0001")
    text = printed(terminal.print_compared, run(case("fresh", "ppppp"), baseline=before))
    assert "  new   fresh  none → 5/5\n  gone  old    5/5 → none\n" in text


def test_case_and_trial():
    result = showcase()
    damaged = result.cases[1]
    assert printed(terminal.print_case, result, damaged, case_labels(result)) == snapshot("""\
flaky damaged
  Test           tests/evals/test_shop.py::test_shop
  Tags           refunds
  Passed         2/3 trials (95% interval 21-94%)
  Fails the run  no (allowed: min_pass_rate 0.6)

  trial  status  turns     cost   time  tools
      1  ✓ pass      2  $0.0020  800ms  issue_refund
      2  ✗ fail      2  $0.0020  800ms  issue_refund
      3  ✓ pass      2  $0.0020  800ms  issue_refund

Why damaged varies
  2 passed with `issue_refund(amount=29)`; 1 failed with
  `issue_refund(amount=290)`.

✗ fail trial 2  tests/evals/test_shop.py:14
  assert 290 == 29
  The refund was wrong.
""")
    assert printed(terminal.print_trial, "damaged", damaged.trials[0]) == snapshot("""\
✓ pass damaged, trial 1
800ms, 2 model turns, 620 → 48 tokens, cost $0.0020, judge $0.0005
├── input
│     Order A-1 arrived broken.
├── span  support  800ms
│   ├── model  gpt-x  reply 1, 300ms, 310 → 24 tokens, $0.0010
│   ├── tool  issue_refund  200ms  at 300ms
│   │     arguments  {"order": "A-1", "amount": 29}
│   │     result     {"refunded": 29}
│   └── model  gpt-x  reply 2, 300ms, 310 → 24 tokens, $0.0010  at 500ms
├── output
│     I refunded $29.
└── judge  judge-x  passed
      criteria  Is polite.
      reason    It is.
      evidence  I
""")


def test_runs():
    runs = [run(case("a", "p"), replay_of="20260201-090000-0001"), showcase()]
    assert printed(terminal.print_runs, runs, width=100) == snapshot("""\
run                   outcome  verdicts                                     passed    spent  time
20260301-120000-ab12  passed   1 pass (replay of 20260201-090000-0001)        100%           4.2s
20260301-120000-ab12  failed   1 pass, 1 flaky, 1 fail, 1 error, 1 skipped     58%  $0.0500  4.2s
                               gpt-x
""")


@pytest.mark.parametrize("width", [30, 61, 80, 200])
def test_hostile_text_stays_text(width):
    result = hostile()
    shown = [
        "\n".join(verdict_lines(result)),
        printed(print_summary, result, width=width),
        printed(terminal.print_compared, result, width=width),
        printed(terminal.print_case, result, result.cases[0], case_labels(result), width=width),
        printed(terminal.print_trial, "x", result.cases[0].trials[1], width=width),
    ]
    for text in shown:
        assert "[/red]" in text
        assert printable(text) == text
        assert "##[" not in text
        assert not [line for line in text.splitlines() if line.lstrip().startswith("::")]


def test_a_long_traceback_keeps_its_heading_and_both_ends():
    detail = "Traceback (most recent call last):\n" + "\n".join(f"frame {n}" for n in range(99))
    text = printed(print_summary, run(case("a", [trial("a", detail=detail)])))
    assert "\n    Traceback (most recent call last):\n      frame 0\n" in text
    assert ("frame 50" in text, "frame 98" in text) == (False, True)


def test_an_ascii_console_gets_ascii_marks():
    assert "+x+" in printed(print_summary, showcase(), encoding="ascii")


def test_a_label_is_as_short_as_tells_its_case_apart():
    keys = [("a.py::t", "x", ""), ("a.py::u", "x", ""), ("b.py::u", "x", ""), ("a.py::t", "y", "p")]
    assert list(labels_of(CaseId(*key) for key in keys).values()) == [
        "t[x]",
        "a.py::u[x]",
        "b.py::u[x]",
        "y[p]",
    ]


def test_numbers_do_not_mislead():
    assert [*map(percent, (0, 0.0001, 0.5, 0.9999, 1))] == ["0%", "0.1%", "50%", "99.9%", "100%"]
    assert [*map(duration, (999.7, 59_990, 3_725_000))] == ["1.0s", "1m00s", "1h02m"]


def test_plain_pytest_needs_no_rich_and_a_run_no_jinja():
    code = (
        "import sys, kensa.reports.plain, kensa.reports.github;"
        "print({'rich', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missed_suite_gate_that_markers_outrank_is_said():
    result = run(case("a", "pf", marked=0.5), min_suite_pass_rate=0.9)
    assert result.exit_code == 0
    assert "is below --min-suite-pass-rate 0.9.\nEach failing case" in printed(
        print_summary, result
    )


def test_a_failures_command_shows_it_alone_when_tests_share_a_case():
    shared = run(*(case("old", "f", test=f"test_{n}.py::test_{m}") for n, m in ("aa", "ab", "cb")))
    for each in shared.cases:
        words = shlex.split(causes_block(shared, [each]).causes[0].command)
        assert named_cases(shared, words[words.index("-k") + 1]) == [each]
