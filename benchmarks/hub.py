"""What a hub costs: bytes beyond the payloads, the time of a round, and its growth with the sites.

    python benchmarks/hub.py [bytes] [round] [sites] [--folder DIR]

Hub and sites are processes on 127.0.0.1, which save under DIR.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from measuring import print_machine, print_table, ratio
from websockets.asyncio.client import connect
from websockets.asyncio.server import ServerConnection, serve

import cfrl
from cfrl.network.hub_state import HubState
from cfrl.problems import as_problem
from cfrl.transport.certificates import hub_context, make_certificate, site_context
from cfrl.transport.folder import HubFolder
from cfrl.transport.status import read_status

SMALL, LARGE = "NoisyGrid-5x5-v0", "NoisyGrid-11x11-v0"
TOP_5 = {"compressor": "topk", "k": 5, "local_epochs": 1}
PROCESSES = multiprocessing.get_context("forkserver")
logging.getLogger("cfrl.network").setLevel(logging.ERROR)


class Timing(NamedTuple):
    """A hub's mean round after the first few, and how much its memory has grown by the last."""

    seconds: float
    processor_seconds: float
    memory: int


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def timed_hub(folder: Path, rounds: int) -> Timing:
    marks, save, process = {}, HubState.save, psutil.Process()

    def noting(state: HubState, server: Any, history: Any) -> None:
        save(state, server, history)
        if history.rounds in (2, rounds):
            marks.setdefault(
                history.rounds, (time.perf_counter(), time.process_time(), process.memory_info().rss)
            )

    HubState.save, before = noting, process.memory_info().rss
    cfrl.network.serve(folder)
    seconds, processor, _ = np.subtract(marks[rounds], marks[2]) / (rounds - 2)
    return Timing(seconds, processor, marks[rounds][2] - before)


def be_sites(folder: Path, sites: list[str], env: str) -> None:
    problem = as_problem(env)

    def join(site: str) -> None:
        cfrl.network.join(folder / "hub" / "invitations" / f"{site}.json", problem, state=folder / site)

    with ThreadPoolExecutor(len(sites)) as threads:
        list(threads.map(join, sites))


@contextmanager
def hub_run(base: Path, env: str, count: int, rounds: int, **settings: Any) -> Iterator[tuple[Path, Timing]]:
    """Yield the folder of a finished hub. Its sites share three processes."""
    with tempfile.TemporaryDirectory(dir=base) as name, ProcessPoolExecutor(4, PROCESSES) as pool:
        folder, sites = Path(name), [f"site{number}" for number in range(count)]
        keywords = {"address": free_address(), "sites": sites, "rounds": rounds, "seed": 0, "keepalive": 600}
        cfrl.network.init(folder / "hub", env, **keywords, **settings)
        hub = pool.submit(timed_hub, folder / "hub", rounds)
        for part in [pool.submit(be_sites, folder, sites[first::3], env) for first in range(min(count, 3))]:
            part.result()
        timing = hub.result()
        expected = cfrl.run(env, agents=count, rounds=rounds, seed=0, **settings)
        assert np.array_equal(cfrl.load(folder / "hub" / "result.npz").q, expected.q)
        yield folder / "hub", timing


def traffic(base: Path, env: str, rounds: int, settings: dict[str, Any]) -> Any:
    """Return one site's bytes up and down: of the payloads, and on the socket but for the result."""
    with hub_run(base, env, 1, rounds, **settings) as (hub, _):
        result, site = cfrl.load(hub / "result.npz"), read_status(HubFolder(hub))["sites"]["site0"]
        down = site["bytes_down"] - len(zlib.compress((hub / "result.npz").read_bytes()))
        return np.array(
            [[result.uplink_bits[-1] / 8, result.downlink_bits[-1] / 8], [site["bytes_up"], down]]
        )


def measure_bytes(base: Path) -> None:
    def row(env: str, name: str, settings: dict[str, Any]) -> list[object]:
        short, long = (traffic(base, env, rounds, settings) for rounds in (130, 230))
        payload, wire = (long - short) / 100
        once = (short[1] - 130 * wire).sum()
        return [env, name, *(f"{x:,.0f}" for x in (*payload, *(wire - payload), once))]

    both = TOP_5 | {"downlink": "topk", "downlink_k": 5}
    cases = [(SMALL, "Top-5 both ways", both), (LARGE, "Top-5 up", TOP_5), (LARGE, "None", {})]
    header = ["Problem", "Compressors", "Payload up", "Down", "Beyond it, up", "Down", "Once, to connect"]
    print_table("Bytes of a message, TLS included", header, (row(*case) for case in cases))


