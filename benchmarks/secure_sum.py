"""What a secure sum costs on 11x11, in bits, error and time.

    python benchmarks/secure_sum.py bits [--seeds N]
    python benchmarks/secure_sum.py time [--beside FOLDER] [--repeats N]

FOLDER holds another release, built in place, whose rounds are timed in turns with these.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import milliseconds, print_machine, print_table, ratio
from speedy import GRID, floor_of

import cfrl

HERE = Path(__file__).parents[1]
ROUNDS = 4

# It prints the processor time of each round. The first run only imports the libraries.
TIMING = """
import json, sys, time
import cfrl

def seconds(agents, quorum, rounds):
    marks = [time.process_time()]
    cfrl.run(
        "NoisyGrid-11x11-v0", "compfedrl", agents=agents, quorum=quorum, rounds=rounds, secure=True,
        compressor="none", local_epochs=10, threads=1, progress=False,
        callback=lambda *_: marks.append(time.process_time()), callback_every=1,
    )
    return [after - before for before, after in zip(marks, marks[1:])]

seconds(3, 2, 2)
print(seconds(*json.loads(sys.argv[1])))
"""


def bits(seeds: int) -> Iterator[list[str]]:
    for agents in (5, 50):
        majority = agents // 2 + 1
        cases = {
            "No masks": {},
            "Masks": {"secure": True},
            f"Masks, `quorum={majority}`": {"secure": True, "quorum": majority},
        }
        for name, settings in cases.items():
            figures = []
            for seed in range(seeds):
                run = cfrl.run(
                    GRID, "speedy", agents=agents, gamma=0.8, seed=seed, progress=False, **settings
                )
                figures.append(
                    (run.uplink_bits[-1], run.downlink_bits[-1], run.rmse[-1], floor_of(GRID, run))
                )
            up, down, error, floor = np.mean(figures, axis=0)
            yield [str(agents), name, f"{up:,.0f}", f"{down:,.0f}", f"{error / floor:.2f}"]


def time_rounds(release: Path, agents: int, quorum: int | None) -> tuple[float, float]:
    """Return the seconds of the first round, in which keys are agreed on, and the median of the others."""
    command = [sys.executable, "-c", TIMING, json.dumps([agents, quorum, ROUNDS])]
    first, *others = json.loads(subprocess.check_output(command, cwd=release))
    return first, statistics.median(others)


def times(repeats: int) -> Iterator[list[str]]:
    for agents, quorum in [(5, None), (50, None), (5, 3), (50, 26), (500, 251)]:
        first, later = zip(*(time_rounds(HERE, agents, quorum) for _ in range(repeats)), strict=True)
        yield [str(agents), str(quorum), milliseconds(first), milliseconds(later)]


def speed(repeats: int) -> None:
    print_table("Secure sums", ["Agents", "`quorum`", "The first round", "A later one"], times(repeats))


def compare(release: Path, repeats: int) -> None:
    turns = [[time_rounds(folder, 50, 26) for folder in (release, HERE)] for _ in range(repeats)]
    theirs, ours = np.transpose(turns, (1, 2, 0))
    rows = (
        [name, milliseconds(theirs[place]), milliseconds(ours[place]), ratio(theirs[place], ours[place])]
        for place, name in enumerate(["The first round", "A later one"])
    )
    print_table("50 agents, `quorum=26`", ["", "The other release", "This one", "Times as fast"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["bits", "time"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--beside", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    print_machine()
    if arguments.what == "bits":
        header = ["Agents", "Run", "Bits up", "Down", "Error over the floor"]
        print_table("Speedy under masks", header, bits(arguments.seeds))
    elif arguments.beside:
        compare(arguments.beside, arguments.repeats)
    else:
        speed(arguments.repeats)


if __name__ == "__main__":
    main()
