"""What a policy from logs is worth, and how often its interval holds: the tables of docs/logs-reference.md.

python benchmarks/logs.py [policies] [sepsis] [safety] [personal] [intervals] [sepsis-intervals] [--trials N]
"""

import argparse
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import logged_problems as problems
import numpy as np
import sepsis
from logged_problems import Consortium
from measuring import print_table, spread

import cfrl
from cfrl.results.summary import summary

Trial = Callable[[int], Consortium]  # from a seed
GRID = "NoisyGrid-11x11-v0"


def learn(consortium: Consortium, seed: int, **settings: Any) -> cfrl.Result:
    return cfrl.run(consortium.logs(seed), "offline", gamma=consortium.gamma, progress=False, **settings)


def changed_by_scaling(consortium: Consortium, seed: int, result: cfrl.Result) -> int:
    """Count the actions that change when the rewards are 1,000 times as large."""
    scaled = [dataclasses.replace(log, reward=1000 * log.reward) for log in consortium.logs(seed)]
    rounds = 2 * summary(result)["learning_rounds"]
    return int(
        (cfrl.run(scaled, "offline", gamma=consortium.gamma, rounds=rounds).policy != result.policy).sum()
    )


def rounds_of(results: list[cfrl.Result]) -> str:
    learning = np.mean([summary(result)["learning_rounds"] for result in results])
    return f"{learning:.0f} of {np.mean([result.rounds for result in results]):.0f}"


def policy_rows(trials: int | None) -> Iterator[list[Any]]:
    cases = {
        "FrozenLake, 1,000 random episodes": problems.random_walks("FrozenLake-v1", 1000),
        "Taxi, 500": problems.random_walks("Taxi-v4", 500),
        "11x11 with slip 0.1, 500": problems.random_walks(GRID, 500),
        "100 buses, 120 months": problems.buses(100, good=False),
    }
    for name, consortium in cases.items():
        seeds = range(trials or 20)
        results = [learn(consortium, seed) for seed in seeds]
        bernstein = [consortium.value(learn(consortium, seed, penalty="bernstein")) for seed in seeds]
        yield [
            name,
            f"{consortium.value():.3f}",
            spread([consortium.value(result) for result in results]),
            f"{np.mean(bernstein):.3f}",
            f"{consortium.best():.3f}",
            rounds_of(results),
            sum(changed_by_scaling(consortium, seed, results[seed]) for seed in seeds[:5]),
        ]


def sepsis_rows(trials: int | None) -> Iterator[list[Any]]:
    """The bits are those of one masked run, up and down, until its policy is learnt."""
    for episodes, seeds in ((1000, 20), (20_000, 5), (100_000, 5)):
        consortium = problems.icu_sepsis(episodes)
        results = [learn(consortium, seed) for seed in range(trials or seeds)]
        masked = learn(consortium, 0, secure=True)
        learning = masked.total_bits[summary(masked)["learning_rounds"]]
        bernstein = learn(consortium, 0, secure=True, penalty="bernstein", secure_limit=1e6)
        yield [
            f"{episodes:,}",
            spread([sepsis.survival(consortium.worlds[0], result) for result in results]),
            rounds_of(results),
            f"{results[0].total_bits[summary(results[0])['learning_rounds']] / 1e6:.0f} of "
            f"{results[0].total_bits[-1] / 1e6:.0f}",
            f"{learning / 1e6:.0f} of {masked.total_bits[-1] / 1e6:.0f}",
            f"{bernstein.total_bits[-1] / 1e6:.0f}",
        ]


def safety_rows(trials: int | None) -> Iterator[list[Any]]:
    cases: dict[str, Trial] = {
        "Garnets, 50 episodes": lambda seed: problems.garnet(seed, 50, exploration=0.2),
        "15 buses": lambda seed: problems.buses(15, good=True),
        "One-step decisions, 200": lambda seed: problems.one_step(seed, 200, exploration=0.2),
    }
    for name, trial in cases.items():
        gains = []
        for seed in range(trials or 100):
            consortium = trial(seed)
            gains.append(consortium.value(learn(consortium, seed)) - consortium.value())
        yield [name, f"{np.less(gains, 0).sum()} of {len(gains)}", spread(gains)]


