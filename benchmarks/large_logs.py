"""Reading and learning from 10 million transitions of ICU-Sepsis, beside pandas and a loop over the rows."""

import dataclasses
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sepsis
from measuring import in_turns, milliseconds, print_table, ratio
from numpy.typing import NDArray
from pyarrow import csv

import cfrl

EPISODES = 1_080_000
PESSIMISM = 0.25


def over_the_rows(log: cfrl.Log, rounds: int = 40) -> NDArray[np.float64]:
    """The same iteration as a researcher would write it, for values between 0 and 1."""
    pair, size = log.state.astype(np.intp) * log.actions + log.action, log.states * log.actions
    following, discount = log.next_state.astype(np.intp), sepsis.GAMMA * ~log.terminated
    n, q = np.bincount(pair, minlength=size).clip(1), np.zeros((log.states, log.actions))
    for _ in range(rounds):
        y = log.reward + discount * q.max(axis=1)[following]
        mean = np.bincount(pair, y, size) / n
        variance = (np.bincount(pair, y * y, size) / n - mean**2).clip(0)
        q = (
            (mean - np.maximum(np.sqrt(PESSIMISM * variance / n), 2 * PESSIMISM / n))
            .clip(0, 1)
            .reshape(q.shape)
        )
    return q


def learn(logs: list[cfrl.Log], **settings: Any) -> cfrl.Result:
    """Learn from copies, which have not yet merged their equal transitions."""
    return cfrl.run(list(map(dataclasses.replace, logs)), "offline", gamma=sepsis.GAMMA, **settings)


def reading_rows(log: cfrl.Log, repeats: int) -> Iterator[list[str]]:
    table = pa.Table.from_pandas(log.to_frame())
    labelled = table.drop_columns(["next_state", "step", "truncated"])
    for column, count in (("state", log.states), ("action", log.actions)):
        names = pa.array([f"{column} {number}" for number in range(count)])
        labelled = labelled.drop_columns(column).append_column(column, names.take(table[column]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for name, rows in {"ids, all 8 columns": table, "labels, without `next_state`": labelled}.items():
            csv.write_csv(rows, path, csv.WriteOptions(quoting_style="none"))
            times = in_turns(
                {"ours": lambda: len(cfrl.read_log(path)), "peer": lambda: len(pd.read_csv(path))}, repeats
            )
            yield [name, *map(milliseconds, times.values()), ratio(times["ours"], times["peer"])]


def learning_rows(log: cfrl.Log, sites: list[cfrl.Log], repeats: int) -> Iterator[list[str]]:
    tables = {}
    times = in_turns(
        {
            "peer": lambda: tables.update(peer=over_the_rows(log)),
            "1": lambda: tables.update(ours=learn([log]).q),
            "20": lambda: learn(sites),
        },
        repeats,
    )
    # After its 40 rounds the loop has not quite converged.
    assert np.abs(tables["ours"] - tables["peer"]).mean() < 0.02, "they learn different tables"
    for name in ("1", "20"):
        yield [
            name,
            milliseconds(times[name]),
            milliseconds(times["peer"]),
            ratio(times["peer"], times[name]),
        ]


def memory_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for rows, states in ((10**6, 1000), (10**7, 1000), (10**6, 100_000)):
        state, following = rng.integers(states, size=(2, rows), dtype=np.int32)
        columns = {"state": state, "action": rng.integers(4, size=rows), "reward": rng.random(rows)}
        log = cfrl.read_log(pd.DataFrame(columns | {"next_state": following, "terminated": False}))
        tracemalloc.start()
        learn([log], rounds=3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"{rows:,}", f"{states:,}", f"{peak / 1e6:,.0f} MB"]


def speed(repeats: int) -> None:
    model, clinicians = sepsis.load()
    log = cfrl.collect(model, clinicians, EPISODES, seed=0)
    header = ["CSV file", "`read_log`", "`pandas.read_csv`", "Time over pandas's"]
    print_table(f"Reading {len(log):,} transitions", header, reading_rows(log, repeats))
    sites = sepsis.site_logs(model, clinicians, 20, EPISODES // 20, 1)
    header = ["Sites", "cfrl", "The loop", "Times as fast"]
    print_table("Learning from them", header, learning_rows(log, sites, repeats))
    print_table("Memory, for random transitions", ["Rows", "States", "Peak of a run"], memory_rows())
