import pytest
from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.records.plan import Shard
from kensa.records.run import Stop
from kensa.results.merge import merge_shards
from made_runs import case, header, refund_trial, run

CASES = [
    case(f"c{position}", trials, position=position)
    for position, trials in enumerate(
        ["ppppp", [*map(refund_trial, (29, 290, 29))], "ffpff", "ppppf", "sssss"]
    )
]


def shard(index, count=3, **fields):
    cases = CASES[index - 1 :: count]
    return f"{index}.json", run(*cases, shard=Shard(index=index, count=count), **fields)


def merged(*sources, **options):
    return merge_shards(sources, run_id=header().run_id, started_at=header().started_at, **options)


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("gate", [None, 0.5, 0.9])
@pytest.mark.parametrize("baseline", [None, run(case("c2", "ppppp"), case("gone", "p"))])
def test_a_merged_run_equals_the_single_run(count, gate, baseline):
    options = {"min_suite_pass_rate": gate, "baseline": baseline, "warnings": ["--no-judge"]}
    shards = [shard(index, count, **options) for index in range(count, 0, -1)]
    assert merged(*shards, baseline=baseline) == run(*CASES, **options)


def test_an_incomplete_shard_stays_incomplete():
    stop = Stop(reason="budget", message="The budget is spent.")
    result = merged(shard(1), shard(2, stop=stop), shard(3))
    assert (result.complete, result.exit_code, result.stop) == (False, 3, stop)


def test_a_forgotten_baseline_is_pointed_out():
    assert "same --baseline" in merged(shard(1, 1, baseline=run(*CASES))).warnings[0]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "Shard 2/3 is missing"),
        (shard(1), "Shard 1/3 is repeated: 1.json and 1.json. Shard 2/3 is missing"),
        (shard(2, 4), "2.json is one of 4 shards, but 1.json is one of 3"),
        (shard(2, fingerprint="other"), "2.json is a shard of another suite than 1.json"),
        (shard(2, min_pass_rate=0.5), "different thresholds: min_pass_rate 0.5 and None"),
        (shard(2, replay_of="x"), "2.json is a replay"),
        (("all.json", run(*CASES)), "all.json is a whole run"),
        (("2.json", replace(shard(2)[1], cases=shard(1)[1].cases)), "in both 1.json and 2.json"),
    ],
)
def test_a_wrong_set_of_shards_is_refused_by_name(second, message):
    with pytest.raises(UsageError, match=message):
        merged(*filter(None, [shard(1), second, shard(3)]))
