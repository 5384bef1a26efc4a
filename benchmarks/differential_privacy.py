"""What privacy costs, and two checks of the guarantee: the figures of docs/differential-privacy.md.

pip install --no-deps icu-sepsis==2.0.1 dp-accounting absl-py attrs dm-tree mpmath wrapt
python benchmarks/differential_privacy.py [curve] [accounting] [audit]

The noise comes from the operating system, so no two runs give the same digits.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import sepsis
from measuring import print_table, spread
from numpy.typing import NDArray
from scipy import stats

import cfrl
from cfrl.algorithms.offline.bernstein.private_pessimism import PrivatePessimism
from cfrl.privacy.accounting import Privacy, epsilon_of
from cfrl.privacy.ledger import Ledger
from cfrl.privacy.noise import Noise

PICTURE = Path(__file__).parents[1] / "docs/images/privacy.png"
SEEDS = 5
EPSILONS = (0.5, 1, 2, 3, 5, 8, 16)
DELTA = 1e-6
SUMS = {"secure=True": {"secure": True}, "without the secure sum": {}}
TRIALS = 200_000  # with the episode, and as many without
DOUBT = 0.001  # the chance that one of the audit's bounds on a rate is wrong


def curve() -> None:
    model, clinicians = sepsis.load()
    survival, exact = np.zeros((len(SUMS), len(EPSILONS), SEEDS)), []
    megabits = np.zeros((len(SUMS), len(EPSILONS)))
    for seed in range(SEEDS):
        logs = sepsis.site_logs(model, clinicians, 20, 5000, seed)
        exact.append(sepsis.survival(model, cfrl.run(logs, "offline", gamma=sepsis.GAMMA)))
        for (row, settings), (column, epsilon) in itertools.product(
            enumerate(SUMS.values()), enumerate(EPSILONS)
        ):
            private = {"epsilon": epsilon, "delta": DELTA, "value_range": (0, 1)} | settings
            result = cfrl.run(logs, "offline", gamma=sepsis.GAMMA, **private)
            survival[row, column, seed] = sepsis.survival(model, result)
            megabits[row, column] = result.total_bits[-1] / 1e6
    rows = ([epsilon, *map(spread, survival[:, column])] for column, epsilon in enumerate(EPSILONS))
    print_table(f"Survival; without privacy {spread(exact)}", ["ε", *SUMS], rows)
    print_table("A site's Mbit, at most", list(SUMS), [megabits.max(axis=1).round(1)])
    draw(survival, {"no privacy": np.mean(exact), "the clinicians": sepsis.CLINICIANS})


def draw(survival: NDArray[np.float64], levels: dict[str, Any]) -> None:
    from matplotlib.figure import Figure

    from cfrl.results.plots.style import COLOURS, tidy

    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, runs, colour, marker in zip(SUMS, survival, COLOURS, "os", strict=False):
        axes.plot(EPSILONS, runs.mean(axis=1), marker=marker, color=colour, label=name)
        axes.fill_between(EPSILONS, runs.min(axis=1), runs.max(axis=1), color=colour, alpha=0.2, linewidth=0)
    for name, level in levels.items():
        axes.axhline(level, color="0.4", linestyle=":")
        axes.annotate(name, (EPSILONS[-1], level), (0, -11), textcoords="offset points", ha="right")
    axes.set_xscale("log")
    axes.set_xticks(EPSILONS, list(map(str, EPSILONS)))
    axes.minorticks_off()
    axes.margins(y=0.1)
    tidy(axes, "ε for one episode, at δ = 10⁻⁶", "chance of survival")
    axes.legend(loc=(0.03, 0.62), frameon=False)
    figure.savefig(PICTURE, dpi=120)


def accounting() -> None:
    import dp_accounting

    def theirs(runs: list[Privacy], delta: float) -> float:
        accountant = dp_accounting.pld.PLDAccountant()
        for run in runs:
            accountant.compose(dp_accounting.GaussianDpEvent(run.noise_multiplier), run.releases)
        return accountant.get_epsilon(delta)

    def rows() -> Iterator[list[Any]]:
        for epsilon, delta, releases in itertools.product((0.1, 1, 3, 8), (1e-5, 1e-6, 1e-9), (2, 12, 100)):
            run = Privacy.calibrated(epsilon, delta, releases)
            other = theirs([run], delta)
            yield [
                f"{releases} releases, z={run.noise_multiplier:.6g}",
                delta,
                epsilon,
                other,
                other / epsilon - 1,
            ]
        ledger, runs = Ledger(), [Privacy.calibrated(epsilon, DELTA, 12) for epsilon in (1, 3, 3)]
        for number, run in enumerate(runs):
            ledger.charge(str(number), run)
        other = theirs(runs, DELTA)
        yield ["a site's three runs", DELTA, ledger.spent, other, other / ledger.spent - 1]

    print_table("Accounting", ["", "δ", "ε", "dp-accounting's", "Relative difference"], rows())


def received(epsilon: float, sites: int, noise: float, **settings: Any) -> NDArray[np.float64]:
    """Return, for each state, the total of all that the server receives about it in a whole run.

    Each state is one trial, since entries have independent noise. In the first half of them the first site
    has the worst episode: long, alone in its pair, and with rewards far beyond the range.
    """
    state = np.arange(TRIALS).repeat(3)
    rows = pd.DataFrame(
        {
            "episode": state,
            "state": state,
            "action": 0,
            "reward": 1e9,
            "next_state": state,
            "terminated": False,
        }
    )
    other = rows[:1].assign(state=2 * TRIALS)
    logs = [
        cfrl.read_log(frame, states=2 * TRIALS + 1, actions=1) for frame in [rows] + [other] * (sites - 1)
    ]
    total, improve, make = np.zeros(2 * TRIALS + 1), PrivatePessimism._improve, Noise.__init__

    def listen(self: PrivatePessimism, round: int, q: Any, releases: Any, sites: int) -> Any:
        total[:] += releases.reshape(-1, len(total)).sum(axis=0)
        return improve(self, round, q, releases, sites)

    with (
        mock.patch.object(PrivatePessimism, "_improve", listen),
        mock.patch.object(Noise, "__init__", lambda self, size, count: make(self, noise * size, count)),
    ):
        cfrl.run(logs, "offline", epsilon=epsilon, delta=DELTA, value_range=(0, 1), **settings)
    return total[:-1].reshape(2, TRIALS)


def proven(totals: NDArray[np.float64]) -> list[str]:
    """Return the ε that the best threshold proves: by the definition, and if the trade-off is Gaussian."""
    thresholds = totals[1].std() * np.linspace(0, 4.5, 10)
    true, false = (totals[:, :, None] > thresholds).sum(axis=1)
    doubt = DOUBT / (2 * len(thresholds))
    true = stats.beta.ppf(doubt, true.clip(1e-9), TRIALS - true + 1)  # Clopper and Pearson's bounds
    false = stats.beta.isf(doubt, false + 1, TRIALS - false)
    mu = (stats.norm.ppf(true) - stats.norm.ppf(false)).max()
    return [f"{np.log(((true - DELTA) / false).max()):.2f}", f"{epsilon_of(mu, DELTA):.2f}"]


def audit() -> None:
    cases = {"One site": (1, {}), "The secure sum of 3": (3, {"secure": True})}
    rows = (
        [
            name,
            epsilon,
            *(e for noise in (1, 0.5) for e in proven(received(epsilon, sites, noise, **settings))),
        ]
        for (name, (sites, settings)), epsilon in itertools.product(cases.items(), (1, 3, 8))
    )
    header = ["Messages", "Stated ε", "Found", "If Gaussian", "Half the noise: found", "If Gaussian"]
    print_table("Audit", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (curve, accounting, audit)}
    for name in sys.argv[1:] or parts:
        parts[name]()
