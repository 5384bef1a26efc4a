"""The microgrid in sides: a Gymnasium environment for each party, which holds at most one meter file.

The sides are joined by two flows, the total load and the PV output, which the power company reads. Together
they give the observations and rewards of `Microgrid`.
"""

import dataclasses
import datetime
import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import check_choice, check_integer
from cfrl.arrays import Floats
from cfrl.settings import declared
from cfrl.vertical.meters.profiles import COMPANY, HOURS, PV, Profiles
from cfrl.vertical.meters.reading import Source, as_meter, describe, read_meter, span
from cfrl.vertical.worlds.microgrid import Microgrid
from cfrl.vertical.worlds.plant import Plant

MOST_DAYS = 36_600
_HOME = "household"

log = logging.getLogger("cfrl.network")


class GridSide(gymnasium.Env[Floats, int]):
    """One party's view of a `Microgrid` in which all other parties have no load and no sun, and do nothing.

    Parameters
    ----------
    first, last, without
        The first and the last day, as "2024-01-31", and any between them to leave out.
    split, plant
        As for `Microgrid`; `plant` may be a dict of its fields. All sides must agree on these and the days.
    meter, **options
        The file of a household or of the PV company, and the options of `Meter`.
    """

    party: str

    def __init__(
        self,
        meter: Source | None = None,
        *,
        first: str,
        last: str,
        without: Sequence[str] | str = (),
        split: str = "train",
        plant: Plant | Mapping[str, Any] = Plant(),
        **options: Any,
    ) -> None:
        if isinstance(plant, Mapping):
            plant = Plant(**{check_choice("a name in plant", k, declared(Plant)): plant[k] for k in plant})
        start, end = _date("first", first), _date("last", last)
        length = int((end - start).astype(int)) + 1
        check_integer("the number of days from first to last", length, 1, MOST_DAYS)
        named = without.split(",") if isinstance(without, str) else without
        left_out = np.unique(np.array([_date("without", day) for day in named], "datetime64[D]"))
        self.dates = np.setdiff1d(np.arange(start, end + 1), left_out)

        kw, zeros = self._read(meter, options), np.zeros((len(self.dates), HOURS))
        load, pv = (zeros, kw) if self.party == PV else (kw, zeros)
        self._grid = Microgrid(Profiles({_HOME: load}, pv), split, plant)
        self.observation_space = self._grid.observation_space(self.party)
        self.action_space = self._grid.action_space(self.party)
        days = {"first": str(start), "last": str(end), "without": list(map(str, left_out)), "split": split}
        self.metadata = {
            "render_modes": [],
            "myopic": self.party == COMPANY,
            "world": days | dataclasses.asdict(plant),
            "data": hashlib.sha256(kw.astype(np.float32).tobytes()).hexdigest(),
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        seen, infos = self._grid.reset(options={"day": self.np_random.choice(self._grid.days)})
        return seen[self.party], infos[self.party] | {"flow": self._grid._flows()}

    def step(self, action: int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        seen, rewards, ended, _, infos = self._grid.step({_HOME: 0, COMPANY: 0, self.party: action})
        info = infos[self.party] | {"flow": self._grid._flows()}
        return seen[self.party], rewards[self.party], ended[self.party], False, info

    def _read(self, source: Any, options: Mapping[str, Any]) -> NDArray[np.float64]:
        """Return the party's own kW, for each of the `dates` and each hour."""
        days = read_meter(meter := as_meter("meter", source)._with_defaults(options), pv=self.party == PV)
        if len(missing := np.setdiff1d(self.dates, days.dates)):
            raise ValueError(
                f"{meter.path} has {span(days.dates)}, and lacks {span(missing)}; all parties must give "
                f"another first or last, or leave days out, as in without={','.join(map(str, missing[:3]))}"
            )
        log.info("%s", describe(meter, days))
        return days.kw[np.isin(days.dates, self.dates)]


class Household(GridSide):
    """A household, with its meter file."""

    party = _HOME


class PVCompany(GridSide):
    """The PV company, with its meter file."""

    party = PV


class PowerCompany(GridSide):
    """The power company. It has no file: it reads the total load and the PV output off the flows."""

    party = COMPANY
    _reward = 0.0

    def step(self, action: int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        seen, self._reward, terminated, _, info = super().step(action)
        return seen, self._reward, terminated, False, info | {"flow": (0.0, 0.0)}

    def read_flows(self, total: NDArray[np.float64]) -> tuple[Floats, float]:
        """Return the observation and the reward of the last step, given the sum of all sides' flows."""
        grid, (load, pv) = self._grid, total.tolist()
        grid._loads[_HOME][len(grid.hours)], grid._pv[len(grid.hours)] = load, pv
        return grid._observe()[0][COMPANY], grid.plant.tariff * load if grid._company_turn else self._reward

    def _read(self, source: Any, options: Mapping[str, Any]) -> NDArray[np.float64]:
        if source is not None or options:
            raise TypeError(f"the power company reads no file, and takes no {next(iter(options), 'meter')}")
        return np.zeros((len(self.dates), HOURS))


def register() -> None:
    """Give the sides their Gymnasium ids."""
    for side in (Household, PVCompany, PowerCompany):
        gymnasium.register(f"Microgrid{side.__name__}-v0", f"{__name__}:{side.__name__}")


def _date(name: str, day: object) -> np.datetime64:
    try:
        return np.datetime64(datetime.date.fromisoformat(str(day).strip()))
    except ValueError:
        raise ValueError(f"{name} must be a date such as 2024-01-31, got {day!r:.40}") from None
