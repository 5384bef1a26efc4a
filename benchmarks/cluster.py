"""Measure runs on a Dask cluster of two single-threaded workers on this machine.

    python benchmarks/cluster.py {overhead,bytes,speedup} [--tls] [--direct] [--repeats N]

overhead: a whole round with almost nothing to learn, beside bare calls of Dask actors that do nothing.
bytes:    a round's payloads, beside what the workers' sockets carried (Linux only).
speedup:  a round on a 256x256 map with one worker and with two.

The scheduler and each worker are processes of their own. Messages pass through the scheduler, as is Dask's
default, unless --direct is given.
"""

import argparse
import socket
import statistics
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
from measuring import print_machine, print_table, ratio

import cfrl

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from clusters import Cluster

Rows = Iterator[list[object]]

WORKERS = ["a", "b"]
_TCP_INFO = "120xQQ"  # Linux's struct tcp_info, up to bytes_acked and bytes_received


class Idle:
    def call(self) -> None:
        pass


def per_round(read: Callable[[], Any], env: Any, rounds: int, **keywords: Any) -> tuple[Any, cfrl.Result]:
    """Return how much a reading grows in a round, after as many rounds again to warm up."""
    readings = []
    keywords |= {"callback": lambda *_: readings.append(read()), "callback_every": rounds}
    result = cfrl.run(env, rounds=2 * rounds, seed=0, progress=False, **keywords)
    return (readings[1] - readings[0]) / rounds, result


def round_seconds(env: Any, rounds: int, **keywords: Any) -> float:
    return float(per_round(time.perf_counter, env, rounds, **keywords)[0])


def call_seconds(actors: list[Any], calls: int = 150) -> float:
    """Return the time to call all these actors at once, and to have their answers."""
    begin = time.perf_counter()
    for _ in range(calls):
        for answer in [actor.call() for actor in actors]:
            answer.result()
    return (time.perf_counter() - begin) / calls


def trials(first: Callable[[], float], second: Callable[[], float], repeats: int) -> list[tuple[float, ...]]:
    """Return the seconds that each reports, in turns. They time themselves, to leave a run's start out."""
    return list(zip(*[(first(), second()) for _ in range(repeats)], strict=True))


def median(seconds: tuple[float, ...]) -> str:
    return f"{1000 * statistics.median(seconds):,.1f} ms"


def overhead(client: Any, repeats: int) -> Rows:
    actors = [client.submit(Idle, actor=True, workers=[name], pure=False).result() for name in WORKERS]
    keywords = {"client": client, "compressor": "topk", "k": 5, "local_epochs": 1}
    for count in (1, 2):
        ours = partial(round_seconds, "NoisyGrid-5x5-v0", 150, workers=WORKERS[:count], **keywords)
        bare, whole = trials(partial(call_seconds, actors[:count]), ours, repeats)
        yield [count, median(bare), median(whole), ratio(whole, bare)]


def socket_bytes() -> Any:
    """Return what this process has sent and received on its open TCP connections."""
    total = np.zeros(2)
    for connection in psutil.Process().net_connections("tcp"):
        with socket.fromfd(connection.fd, connection.family, connection.type) as copy:
            info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, struct.calcsize(_TCP_INFO))
        total += struct.unpack(_TCP_INFO, info)
    return total


def traffic(client: Any, _: int) -> Rows:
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
    keywords = {"client": client, "local_epochs": 10, "q_star": cfrl.solve(mdp)}
    for title, settings in {"Top-2600": {"compressor": "topk", "k": 2600}, "None": {}}.items():
        work = partial(round_seconds, mdp, 3, **keywords, **settings)
        one, two = trials(partial(work, workers=["a"] * 50), partial(work, workers=WORKERS * 25), repeats)
        yield [title, median(one), median(two), ratio(one, two)]


MEASUREMENTS = {
    "overhead": (overhead, "A round on 5x5", ["Workers", "Bare calls", "Round", "Ratio"]),
    "bytes": (
        traffic,
        "One worker's bytes in a round on 11x11",
        ["Agents on the worker", "Compressor", "Payloads up", "Sent", "Broadcast", "Received"],
    ),
    "speedup": (speedup, "A round on 256x256, 50 agents", ["Compressor", "One worker", "Two", "Ratio"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--tls", action="store_true")
    parser.add_argument("--direct", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, WORKERS, tls=arguments.tls) as cluster:
        client = cluster.client(direct_to_workers=arguments.direct, set_as_default=True)
        measure, title, header = MEASUREMENTS[arguments.measurement]
        print_machine()
        print_table(title, header, measure(client, arguments.repeats))
