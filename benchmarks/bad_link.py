"""A hub and three sites in two network namespaces, joined by a link that delays and loses IP packets.

    sudo python benchmarks/bad_link.py

It needs Linux and `ip`. The link is a TUN device in each namespace, so it needs no netem in the kernel,
and TCP meets the losses as it would on a real one. The namespaces have no other route.
"""

import fcntl
import os
import random
import select
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from measuring import print_table

import cfrl
from cfrl.transport.folder import HubFolder
from cfrl.transport.status import read_status

DELAY, LOSS = 0.2, 0.05  # each way
ENV, SITES = "NoisyGrid-11x11-v0", ["north", "south", "east"]
ADDRESSES = {"hub": "10.99.0.1", "sites": "10.99.0.2"}
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001


def be_link(address: str, descriptor: int) -> None:
    """Carry packets between this namespace's device and the other end, until that is gone."""
    device, other = os.open("/dev/net/tun", os.O_RDWR), socket.socket(fileno=descriptor)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"far0", TUN_WITHOUT_HEADER))
    for command in (f"address add {address}/30 dev far0", "link set dev far0 up"):
        subprocess.run(["ip", *command.split()], check=True)
    print(flush=True)
    flying: deque[tuple[float, bytes]] = deque()
    while True:
        ready = select.select(
            [device, other], [], [], max(0, flying[0][0] - time.monotonic()) if flying else None
        )[0]
        if device in ready:
            packet = os.read(device, 2**16)
            if random.random() >= LOSS:
                flying.append((time.monotonic() + DELAY, packet))
        if other in ready:
            if not (packet := other.recv(2**16)):
                return
            os.write(device, packet)
        while flying and flying[0][0] <= time.monotonic():
            other.send(flying.popleft()[1])


def namespace(side: str) -> str:
    return f"cfrl-{side}-{os.getpid()}"


def start(stack: ExitStack, side: str, *arguments: object, **options: Any) -> subprocess.Popen[bytes]:
    command = ["ip", "netns", "exec", namespace(side), sys.executable, *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
    stack.callback(process.kill)
    return process


def packet_bytes() -> list[int]:
    """Return what the sites' device has sent and received, with the headers of TCP and IP."""
    files = [f"/sys/class/net/far0/statistics/{way}_bytes" for way in ("tx", "rx")]
    return [
        int(x)
        for x in subprocess.check_output(["ip", "netns", "exec", namespace("sites"), "cat", *files]).split()
    ]


def row(name: str, patience: dict[str, Any]) -> list[object]:
    with ExitStack() as stack:
        folder, settings = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            {"algorithm": "speedy", "gamma": 0.8, "secure": False, "seed": 0},
        )
        expected, before = cfrl.run(ENV, agents=len(SITES), **settings), packet_bytes()
        keywords = {"address": f"{ADDRESSES['hub']}:8765", "sites": SITES, "q_star": expected.q_star}
        invitations = cfrl.network.init(folder / "hub", ENV, **keywords, **settings, **patience)
        began, hub = time.monotonic(), start(stack, "hub", "-m", "cfrl", "serve", folder / "hub")
        sites = [
            start(stack, "sites", "-m", "cfrl", "join", invitations[site], ENV, "--state", folder / site)
            for site in SITES
        ]
        assert [process.wait() for process in (hub, *sites)] == [0] * (1 + len(SITES))
        seconds, result = time.monotonic() - began, cfrl.load(folder / "hub" / "result.npz")
        facts = read_status(HubFolder(folder / "hub"))["sites"].values()
    return [
        name,
        f"{result.rounds} in {seconds:.0f} s",
        sum(site["missed"] for site in facts),
        f"{result.rmse[-1]:.4f}",
        "Yes" if np.array_equal(result.q, expected.q) else "No",
        f"{result.total_bits[-1] / 8000:.1f} kB",
        f"{sum(site['bytes_up'] + site['bytes_down'] for site in facts) / len(SITES) / 1000:.1f} kB",
        f"{(sum(packet_bytes()) - sum(before)) / len(SITES) / 1000:.1f} kB",
    ]


def main() -> None:
    with ExitStack() as stack:
        for (side, address), end in zip(
            ADDRESSES.items(), socket.socketpair(type=socket.SOCK_SEQPACKET), strict=True
        ):
            subprocess.run(["ip", "netns", "add", namespace(side)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(side)])
            with end:
                link = start(stack, side, __file__, address, end.fileno(), pass_fds=[end.fileno()])
            assert link.stdout
            assert link.stdout.readline()
        cases = {"Waits for all": {}, "`--deadline 0.7 --quorum 2`": {"deadline": 0.7, "quorum": 2}}
        header = [
            "The hub",
            "Rounds",
            "Missed answers",
            "RMSE",
            "`cfrl.run`'s table",
            "Payloads",
            "With TLS",
            "As IP",
        ]
        title = f"Speedy on {ENV}, {1000 * DELAY:.0f} ms and {LOSS:.0%} loss each way; bytes for each site"
        print_table(title, header, (row(*case) for case in cases.items()))


if __name__ == "__main__":
    be_link(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
