"""Print the speed figures, each beside its peer. Run it on Linux, on an idle machine.

    python benchmarks/speed.py [PART ...] [--repeats N]

Every ratio is the median over turns taken side by side, with its lowest and highest value.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from measuring import print_machine

# A part is a function of a module in this folder. It takes the number of turns, and prints its tables.
PARTS = {
    "peers": "fused.races",
    "settings": "fused.settings",
    "threads": "fused.threads",
    "scale": "scale.speed",
    "own": "own_algorithm.speed",
    "sides": "fused.sides",
    "links": "links.speed",
    "secure": "secure_sum.speed",
    "speedy": "speedy.speed",
    "fewshot": "fewshot.speed",
    "fedasynq": "trajectories.speed",
    "continuous": "continuous.speed",
    "ppo": "ppo.speed",
    "logs": "large_logs.speed",
    "solver": "solver.speed",
    "sweeps": "sweep.speed",
    "dask": "cluster.speed",
    "hub": "hub.speed",
    "import": "fused.imports",
}


def succeeds(part: str, repeats: int) -> bool:
    """Run a part in a fresh interpreter, so that no other part's threads, memory or failure touch it."""
    program = f"import {PARTS[part].partition('.')[0]}; {PARTS[part]}({repeats})"
    return subprocess.call([sys.executable, "-c", program], cwd=Path(__file__).parent) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=5, help="the number of turns (default: 5)")
    arguments = parser.parse_args()
    for unknown in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; choose from {', '.join(PARTS)}")
    if arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, got {arguments.repeats}")
    print_machine()
    if failed := [part for part in arguments.parts or PARTS if not succeeds(part, arguments.repeats)]:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
