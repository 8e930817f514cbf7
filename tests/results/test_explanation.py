# ruff: noqa: E501 (snapshots hold output as it is)
import uuid

from hypothesis import given
from hypothesis import strategies as st
from inline_snapshot import snapshot

from kensa.records.trial import Judgement
from kensa.results.flakes.explanation import explain_suite
from made_runs import answer, tool, trial

LOOKUP = tool("lookup", {"found": True}, name="Ada")
REJECTED = [Judgement(criteria="Is kind.", passed=False, reasoning="Too curt.")]


def explain(trials):
    return explain_suite([trials])[0].text


def refund(amount):
    return tool("issue_refund", {"receipt": str(uuid.uuid4())}, key=uuid.uuid4().hex, amount=amount)


def between(passing, failing, **fields):
    passed = [trial("p", *steps) for steps in passing]
    return explain(passed + [trial("f", *steps, **fields) for steps in failing])


def test_only_a_case_with_both_outcomes_is_explained():
    assert explain([trial("p"), trial("e"), trial("s")]) is None
    assert explain([trial("f"), trial("f")]) is None


def test_an_argument_among_ids_and_wording():
    def steps(amount, words):
        return [tool("search", q=words), refund(amount), answer(words)]

    passing = [steps(29, words) for words in ("a mug", "the mug", "mugs")]
    assert between(passing, [steps(290, "cup"), steps(290.0, "cups")]) == (
        "3 passed with `issue_refund(amount=29)`; 2 failed with `issue_refund(amount=290)`."
    )


def test_a_tool_that_is_added_dropped_swapped_repeated_or_moved():
    usual = [[LOOKUP, tool("reply")]] * 2
    assert between(usual, [[LOOKUP, refund(1), tool("reply")]]) == snapshot(
        "2 passed without `issue_refund`; 1 failed with it."
    )
    assert between(usual, [[tool("reply")]]) == snapshot(
        "2 passed with `lookup`; 1 failed without it."
    )
    assert between(usual, [[LOOKUP, refund(1)]]) == snapshot(
        "2 passed with `reply`; 1 failed with `issue_refund` instead."
    )
    assert between(usual, [[LOOKUP, LOOKUP, tool("reply")]]) == snapshot(
        "2 passed without call 2 of `lookup`; 1 failed with it."
    )
    assert between(usual, [[tool("reply"), LOOKUP]]) == snapshot(
        "2 passed with `lookup` before `reply`; 1 failed with them reversed."
    )


def test_a_result():
    def stock(left, at):
        return [
            tool("stock", f'{{"left": {left}, "at": "2026-03-01T12:00:0{at}"}}'),
            answer(str(left)),
        ]

    assert between([stock(3, 1), stock(3, 1)], [stock(0, 2)]) == snapshot(
        "2 passed after `stock` returned `left=3`; 1 failed after `stock` returned `left=0`."
    )
    broken = tool("lookup", "DB is down", status="error", name="Ada")
    assert between([[LOOKUP]] * 2, [[broken]]) == snapshot(
        '2 passed after `lookup` returned `found=true`; 1 failed after `lookup` failed with `"DB is down"`.'
    )


def test_an_answer():
    assert between([[answer("Yes")]] * 2, [[answer("No")], [answer("Maybe")]]) == snapshot(
        '2 passed with the answer `"Yes"`; 1 failed with the answer `"No"`; 1 failed with the answer `"Maybe"`.'
    )
    worded = [[answer("It costs 29.")], [answer("That is 29 dollars.")]]
    assert between(worded, [[answer("It costs 290.")]]) == snapshot(
        '2 passed with the answer `"It costs 29."` and the like; 1 failed with the answer `"It costs 290."`.'
    )


def test_a_long_value_is_cut_around_its_difference():
    text = "word " * 100
    assert between([[answer(f"{text}yes {text}")]] * 2, [[answer(f"{text}no {text}")]]) == snapshot(
        "2 passed with the answer `… word word word word word yes word word word word word word word word word word …`; 1 failed with the answer `… word word word word word no word word word word word word word word word word w…`."
    )


def test_each_way_of_failing_gets_a_sentence():
    assert between([[refund(29)], [refund(29)]], [[refund(290)], [refund(290)], []]) == snapshot(
        "2 passed with `issue_refund(amount=29)`; 2 failed with `issue_refund(amount=290)`. 2 passed with `issue_refund`; 1 failed without it."
    )


