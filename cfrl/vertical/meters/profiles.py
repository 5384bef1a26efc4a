"""Hourly load and PV, in whole days."""

from collections.abc import Mapping
from importlib import resources
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arguments import check_choice
from cfrl.arrays import Numbers

HOURS = 24
COMPANY, PV = "power_company", "pv_company"
SPLITS = ("train", "validation", "test", "all")


class Profiles:
    """The households' loads and the PV output.

    Parameters
    ----------
    loads
        For each household's name, its mean kW in each hour: an array of shape (days, 24), or a flat one that
        begins at midnight.
    pv
        The same for the PV output.

    Attributes
    ----------
    sources
        If they come from `read_profiles`, a line for each file: its column, unit, days and mean kW.
    """

    sources: tuple[str, ...] = ()

    def __init__(self, loads: Mapping[str, ArrayLike], pv: ArrayLike) -> None:
        if not isinstance(loads, Mapping) or not loads or not all(isinstance(name, str) for name in loads):
            raise TypeError("loads must be a dict from each household's name to its hourly kW")
        if taken := {COMPANY, PV} & set(loads):
            raise ValueError(f"a household cannot be called {taken.pop()!r}")
        self.pv = _days("pv", pv)
        self.loads = {name: _days(f"loads[{name!r}]", load) for name, load in loads.items()}
        for name, load in self.loads.items():
            if len(load) != len(self.pv):
                raise ValueError(f"loads[{name!r}] has {len(load)} days, but pv has {len(self.pv)}")

    def __len__(self) -> int:
        return len(self.pv)

    def __deepcopy__(self, memo: object) -> Self:
        # The arrays are read-only, so copies of an environment can share them.
        return self

    @classmethod
    def simbench(cls) -> Self:
        """Return four households and a PV plant through 2016, from SimBench (ODbL 1.0; see data/NOTICE)."""
        with resources.as_file(resources.files("cfrl.vertical") / "data" / "simbench.csv.gz") as path:
            *loads, pv = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True) / 1000
        return cls({f"household_{number}": load for number, load in enumerate(loads, 1)}, pv)

    def days(self, split: str) -> NDArray[np.intp]:
        """Return the days of a split. Of every five weeks the first is "test" and the third "validation".

        With under five weeks of data, single days take turns in the same way.
        """
        check_choice("split", split, SPLITS)
        days = np.arange(len(self))
        if split == "all":
            return days
        if len(days) < 5:
            raise ValueError(f"the profiles must cover at least 5 whole days to be split, got {len(days)}")
        turn = days // (7 if len(days) >= 35 else 1) % 5
        return days[np.isin(turn, {"test": [0], "validation": [2], "train": [1, 3, 4]}[split])]


def _days(name: str, values: ArrayLike) -> Numbers:
    kw = np.array(values, dtype=np.float64)
    if not kw.size or kw.size % HOURS or kw.shape not in ((kw.size,), (kw.size // HOURS, HOURS)):
        raise ValueError(f"{name} must hold whole days of {HOURS} hours, got shape {kw.shape}")
    if not np.isfinite(kw).all():
        raise ValueError(f"{name} must be finite")
    kw = kw.reshape(-1, HOURS)
    kw.flags.writeable = False
    return kw
