"""Put the random streams through dieharder, as the main job uses them: one for each agent and round.

    python benchmarks/battery.py [TEST ...]

It needs the program `dieharder`. Left out are the tests that it marks as suspect, the one that fails every
generator unless given a dimension (201), and the three that take most of an hour (17, 200 and 203).
"""

import contextlib
import itertools
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

from cfrl.streams import SAMPLING, Streams
from cython_ext.streams import raw_draws

AGENTS, ROUNDS_AT_ONCE = 50, 16
WORDS = 256  # what an epoch on the 11x11 map takes
TESTS = (0, 1, 2, 3, 4, 8, 9, 10, 11, 12, 13, 15, 16, 100, 101, 102, 202, 204, 205, 206, 207, 208, 209)
FROM_STANDARD_INPUT = ("-g", "200")


def words(across: bool) -> Iterator[bytes]:
    """Yield one stream after the other; or `across` them, the same word of neighbouring agents and rounds."""
    streams = Streams(0)
    for first in itertools.count(0, ROUNDS_AT_ONCE):
        places = itertools.product(range(first, first + ROUNDS_AT_ONCE), range(AGENTS))
        drawn = np.array([raw_draws(streams.key(SAMPLING, agent, round), WORDS) for round, agent in places])
        yield (drawn.T if across else drawn).tobytes()


def verdicts(test: int, across: bool) -> list[str]:
    """Return PASSED, WEAK or FAILED for each of a test's p-values. One in a hundred is WEAK by chance."""
    command = ["dieharder", *FROM_STANDARD_INPUT, "-d", str(test)]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as battery:
        with contextlib.suppress(BrokenPipeError):  # the test has read all that it needs
            for block in words(across):
                battery.stdin.write(block)
        lines = battery.stdout.read().decode().splitlines()
    found = [line for line in lines if line.split("|")[-1].strip() in ("PASSED", "WEAK", "FAILED")]
    print(*found, sep="\n", flush=True)
    return [line.split("|")[-1].strip() for line in found]


if __name__ == "__main__":
    for across in (False, True):
        counts = Counter(one for test in map(int, sys.argv[1:] or TESTS) for one in verdicts(test, across))
        print("Across the streams:" if across else "Stream by stream:", dict(counts), flush=True)
