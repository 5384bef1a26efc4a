"""Reading and learning from 10 million transitions of ICU-Sepsis, beside pandas and a loop over the rows."""

import contextlib
import dataclasses
import io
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
from cfrl.cli import main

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
            "The same method, 1 site": lambda: tables.update(ours=learn([log], penalty="bernstein").q),
            "The same method, 20 sites": lambda: learn(sites, penalty="bernstein"),
            "The default with its gain, 20 sites": lambda: learn(sites),
        },
        repeats,
    )
    # After its 40 rounds the loop has not quite converged.
    assert np.abs(tables["ours"] - tables["peer"]).mean() < 0.02, "they learn different tables"
    for name in list(times)[1:]:
        yield [
            name,
            milliseconds(times[name]),
            milliseconds(times["peer"]),
            ratio(times["peer"], times[name]),
        ]


def acting_rows(repeats: int) -> Iterator[list[str]]:
    """`cfrl act` on a million records, beside reading them with pandas and writing them out again."""
    rng = np.random.default_rng(0)

    def records(rows: int) -> pd.DataFrame:
        labels = {"ward": rng.choice(list("ABCDEF"), rows), "risk": rng.integers(5, size=rows)}
        quantities = {"kg": rng.normal(80, 12, rows).round(1), "balance": rng.normal(0, 500, rows).round(2)}
        return pd.DataFrame({"id": np.arange(rows), **labels, **quantities})

    rows = records(20_000).assign(action=rng.choice(["wait", "treat"], 20_000))
    rows["reward"] = rng.normal((rows["action"] == "treat") * (rows["risk"] + rows["kg"] / 10 - 10))
    with tempfile.TemporaryDirectory() as folder:
        result, new, out = (f"{folder}/{name}" for name in ("result.npz", "new.csv", "out.csv"))
        records(10**6).to_csv(new, index=False)

        def act() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                assert main(["act", result, new, "--out", out]) == 0

        for name, state in {"A table": ["ward", "risk"], "Measurements": ["risk", "kg", "balance"]}.items():
            cfrl.run(cfrl.read_log(rows, columns={"state": state}, ends="every")).save(result)
            times = in_turns(
                {"ours": act, "peer": lambda: pd.read_csv(new).to_csv(out, index=False)}, repeats
            )
            yield [name, *map(milliseconds, times.values()), ratio(times["ours"], times["peer"])]


def memory_rows() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for rows, states in ((10**6, 1000), (10**7, 1000), (10**6, 100_000)):
        state, following = rng.integers(states, size=(2, rows), dtype=np.int32)
        columns = {"state": state, "action": rng.integers(4, size=rows), "reward": rng.random(rows)}
        log = cfrl.read_log(pd.DataFrame(columns | {"next_state": following, "terminated": False}))
        tracemalloc.start()
        learn([log], rounds=30)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [f"{rows:,}", f"{states:,}", f"{peak / 1e6:,.0f} MB"]


def speed(repeats: int) -> None:
    model, clinicians = sepsis.load()
    log = cfrl.collect(model, clinicians, EPISODES, seed=0)
    header = ["CSV file", "`read_log`", "`pandas.read_csv`", "Time over pandas's"]
    print_table(f"Reading {len(log):,} transitions", header, reading_rows(log, repeats))
    sites = sepsis.site_logs(model, clinicians, 20, EPISODES // 20, 1)
    header = ["Run", "cfrl", "The loop", "Times as fast"]
    print_table("Learning from them", header, learning_rows(log, sites, repeats))
    header = ["Policy", "`cfrl act`", "pandas reads and writes", "Time over pandas's"]
    print_table("Deciding for a million records", header, acting_rows(repeats))
    print_table("Memory, for random transitions", ["Rows", "States", "Peak of a run"], memory_rows())
