"""Measure what the coordinator can recover of the microgrid's observations, against the cost of a day.

    python benchmarks/vertical_privacy.py [--seed N] [--updates N] [--case WIDTH NOISE BITS]...

Each case trains a federation and then a regressor, and prints a row of a Markdown table. The scores are R² on
the test days; those of the households are means over the four.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from measuring import print_table

from cfrl.vertical import Federation, Plant, Profiles
from cfrl.vertical.studies.comparisons import MicrogridStudy, mean_cost
from cfrl.vertical.studies.recovery import recovery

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


def by_column(scores: Mapping[str, float]) -> list[str]:
    """Return the mean score for each of the `COLUMNS`."""
    return [
        f"{fmean(score for name, score in scores.items() if name.endswith(ending)):.2f}"
        for ending in COLUMNS.values()
    ]


def rows(cases: Iterable[Sequence[float]], seed: int, updates: int) -> Iterator[list[object]]:
    """Yield a row for each case, and then one for the clock alone, on the days as the first played them."""
    clock = []
    for width, noise, bits in cases:
        changes = {"width": int(width), "noise": noise, "bits": int(bits), "updates": updates}
        study = MicrogridStudy(Profiles.simbench(), Plant(), seed, **changes)
        federation = study.run("federated")
        assert isinstance(federation, Federation)
        cost = mean_cost(federation, study.test)
        scores = recovery(federation, study.training, study.test, seed)
        yield [int(width), f"{noise:g}", int(bits), f"{cost:.2f}", *by_column(scores["sum"])]
        clock.append(scores["clock"])
    yield ["Clock alone", "", "", "", *by_column(clock[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what the sum of the mid-products gives away.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--updates", type=int, default=2000)
    parser.add_argument("--case", type=float, nargs=3, action="append", metavar=("WIDTH", "NOISE", "BITS"))
    arguments = parser.parse_args()
    measured = rows(arguments.case or CASES, arguments.seed, arguments.updates)
    print_table("R² on the test days", ["Width", "Noise", "Bits", "Cost", *COLUMNS], measured)


if __name__ == "__main__":
    main()