def test_a_parting_that_all_failures_share_outranks_an_earlier_stray():
    failing = [[LOOKUP, refund(290)], [refund(290)]]
    assert "2 failed with `issue_refund(amount=290)`" in between(
        [[refund(29)], [refund(29)]], failing
    )


def test_the_judge():
    assert between([[answer("No.")]] * 2, [[answer("No.")]], judgements=REJECTED) == snapshot(
        'Only the judge differs: 1 failed with an answer that it passed in another trial ("Too curt.").'
    )
    varied = [[answer("Sorry, no.")], [answer("Alas, no.")]]
    assert between(varied, [[answer("No.")]], judgements=REJECTED) == snapshot(
        'No tool call sets 1 failing trial apart. The answers vary in wording, and the judge rejected 1 ("Too curt.").'
    )


def test_nothing_separates():
    assert between([[LOOKUP]] * 2, [[LOOKUP]]) == snapshot(
        "Nothing in the recorded steps separates 1 failing trial from the 2 that passed."
    )


def test_variation_among_the_passing_trials_is_no_finding():
    a, b, other = tool("a"), tool("b"), tool("lookup", {"found": True}, name="Bo")
    for passing, failing in [
        ([[a, b], [b]], [a, b]),
        ([[a, b], [b, a]], [b, a]),
        ([[a], [a, a]], [a, a, a]),
        ([[LOOKUP, other]] * 2, [other, LOOKUP]),
        ([[tool("find", [1, 2])], [tool("find", [3])]], [tool("find", [4, 5, 6])]),
        ([[tool("a", {"took_ms": 3})]] * 2, [tool("a", {"took_ms": 4})]),
    ]:
        assert between(passing, [failing]).startswith("Nothing in the recorded steps separates")


def test_one_passing_trial_is_weak_evidence():
    assert between([[refund(29)]], [[refund(290)]]) == snapshot(
        "1 passed with `issue_refund(amount=29)`; 1 failed with `issue_refund(amount=290)`. With one passing trial, this difference may be chance."
    )
    assert between([[answer("a")]], [[answer("b")], [answer("c")]]) == snapshot(
        "Nothing in the recorded steps separates 2 failing trials from the 1 that passed, apart from the answers, which vary throughout."
    )


def test_one_trial_a_side_looks_past_a_reworded_query():
    passing = [tool("search", q="a broken blue mug"), refund(29)]
    failing = [tool("search", q="the mug that broke"), refund(290)]
    assert "1 failed with `issue_refund(amount=290)`" in between([passing], [failing])


def test_a_rejection_that_passing_trials_had_too_is_not_the_difference():
    trials = [trial(letter, answer("No."), judgements=REJECTED) for letter in "ppf"]
    assert explain(trials).startswith("Nothing")


def test_a_step_that_was_not_recorded_is_not_called_missing():
    assert between([[LOOKUP]] * 2, [[]], tools=None) == snapshot(
        "Nothing in the recorded steps separates 1 failing trial from the 2 that passed, but some steps were not recorded."
    )
    assert "without" not in between([[LOOKUP]] * 2, [[]], tools=["lookup"], omitted_steps=3)


def test_steps_lost_to_a_timeout_are_not_its_cause():
    passed = trial("p", LOOKUP, refund(29), answer("Done"))
    hung = trial("t", tool("lookup", status="open", name="Ada"), tools=None)
    assert explain([passed, passed, hung]) == snapshot(
        "1 ended in a timeout during `lookup`; no earlier step stands out."
    )


def test_a_secret_is_masked_even_when_it_is_the_difference():
    told = between(
        [[tool("login", password="hunter2")]] * 2, [[tool("login", password="swordfish")]]
    )
    assert "hunter2" not in told
    assert "swordfish" not in told


_VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.text("a{[1", max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=3,
)
_STATUSES = st.sampled_from(["ok", "ok", "error", "requested"])
_TOOLS = st.builds(tool, st.sampled_from("ab"), _VALUES, status=_STATUSES, x=_VALUES)
_PATHS = st.lists(
    st.lists(_TOOLS | st.builds(answer, st.sampled_from("12")), max_size=3), min_size=1, max_size=3
)


@given(_PATHS, _PATHS)
def test_a_path_that_also_passed_is_never_blamed(passing, others):
    assert between(passing, passing[-1:]).startswith("Nothing")
    assert between(passing, others).endswith(".")
