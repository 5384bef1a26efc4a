"""Measure runs on a Dask cluster of two single-threaded workers on this machine.

    python benchmarks/cluster.py     a round's payloads, beside what the workers' sockets carried (Linux only)
    python benchmarks/speed.py dask  the time of a small round and of a large one

The scheduler and each worker are processes of their own. Messages pass through the scheduler, as is Dask's
default, unless a row says otherwise.
"""

import socket
import statistics
import struct
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from measuring import print_table, ratio

import cfrl

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from clusters import Cluster

Rows = Iterator[list[object]]

WORKERS = ["a", "b"]
_TCP_INFO = "120xQQ"  # Linux's struct tcp_info, up to bytes_acked and bytes_received


def per_round(read: Callable[[], Any], env: Any, rounds: int, **keywords: Any) -> tuple[Any, cfrl.Result]:
    """Return how much a reading grows in a round, after as many rounds again to warm up."""
    readings = []
    keywords = {"gamma": 0.8, "learning_rate": 0.01, "local_epochs": 10} | keywords
    keywords |= {"callback": lambda *_: readings.append(read()), "callback_every": rounds}
    result = cfrl.run(env, rounds=2 * rounds, seed=0, progress=False, **keywords)
    return (readings[1] - readings[0]) / rounds, result


def round_seconds(env: Any, rounds: int, **keywords: Any) -> float:
    return float(per_round(time.perf_counter, env, rounds, **keywords)[0])


def call_seconds(actors: list[Any], calls: int = 150) -> float:
    """Return the time to call all these actors at once, and to have their answers."""
    begin = time.perf_counter()
    for _ in range(calls):
        for answer in [actor.clear() for actor in actors]:
            answer.result()
    return (time.perf_counter() - begin) / calls


def trials(first: Callable[[], float], second: Callable[[], float], repeats: int) -> list[tuple[float, ...]]:
    """Return the seconds that each reports, in turns. They time themselves, to leave a run's start out."""
    return list(zip(*[(first(), second()) for _ in range(repeats)], strict=True))


def median(seconds: tuple[float, ...]) -> str:
    return f"{1000 * statistics.median(seconds):,.1f} ms"


@contextmanager
def connected(tls: bool = False, direct: bool = False) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, WORKERS, tls=tls) as cluster:
        yield cluster.client(direct_to_workers=direct, set_as_default=True)


def overhead(repeats: int) -> Rows:
    """Time a whole round with almost nothing to learn, beside bare calls of actors: empty queues."""
    for route, options in {"Scheduler": {}, "With TLS": {"tls": True}, "Direct": {"direct": True}}.items():
        with connected(**options) as client:
            actors = [
                client.submit(deque, actor=True, workers=[name], pure=False).result() for name in WORKERS
            ]
            keywords = {"client": client, "compressor": "topk", "k": 5, "local_epochs": 1, "workers": WORKERS}
            ours = partial(round_seconds, "NoisyGrid-5x5-v0", 150, **keywords)
            bare, whole = trials(partial(call_seconds, actors), ours, repeats)
        yield [route, median(bare), median(whole), ratio(whole, bare)]


def socket_bytes() -> Any:
    """Return what this process has sent and received on its open TCP connections."""
    total = np.zeros(2)
    for connection in psutil.Process().net_connections("tcp"):
        with socket.fromfd(connection.fd, connection.family, connection.type) as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, struct.calcsize(_TCP_INFO))
        total += struct.unpack(_TCP_INFO, info)
    return total


def traffic(client: Any) -> Rows:
    for agents, k in [(2, 5), (50, 5), (50, 50), (50, None)]:
        keywords = {"client": client, "agents": agents, "compressor": "topk" if k else "none", "k": k}
        (sent, received), result = per_round(
            lambda: sum(client.run(socket_bytes).values()) / len(WORKERS),
            "NoisyGrid-11x11-v0",
            200,
            **keywords,
        )
        up, down = result.uplink_bits[1] * agents / len(WORKERS) / 8, result.downlink_bits[1] / 8
        counts = [f"{count:,.0f}" for count in (up, sent, down, received)]
        yield [agents // len(WORKERS), f"Top-{k}" if k else "None", *counts]


def speedup(client: Any, repeats: int) -> Rows:
    layout = ["S" + "." * 255, *["." * 256] * 254, "." * 255 + "G"]
    mdp = cfrl.MDP.from_env(gymnasium.make("NoisyGrid-v0", layout=layout))
    keywords = {"client": client, "local_epochs": 10, "q_star": cfrl.solve(mdp, 0.8)}
    for title, settings in {
        "Top-2600": {"compressor": "topk", "k": 2600},
        "None": {},
        "None, with agents that alternate between the workers": {"workers": WORKERS * 25},
    }.items():
        work = partial(round_seconds, mdp, 3, **keywords, **settings)
        one, two = trials(partial(work, workers=["a"] * 50), work, repeats)
        yield [title, median(one), median(two), ratio(one, two)]


def speed(repeats: int) -> None:
    print_table("Dask: a round on 5x5", ["Route", "Bare calls", "Round", "Ratio"], overhead(repeats))
    with connected() as client:
        header = ["Compressor", "One worker", "Two", "Gain"]
        print_table("Dask: a round on 256x256, K=10", header, speedup(client, repeats))


if __name__ == "__main__":
    with connected(tls=True) as secured:
        columns = ["Agents on the worker", "Compressor", "Payloads up", "Sent", "Broadcast", "Received"]
        print_table("One worker's bytes in a round on 11x11", columns, traffic(secured))
