"""Small logs for the tests of learning from them."""

import numpy as np
import pandas as pd

import cfrl

COLUMNS = ["state", "action", "reward", "next_state", "terminated"]


def log_of(rows, **keywords):
    """Return the log of rows (state, action, reward, next state, terminated), and perhaps their episodes."""
    return cfrl.read_log(pd.DataFrame(rows, columns=[*COLUMNS, "episode"][: len(rows[0])]), **keywords)


def lakes(sites=3, episodes=400):
    """Return the sites' logs of random walks on the slippery lake."""
    return [cfrl.collect("FrozenLake-v1", episodes=episodes, seed=site) for site in range(sites)]


LAKES = lakes()


def learn(logs, gamma=0.95, **settings):
    """Return a run on logs."""
    return cfrl.run(logs, "offline", gamma=gamma, **{"seed": 0} | settings)


def bandit(outcomes, state="case", **keywords):
    """Return a log of one-step episodes, in a shuffled order, from each action's (successes, rows)."""
    rows = [
        (state, action, float(row < successes), None, True)
        for action, (successes, count) in outcomes.items()
        for row in range(count)
    ]
    return log_of([rows[row] for row in np.random.default_rng(0).permutation(len(rows))], **keywords)


def simpsons_sites():
    """Return two sites' logs. The new action is worse at both, and the better site prefers it."""
    return [bandit({"old": (180, 200), "new": (1440, 1800)}), bandit({"old": (720, 1800), "new": (60, 200)})]


def ward(name):
    """Return one of two sites' logs, whose labels differ."""
    rows = {
        "north": [("low", "wait", 0, "high", False), ("high", "treat", 1, None, True)],
        "south": [
            ("ward", "wait", 0, "low", False),
            ("high", "wait", -1, None, True),
            ("low", "=treat", 0.25, None, True),
        ],
    }
    return log_of(rows[name] * 20)


def steps(log):
    """Return a log's transitions as tuples, in its own labels."""
    frame = log.to_frame().drop(columns=["episode", "step", "truncated"]).astype(object)
    return list(map(tuple, frame.where(frame.notna(), None).to_numpy()))
