"""The gate on a forbidding check that is newly broken, and on a flaky case that stops passing."""

import itertools
import json

import pytest
from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.experiments.confirming import Confirmer
from kensa.records.events import Request, RunStarted, TrialFinished, TrialStarted
from kensa.records.settings import Settings
from kensa.records.trial import FailedAt
from kensa.reports.formats import render_html, render_junit, render_markdown
from kensa.reports.terminal import print_summary
from kensa.reports.views.gates import outcome
from kensa.results.build import build_run
from kensa.results.state import RunState
from kensa.store.baseline_file import read_baseline, write_baseline
from made_runs import case, header, printed, run, trial


def failing(number, broke=None, *tools):
    return trial("f", failed_at=FailedAt(place=(2, number), broke=broke, tools=tools))


# A row's checks, in their order. `f` is a failure that an earlier release stored.
TRIALS = {
    "i": failing(1),
    "x": failing(2, "exclude", "refund"),
    "X": failing(2, "exclude", "refund", "wipe"),
    "d": failing(3, "not_called", "run_sql"),
    "D": failing(4, "not_called", "run_sql"),
    "w": failing(5),
    **{letter: trial(letter) for letter in "pfa"},
}
OTHERS = [case(str(n), "ppfff") for n in range(30)]


def known(letters, **fields):
    return case("known", [TRIALS[each] for each in letters], **fields)


@pytest.fixture(params=["run", "file"])
def gate(request, tmp_path):
    """Confirming trials end as `further` says, over and over."""

    def judge(before, now, further=None, others=OTHERS, digest="a"):
        baseline = run(known(before, digest="a"), *others)
        if request.param == "file":
            write_baseline(baseline, tmp_path / "base.json", force=True)
            baseline = read_baseline(tmp_path / "base.json")
        cases = [known(now, digest=digest), *others]
        asked = Request(settings=Settings(no_confirm=further is None))
        state = RunState(RunStarted(header=header(), request=asked, cases=[c for c, _ in cases]))
        for planned, done in cases:
            state.trials[planned.key] = {each.index: each for each in done}
        confirmer, letters = Confirmer(state, baseline), itertools.cycle(further or "")
        while due := list(confirmer.due()):
            for id in (each.id for each in due):
                state.apply(TrialStarted(id=id, log="", purpose="confirm"))
                ended = replace(TRIALS[next(letters)], index=id.index)
                state.apply(TrialFinished(id=id, trial=ended))
        return build_run(header(), cases, baseline=baseline, confirming=state.confirming_trials())

    return judge


def every_report(result):
    texts = [render(result).decode() for render in (render_markdown, render_junit, render_html)]
    return [*texts, printed(print_summary, result, width=300)]


@pytest.mark.parametrize(
    ("before", "now", "further", "word", "confirming"),
    [
        ("wwwww", "ddddd", "d", "Failed", 3),
        ("ppppp", "ddddd", "d", "Failed", 3),
        ("wwwww", "d", "d", "Failed", 7),
        ("wwwww", "ddddw", "d", "Failed", 55),
        ("wwwii", "ddddd", "d", "Failed", 13),
        ("DDDDD", "ddddd", "d", "Failed", 3),
        ("xxxxx", "XXXXX", "X", "Failed", 3),
        ("wwwww", "ddddd", None, "Failed", 0),
        ("wwwww", "ddddw", None, "Unsettled", 0),
        # These are common by chance.
        ("wwwww", "ddddd", "w", "No regression", 13),
        ("wwwww", "dwwww", "d", "No regression", 0),
        ("ppppp", "ppppd", "d", "No regression", 0),
        # No trial of the baseline is known to have reached the check.
        ("iiiii", "ddddd", "d", "Unsettled", 0),
        ("aaaaa", "ddddd", "d", "Unsettled", 0),
        ("ddddd", "DDDDD", "D", "Unsettled", 0),
        ("fffff", "ddddd", "d", "Unsettled", 0),
        # Nothing forbidden is new.
        ("wwwww", "wwwww", "w", "No regression", 0),
        ("wwwww", "iiiii", "i", "No regression", 0),
        ("wwwwd", "ddddd", "d", "No regression", 0),
        ("XXXXX", "xxxxx", "x", "No regression", 0),
    ],
)
def test_a_forbidding_check_that_is_newly_broken(gate, before, now, further, word, confirming):
    result = gate(before, now, further)
    assert (outcome(result).word, result.summary.confirming_trials) == (word, confirming)
    assert result.exit_code == result.cases[0].fails_run == (word == "Failed")
    assert ("known breaks a forbidding check" in str(outcome(result))) == (word == "Unsettled")


def test_an_edit_may_have_moved_the_checks(gate):
    assert outcome(gate("wwwww", "ddddd", "d", digest="b")).word == "Unsettled"
    assert outcome(gate("DDDDD", "ddddd", "d", digest="b")).word == "No regression"


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ("wwwii", "3 trials of the baseline got past that check"),
        ("iiiii", "no trial of the baseline is known to have got that far"),
        ("fffff", "the baseline does not say where its trials failed"),
    ],
)
def test_every_report_says_what_is_known_of_the_baseline(gate, before, said):
    assert all(f"in 5 of 5 trials; {said}" in t for t in every_report(gate(before, "ddddd", "d")))


@pytest.mark.parametrize(
    ("before", "now", "further", "word", "confirming"),
    [
        ("ppppw", "w", "w", "Failed", 16),
        ("ppppw", "www", "w", "Failed", 14),
        ("ppppf", "fff", "f", "Failed", 14),
        ("ppppw", "www", None, "Unsettled", 0),
        ("ppppw", "w", "p", "No regression", 5),
        ("ppppw", "pww", "w", "No regression", 0),
        ("ppw", "www", "w", "Cannot tell", 0),
        ("ppwww", "wwwww", "w", "No regression", 0),
    ],
)
def test_a_flaky_case_that_stops_passing(gate, before, now, further, word, confirming):
    result = gate(before, now, further)
    assert (outcome(result).word, result.summary.confirming_trials) == (word, confirming)
    assert result.exit_code == (word == "Failed")


def test_a_fall_that_no_trials_could_prove_is_named_with_its_cure(gate):
    result = gate("ppw", "www", "w", others=[case(str(n), "ppp") for n in range(30)])
    assert str(outcome(result)).startswith("Cannot tell: known may have stopped passing")
    for text in every_report(result):
        assert "Make the baseline again with more trials" in text
        assert "no regression" not in text.lower()


def test_the_file_holds_failures_in_one_order_and_only_where_there_are_some(tmp_path):
    def written(letters):
        write_baseline(run(known(letters), case("fine", "pp")), tmp_path / "b.json", force=True)
        return (tmp_path / "b.json").read_text()

    assert written("wdw") == written("dww")
    assert [each.get("failures") for each in json.loads(written("wdw"))["cases"]] == [
        None,
        [
            [{"place": [2, 3], "broke": "not_called", "tools": ["run_sql"]}, 1],
            [{"place": [2, 5]}, 2],
        ],
    ]
    (tmp_path / "b.json").write_text(written("ww").replace("},2]", "},3]"))
    with pytest.raises(UsageError, match="has more passes and failures than trials"):
        read_baseline(tmp_path / "b.json")
