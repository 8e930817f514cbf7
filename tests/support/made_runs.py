"""Runs made from records, with fixed ids and times, for tests of what comes after the trials."""

import io

from msgspec.structs import replace
from rich.console import Console

from kensa.records.plan import Marker, PlannedCase
from kensa.records.run import RunHeader, Thresholds
from kensa.records.trial import Judgement, Step, Trial
from kensa.results.build import build_run

FILE = "tests/evals/test_shop.py"
HOSTILE = (
    "\x00\x1b[31m\ufffe\ud800[/red]]]></script><img src=x onerror=alert(1)>|`x` @team [a](b)"
    "\n::error::boo\r\n```\n##[group]%0A"
)
_LETTERS = {
    "p": {"status": "pass"},
    "f": {"status": "fail", "message": "assert False", "line": 14},
    "s": {"status": "skip", "message": "not today"},
    "a": {"status": "error", "error_kind": "agent", "message": "KeyError: 'sku'"},
    "t": {"status": "error", "error_kind": "timeout", "message": "Timed out after 5 s."},
    "c": {"status": "error", "error_kind": "crash", "message": "Killed by SIGSEGV."},
    "e": {"status": "error", "error_kind": "provider", "message": "The API answered 500."},
}


def tool(name, result=None, /, *, status="ok", **arguments):
    return Step(kind="tool", name=name, arguments=arguments, result=result, status=status)


def answer(text):
    return Step(kind="output", text=text)


def trial(letter, *steps, index=1, **fields):
    """p passes, f fails, s skips; a, t, c and e are agent, timeout, crash and provider errors."""
    usual = {
        "steps": list(steps),
        "tools": [step.name for step in steps if step.kind == "tool"],
        "cost_usd": 0.002,
        "known_spend_usd": 0.002,
        "duration_ms": 800.0,
        "wall_ms": 900.0,
    }
    return Trial(index=index, **usual | _LETTERS[letter] | fields)


def case(id, trials, *, configured=None, marked=None, **fields):
    """`trials` are records, or letters as in `trial`."""
    trials = [trial(each) if isinstance(each, str) else each for each in trials]
    planned = PlannedCase(
        id=id,
        configured_trials=configured or len(trials),
        marker=Marker(min_pass_rate=marked),
        **{"test": f"{FILE}::test_shop", "file": FILE, "line": 10} | fields,
    )
    return planned, [replace(each, index=index) for index, each in enumerate(trials, 1)]


def header(*, min_pass_rate=None, min_suite_pass_rate=None, **fields):
    thresholds = Thresholds(min_pass_rate=min_pass_rate, min_suite_pass_rate=min_suite_pass_rate)
    usual = {
        "run_id": "20260301-120000-ab12",
        "started_at": "2026-03-01T12:00:00+00:00",
        "duration_s": 4.2,
    }
    return RunHeader(thresholds=thresholds, **usual | fields)


def run(*cases, baseline=None, **fields):
    return build_run(header(**fields), cases, baseline=baseline)


def refund_trial(amount):
    def model(start_ms):
        usage = {"input_tokens": 310, "output_tokens": 24, "cost_usd": 0.001}
        return Step(
            kind="model", name="gpt-x", depth=1, start_ms=start_ms, duration_ms=300, **usage
        )

    refund = tool("issue_refund", {"refunded": amount}, order="A-1", amount=amount)
    steps = (
        Step(kind="input", text="Order A-1 arrived broken."),
        Step(kind="span", name="support", start_ms=0, duration_ms=800),
        model(0),
        replace(refund, depth=1, start_ms=300, duration_ms=200),
        model(500),
        answer(f"I refunded ${amount}."),
    )
    verdict = Judgement(
        criteria="Is polite.", passed=True, reasoning="It is.", evidence=["I"], model="judge-x"
    )
    usage = {"llm_turns": 2, "input_tokens": 620, "output_tokens": 48}
    if amount == 29:
        return trial("p", *steps, judgements=[verdict], judge_cost_usd=0.0005, **usage)
    return trial("f", *steps, message=f"assert {amount} == 29\nThe refund was wrong.", **usage)


def showcase(**fields):
    """A run with one of everything."""
    hung = trial(
        "t",
        tool("search", status="open"),
        detail='File "shop.py", line 3 in search',
        output="searching\n",
    )
    warned = trial(
        "p", warnings=["`lookup` was never seen to run."], retries=1, retry_cost_usd=0.01
    )
    return run(
        case("order_status", [warned, warned, "p"], tags=["orders"]),
        case("damaged", [*map(refund_trial, (29, 290, 29))], marked=0.6, tags=["refunds"]),
        case("no_receipt", "fff", tags=["refunds"]),
        case("slow", ["p", hung, "p"]),
        case("later", "sss"),
        **{"warnings": ["--no-judge let judge checks through."], "hints": ["Try -j 8."]} | fields,
    )


def hostile(**fields):
    """A run with hostile text in every field that a user can fill."""
    text = HOSTILE
    steps = [
        Step(kind=kind, name=text, text=text, arguments={text: text}, result=text)
        for kind in ("input", "model", "tool", "span", "output")
    ]
    judged = Judgement(criteria=text, passed=False, reasoning=text, evidence=[text], model=text)
    texts = {"message": text, "detail": text, "output": text, "warnings": [text]}
    trials = [
        trial("p"),
        trial("f", *steps, judgements=[judged], unpriced=[text], **texts),
        trial("c", **texts),
    ]
    names = {"test": f"{text}::{text}", "file": text, "tags": [text], "params": text}
    cases = [case(text, trials, **names), case(f"::error::{text}", [trial("s", message=text)])]
    baseline = run(case(text, "ppp", **names), case(text * 2, "p"), run_id=text)
    usual = {"warnings": [text], "hints": [text], "replay_of": text, "baseline": baseline}
    return run(*cases, **usual | fields)


def printed(show, *arguments, width=80, encoding="utf-8", **options):
    """What `show(console, ...)` prints where there is no terminal."""
    file = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    console = Console(file=file, width=width, height=24, markup=False, emoji=False, _environ={})
    show(console, *arguments, **options)
    file.seek(0)
    return file.read()


def varied(*, fields=None, **variants):
    """Each variant is a list with the trials of each case."""
    cases = [
        case(f"c{number}", trials, variant=name)
        for name, own in variants.items()
        for number, trials in enumerate(own)
    ]
    return run(*cases, variant_names=list(variants), **fields or {})
