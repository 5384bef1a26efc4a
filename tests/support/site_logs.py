"""Small logs for the tests of learning from them."""

import pandas as pd

import cfrl

COLUMNS = ["state", "action", "reward", "next_state", "terminated"]


def log_of(rows, **keywords):
    """Return the log of rows (state, action, reward, next state, terminated), and perhaps their episodes."""
    return cfrl.read_log(pd.DataFrame(rows, columns=[*COLUMNS, "episode"][: len(rows[0])]), **keywords)


def lakes(sites=3, episodes=400):
    """Return the sites' logs of random walks on the slippery lake."""
    return [cfrl.collect("FrozenLake-v1", episodes=episodes, seed=site) for site in range(sites)]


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
