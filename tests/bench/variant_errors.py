"""How often an unchanged agent is called better or worse than itself, in seeded runs."""

import random

from kensa.records.trial import Trial
from kensa.results.variants import compare_variants

RUNS = 2000
OUTCOMES = [Trial(index=1, status="pass"), Trial(index=1, status="fail")]


def error_rate(cases, trials, variants):
    chance, wrong = random.Random(1), 0
    for _ in range(RUNS):
        # Many cases nearly always pass or nearly always fail, and the rest are flaky.
        rates = [chance.betavariate(0.8, 0.5) for _ in range(cases)]
        sides = {
            str(variant): {
                ("test", str(case), ""): chance.choices(OUTCOMES, [rate, 1 - rate], k=trials)
                for case, rate in enumerate(rates)
            }
            for variant in range(variants)
        }
        wrong += any(each.versus.finding != "cannot_tell" for each in compare_variants(sides)[1:])
    return wrong / RUNS


if __name__ == "__main__":
    for cases in (3, 5, 10, 50, 115):
        rates = (f"{error_rate(cases, 5, variants):.1%}" for variants in (2, 4))
        print(f"{cases} cases of 5 trials, with 2 and with 4 variants:", *rates, flush=True)
