"""Measure what the coordinator can recover of the microgrid's observations, against the cost of a day.

    python benchmarks/vertical_privacy.py [--seed N] [--updates N] [--case WIDTH NOISE BITS]...

Each case trains a federation and then a regressor, and prints a row of a Markdown table. The scores are R² on
the test days; those of the households are means over the four.
"""

import argparse
from collections.abc import Mapping
from statistics import fmean

from cfrl.vertical import Federation, Plant, Profiles
from cfrl.vertical.privacy import recovery
from cfrl.vertical.studies import MicrogridStudy, mean_cost

CASES = [
    (16, 0, 32),
    (4, 0, 32),
    (2, 0, 32),
    (16, 0.1, 32),
    (16, 0.3, 32),
    (16, 1, 32),
    (4, 0.3, 32),
    (16, 0, 8),
]
COLUMNS = {"Household load": ".load", "Charge": ".charge", "Total load": ".total_load", "PV": ".output"}


def row(*cells: object) -> None:
    """Print a row of the table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def by_column(scores: Mapping[str, float]) -> list[str]:
    """Return the mean score for each of the `COLUMNS`."""
    return [
        f"{fmean(score for name, score in scores.items() if name.endswith(ending)):.2f}"
        for ending in COLUMNS.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the sum of the mid-products gives away.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=2000)
    parser.add_argument("--case", type=float, nargs=3, action="append", metavar=("WIDTH", "NOISE", "BITS"))
    arguments = parser.parse_args()
    row("Width", "Noise", "Bits", "Cost", *COLUMNS)
    row(*["---"] * (4 + len(COLUMNS)))
    clock = []
    for width, noise, bits in arguments.case or CASES:
        changes = {"width": int(width), "noise": noise, "bits": int(bits), "updates": arguments.updates}
        study = MicrogridStudy(Profiles.simbench(), Plant(), arguments.seed, **changes)
        federation = study.run("federated")
        assert isinstance(federation, Federation)
        cost = mean_cost(federation, study.test)
        scores = recovery(federation, study.training, study.test, arguments.seed)
        row(int(width), f"{noise:g}", int(bits), f"{cost:.2f}", *by_column(scores["sum"]))
        clock.append(scores["clock"])
    row("Clock alone, first case", "", "", "", *by_column(clock[0]))


if __name__ == "__main__":
    main()
