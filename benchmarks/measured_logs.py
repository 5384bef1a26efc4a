"""What a function of measurements is worth, and how often its interval holds.

python benchmarks/measured_logs.py [policies] [safety] [intervals] [d3rlpy] [--trials N] [--steps N]

The last table needs d3rlpy, which learns from the pooled rows.
"""

import argparse
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import measured_problems as problems
import numpy as np
import pandas as pd
from measured_problems import BUSES, DOSING, GAMMA, TASKS, TRIAL, Task, decisions_of
from measuring import print_table

import cfrl
from cfrl.results.summary import summary

FIRST_SEED = 7000  # the method's constants were chosen on other seeds
CLEARLY_BELOW = 0.02  # of practice's value


def learn(task: Task, seed: int, sites: int = problems.SITES) -> tuple[cfrl.Result, float, int]:
    """Return the result, the processor's seconds for it and its gain, and the rows."""
    rows = task.rows(seed)
    logs = problems.site_logs(rows, task.actions, sites)
    begin = time.process_time()
    result = cfrl.run(logs, "offline", gamma=GAMMA, seed=seed, progress=False)
    return result, time.process_time() - begin, len(rows)


def seeds(trials: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + trials)


def median_and_range(values: list[float]) -> str:
    return f"{np.median(values):.4g} ({min(values):.4g} to {max(values):.4g})"


def policy_rows(arguments: argparse.Namespace) -> Iterator[list[Any]]:
    for name, task in TASKS.items():
        results, seconds, rows = zip(
            *(learn(task, seed) for seed in seeds(arguments.trials or 5)), strict=True
        )
        yield [
            name,
            f"{np.median(rows):,.0f}",
            f"{task.score(times=4):.4g}",
            median_and_range([task.score(decisions_of(result)) for result in results]),
            max(summary(result)["learning_rounds"] for result in results),
            f"{max(result.uplink_bits[-1] for result in results) / 8000:,.0f}",
            f"{np.median(seconds):.1f}",
        ]


def safety_rows(arguments: argparse.Namespace) -> Iterator[list[Any]]:
    cases = {
        "Dosing, no exploration": replace(DOSING, exploration=0.0, episodes=300, tests=3000),
        "Dosing, 2% at random": replace(DOSING, exploration=0.02, episodes=300, tests=3000),
        "CartPole, no exploration": replace(problems.CARTPOLE, exploration=0.0, episodes=40),
        "30 buses": replace(BUSES, episodes=30),
        "A rule with corners, 20% at random": problems.CORNERS,
        "Any of six is high, 20% at random": problems.ANY_OF_SIX,
    }
    for name, task in cases.items():
        practice, gains = task.score(), []
        for seed in seeds(arguments.trials or 25):
            result = learn(task, seed, sites=3)[0]
            decides = summary(result)["left_to_practice"] < 1
            gains.append(task.score(decisions_of(result)) - practice if decides else 0.0)
        below = np.less(gains, -CLEARLY_BELOW * abs(practice)).sum()
        yield [name, f"{practice:.4g}", f"{below} of {len(gains)}", median_and_range(gains)]


def interval_rows(arguments: argparse.Namespace) -> Iterator[list[Any]]:
    cases = {
        "A trial of two visits": TRIAL,
        "A threshold, 20% at random": problems.THRESHOLD,
        "Dosing, 300 episodes": replace(DOSING, episodes=300, tests=3000),
        "60 buses": replace(BUSES, episodes=60),
    }
    for name, task in cases.items():
        practice, found, trials = task.score(times=4), [], arguments.trials or 40
        for seed in seeds(trials):
            result = learn(task, seed, sites=3)[0]
            if gain := result.gain:
                found.append((task.score(decisions_of(result)) - practice, *gain.interval))
        truth, low, high = np.reshape(found, (-1, 3)).T
        yield [
            name,
            trials,
            trials - len(found),
            np.sum(low > truth),
            np.sum(low > 0),
            f"{truth.mean():.3g}",
            f"{np.median(high - low):.3g}",
        ]


def d3rlpy_policy(rows: pd.DataFrame, actions: int, seed: int, steps: int) -> Callable[[Any], Any]:
    """Discrete CQL with its default settings, and with the scaled observations that its manual advises."""
    import d3rlpy
    import structlog

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    d3rlpy.seed(seed)
    is_last = rows["episode"].diff(-1).ne(0)
    dataset = d3rlpy.dataset.MDPDataset(
        rows[problems.state_columns(rows)].to_numpy(np.float32),
        rows[["action"]].to_numpy(),
        rows[["reward"]].to_numpy(np.float32),
        rows["terminated"].to_numpy(np.float32),
        (is_last & ~rows["terminated"]).to_numpy(np.float32),
        action_size=actions,
    )
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    learner = d3rlpy.algos.DiscreteCQLConfig(gamma=GAMMA, observation_scaler=scaler).create(device=False)
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    learner.fit(dataset, n_steps=steps, n_steps_per_epoch=steps, **quiet)
    return lambda states: learner.predict(states.astype(np.float32))


def d3rlpy_rows(arguments: argparse.Namespace) -> Iterator[list[Any]]:
    for name, task in TASKS.items():
        ours, theirs, ratios = [], [], []
        for seed in seeds(arguments.trials or 3):
            result, seconds, _ = learn(task, seed)
            rows, begin = task.rows(seed), time.process_time()
            peer = d3rlpy_policy(rows, task.actions, seed, arguments.steps)
            ratios.append((time.process_time() - begin) / seconds)
            ours.append(task.score(decisions_of(result)))
            theirs.append(task.score(peer))
        yield [name, median_and_range(ours), median_and_range(theirs), f"{np.median(ratios):.0f}"]


TABLES = {
    "policies": (["Logs", "Rows", "Practice", "Learnt", "Rounds", "kB up", "Seconds"], policy_rows),
    "safety": (["Logs", "Practice", "Clearly below it", "Gain"], safety_rows),
    "intervals": (
        [
            "Logs",
            "Trials",
            "Not judged",
            "Interval above the truth",
            "Better than practice",
            "True gain",
            "Width",
        ],
        interval_rows,
    ),
    "d3rlpy": (["Logs", "cfrl", "d3rlpy", "Its time over ours"], d3rlpy_rows),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--trials", type=int, help="in place of each table's own number")
    parser.add_argument("--steps", type=int, default=100_000, help="d3rlpy's gradient steps")
    given = parser.parse_args()
    for title in given.tables or TABLES:
        header, table_rows = TABLES[title]
        print_table(title, header, table_rows(given))