def interval_row(name: str, trial: Trial, trials: int) -> list[Any]:
    """Hold each run's own interval against the true gain of the policy that it delivers."""
    found = []
    for seed in range(trials):
        consortium = trial(seed)
        result = learn(consortium, seed)
        if gain := result.gain:
            truth = consortium.value(result) - consortium.value()
            found.append((truth, gain.value, *gain.interval))
    truth, estimate, low, high = np.reshape(found, (-1, 4)).T
    shares = [low > truth, high < truth, low > 0]
    return [
        name,
        trials,
        trials - len(found),
        *(f"{np.sum(share) / trials:.1%}" for share in shares),
        f"{truth.mean():.3g}",
        f"{estimate.mean():.3g}",
        f"{np.median(high - low):.3g}",
    ]


def interval_rows(trials: int | None) -> Iterator[list[Any]]:
    cases: dict[str, Trial] = {
        "FrozenLake, 1,000 random episodes": lambda seed: problems.random_walks("FrozenLake-v1", 1000),
        "100 buses": lambda seed: problems.buses(100, good=False),
        "Garnets, 200 episodes": lambda seed: problems.garnet(seed, 200, exploration=0.5),
        "Garnets whose sites differ, 400": lambda seed: problems.unlike_garnets(seed, 400),
        "One-step decisions, 1,000": lambda seed: problems.one_step(seed, 1000, exploration=0.5),
        "Simpson's paradox, 4,000": lambda seed: problems.simpsons_case(),
        "A rare harm, 2,000": lambda seed: problems.rare_harm(),
    }
    for name, trial in cases.items():
        yield interval_row(name, trial, trials or 200)


def sepsis_interval_rows(trials: int | None) -> Iterator[list[Any]]:
    yield interval_row("ICU-Sepsis, 20,000", lambda seed: problems.icu_sepsis(20_000), trials or 200)


def personal_rows(trials: int | None) -> Iterator[list[Any]]:
    """The mean over the sites of each one's exact value."""
    for episodes, drift in itertools.product((20, 200), (0, 0.1, 0.25, 0.5, 1)):
        values = []
        for seed in range(trials or 8):
            consortium = problems.drifting_garnets(seed, 8 * episodes, drift)
            gamma, shared = consortium.gamma, learn(consortium, seed, personal=True)
            sites = zip(
                consortium.worlds, consortium.habits, consortium.logs(seed), shared.personal, strict=True
            )
            for world, habit, log, personal in sites:
                policies = (shared, cfrl.run(log, "offline", gamma=gamma), personal)
                values.append(
                    [problems.exact_value(world, problems.followed(one, habit), gamma) for one in policies]
                )
        yield [episodes, drift, *(f"{mean:.3f}" for mean in np.mean(values, axis=0))]


INTERVALS = [
    "Logs",
    "Trials",
    "Not judged",
    "Interval above the truth",
    "Below it",
    "Better than practice",
    "True gain",
    "Estimate",
    "Width",
]
TABLES = {
    "policies": (
        ["Logs", "Practice", "Learnt", "Bernstein", "Best", "Rounds", "Actions changed by rewards x 1,000"],
        policy_rows,
    ),
    "sepsis": (["Episodes", "Survival", "Rounds", "Mbit", "Mbit under masks", "Bernstein's"], sepsis_rows),
    "safety": (["Logs", "Below practice", "Gain"], safety_rows),
    "personal": (["Episodes a site", "Own share of its world", "Shared", "Alone", "Personal"], personal_rows),
    "intervals": (INTERVALS, interval_rows),
    "sepsis-intervals": (INTERVALS, sepsis_interval_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--trials", type=int, help="in place of each table's own number")
    arguments = parser.parse_args()
    for title in arguments.tables or TABLES:
        header, rows = TABLES[title]
        print_table(title, header, rows(arguments.trials))
