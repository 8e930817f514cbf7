"""What is worth telling whoever started a run, once it has ended."""

from collections.abc import Iterator

from kensa.results.state import RunState

# Below this, reuse would save too little to be worth weaker isolation.
_COSTLY_SETUP_MS = 250


def advise(state: RunState, most_at_once: int, *, resumable: bool) -> Iterator[str]:
    if state.header.replay_of:
        return
    trials = [trial for by_index in state.trials.values() for trial in by_index.values()]
    if not state.cases and not state.request.shard:
        yield "No test was selected. Check the paths, -k and --tag."
    could_be_a_clash = ("agent", "test", "setup", "teardown", "timeout")
    if most_at_once > 1 and any(
        trial.status == "fail" or trial.error_kind in could_be_a_clash for trial in trials
    ):
        yield (
            "Trials ran side by side. If they share a database, file or port, "
            "try --workers 1, or mark the test serial=True."
        )
    setup_ms = sum(trial.shared_setup_ms for trial in trials)
    dominates = setup_ms > max(sum(t.wall_ms for t in trials) / 2, _COSTLY_SETUP_MS * len(trials))
    if dominates and len(trials) > 1 and state.header.isolation != "reuse":
        yield (
            "Session fixtures took most of the time, since each trial sets them up anew. "
            "--isolation reuse keeps them between trials."
        )
    if (stop := state.header.stop) and resumable:
        more_budget = " --max-cost USD" if stop.reason == "budget" else ""
        yield f"To go on from here: kensa eval --resume{more_budget}"