def synced(path: Path, size: int) -> None:
    """Replace a file so that it outlasts a power cut."""
    with path.with_suffix(".part").open("wb") as file:
        file.write(bytes(size))
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)
    os.fsync(folder := os.open(path.parent, os.O_RDONLY))
    os.close(folder)


def bare_site(address: str, certificate: str, folder: Path) -> None:
    async def answer() -> None:
        folder.mkdir()
        async for link in connect(
            f"wss://{address}", ssl=site_context(certificate), compression=None, proxy=None
        ):
            async for _ in link:
                synced(folder / "state", 500)
                await link.send(bytes(25))
            return

    asyncio.run(answer())


async def bare_hub(folder: Path, pool: ProcessPoolExecutor, rounds: int) -> float:
    """Return the seconds of a round with 400 bytes down and 25 up, in which each side saves first."""
    (certificate, key), address, links = make_certificate(), free_address(), asyncio.Queue[ServerConnection]()
    (folder / "certificate").write_bytes(certificate)
    (folder / "key").write_bytes(key)

    async def keep(link: ServerConnection) -> None:
        links.put_nowait(link)
        await link.wait_closed()

    context = hub_context(folder / "certificate", folder / "key")
    async with serve(keep, "127.0.0.1", int(address.split(":")[1]), ssl=context, compression=None):
        for site in range(3):
            pool.submit(bare_site, address, certificate.decode(), folder / str(site))
        sites = [await links.get() for _ in range(3)]
        for round in range(rounds):
            if round == 2:
                began = time.perf_counter()
            for site in sites:
                await site.send(bytes(400))
            for site in sites:
                await site.recv()
            synced(folder / "state", 500)
        seconds = (time.perf_counter() - began) / (rounds - 2)
        await asyncio.gather(*(site.close() for site in sites))
    return seconds


def round_row(base: Path, turns: int, rounds: int = 256) -> list[str]:
    ours, bare = [], []
    for _ in range(turns):
        with hub_run(base, SMALL, 3, rounds, **TOP_5) as (_, timing):
            ours.append(timing.seconds)
        with tempfile.TemporaryDirectory(dir=base) as name, ProcessPoolExecutor(3, PROCESSES) as pool:
            bare.append(asyncio.run(bare_hub(Path(name), pool, rounds)))
    times = [f"{1000 * statistics.median(seconds):.2f} ms" for seconds in (bare, ours)]
    return [*times, ratio(ours, bare)]


def measure_round(base: Path, turns: int = 5) -> None:
    """A folder in memory shows what is left where syncs cost nothing."""
    folders = {"The disk": base, "Memory": Path("/dev/shm")}
    rows = ([name, *round_row(folder, turns)] for name, folder in folders.items())
    header = ["Saving to", "Bare exchange and its syncs", "The hub's round", "Ratio"]
    print_table("A round of 3 sites", header, rows)


def measure_sites(base: Path) -> None:
    def row(count: int) -> list[object]:
        with hub_run(base, SMALL, count, 12, **TOP_5) as (_, timing):
            whole = f"{1000 * timing.seconds:.0f} ms", f"{1000 * timing.processor_seconds:.1f} ms"
            each = (
                f"{1e6 * timing.processor_seconds / count:.0f} µs",
                f"{timing.memory / count / 1000:.0f} kB",
            )
            return [count, *whole, each[0], f"{timing.memory / 1e6:.0f} MB", each[1]]

    header = [
        "Sites",
        "A round",
        "The hub's processor time",
        "For each site",
        "Its added memory",
        "For each site",
    ]
    print_table("Many sites on one hub", header, map(row, (125, 250, 500)))


def speed(repeats: int) -> None:
    PROCESSES.set_forkserver_preload(["cfrl.network"])
    measure_round(Path(tempfile.gettempdir()), repeats)
    measure_sites(Path(tempfile.gettempdir()))


if __name__ == "__main__":
    parts = {"bytes": measure_bytes, "round": measure_round, "sites": measure_sites}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    arguments = parser.parse_args()
    PROCESSES.set_forkserver_preload(["__main__"])
    print_machine()
    for part in arguments.parts:
        parts[part](arguments.folder)
