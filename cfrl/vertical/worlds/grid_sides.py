"""The microgrid in sides: a Gymnasium environment for each party, which holds at most one meter file.

The sides are joined by two flows, the total load and the PV output, which the power company reads. Together
they give the observations and rewards of `Microgrid`.
"""

import abc
import dataclasses
import datetime
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cfrl.arguments import check_choice, check_integer
from cfrl.vertical.meters.profiles import HOURS, split_days
from cfrl.vertical.meters.reading import Source, read_days
from cfrl.vertical.worlds.grid_rules import CLOCK_COLUMNS, MOVES, GridRules, View
from cfrl.vertical.worlds.plant import Plant
from cfrl.vertical.worlds.role import Floats

MOST_DAYS = 36_600

log = logging.getLogger("cfrl.network")


class GridSide(gymnasium.Env[Floats, int], abc.ABC):
    """What the sides have in common. All must be given the same values.

    Parameters
    ----------
    first, last, without
        The first and the last day, as "2024-01-31", and any between them to leave out.
    split
        The days to draw from, as for `Microgrid`.
    plant
        A `Plant`, or a dict of its fields.
    """

    def __init__(
        self,
        *,
        first: str,
        last: str,
        without: Sequence[str] | str = (),
        split: str = "train",
        plant: Plant | Mapping[str, Any] = Plant(),
    ) -> None:
        if isinstance(plant, Mapping):
            fields = dataclasses.asdict(Plant())
            plant = Plant(**{check_choice("a name in plant", name, fields): x for name, x in plant.items()})
        if not isinstance(plant, Plant):
            raise TypeError(f"plant must be a Plant or a dict of its fields, got {type(plant).__name__}")
        start, end = _date("first", first), _date("last", last)
        check_integer(
            "the number of days from first to last", int((end - start).astype(int)) + 1, 1, MOST_DAYS
        )
        named = without.split(",") if isinstance(without, str) else without
        left_out = np.unique(np.array([_date("without", day) for day in named], "datetime64[D]"))
        self.dates = np.setdiff1d(np.arange(start, end + 1), left_out)
        self.plant, self._rules, self._days = plant, GridRules(plant), split_days(len(self.dates), split)
        days = {"first": str(start), "last": str(end), "without": list(map(str, left_out)), "split": split}
        self.metadata = {"render_modes": [], "world": days | dataclasses.asdict(plant)}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> View:
        super().reset(seed=seed)
        self._day, self._hour, self._turn = self.np_random.choice(self._days), 0, False
        self._charge, self._draw = 0, 0.0
        return self._view()

    def step(self, action: int) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        reward = self._act(action)
        self._hour, self._turn = self._hour + self._turn, not self._turn
        seen, info = self._view()
        return seen, reward, self._hour == HOURS, False, info

    def _set_spaces(self, numbers: int, actions: int) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (CLOCK_COLUMNS + numbers,))
        self.action_space = spaces.Discrete(actions)  # type: ignore[assignment]

    def _read(self, meter: Source, options: Mapping[str, Any], *, pv: bool) -> None:
        kw, line = read_days(meter, self.dates, options, pv=pv)
        log.info("%s", line)
        # The last observation, at the next midnight, shows no load and no sun.
        self._kw = np.pad(kw, ((0, 0), (0, 1)))

    def _now(self) -> float:
        return float(self._kw[self._day, self._hour])

    def _act(self, action: int) -> float:
        return 0.0

    @abc.abstractmethod
    def _view(self) -> View:
        """Return the observation, and the info with the action mask and the flows."""


class Household(GridSide):
    """A household with its `meter` file. Further keywords are those of `GridSide` and of `Meter`."""

    def __init__(self, meter: Source, **keywords: Any) -> None:
        super().__init__(**_take_shared(keywords))
        self._read(meter, keywords, pv=False)
        self._set_spaces(2, len(MOVES))

    def _act(self, action: int) -> float:
        if self._turn:
            self._draw = 0.0
            return 0.0
        chosen = check_integer("action", action, 0, len(MOVES) - 1)
        self._charge, self._draw, reward = self._rules.shift(self._charge, self._now(), chosen)
        return reward

    def _view(self) -> View:
        seen, info = self._rules.household_view(self._hour, self._turn, self._charge, load := self._now())
        return seen, info | {"flow": (load + self._draw, 0.0)}


class PVCompany(GridSide):
    """The PV company with its `meter` file. Further keywords are those of `GridSide` and of `Meter`."""

    def __init__(self, meter: Source, **keywords: Any) -> None:
        super().__init__(**_take_shared(keywords))
        self._read(meter, keywords, pv=True)
        self._set_spaces(1, 1)

    def _view(self) -> View:
        seen, info = self._rules.pv_view(self._hour, self._turn, output := self._now())
        return seen, info | {"flow": (0.0, output)}


class PowerCompany(GridSide):
    """The power company. It has no file: it reads the total load and the PV output off the flows."""

    def __init__(self, **shared: Any) -> None:
        super().__init__(**shared)
        self.metadata["myopic"] = True
        self._set_spaces(1, self.plant.diesel_steps + 1)
        self._demand = self._reward = 0.0

    def read_flows(self, total: NDArray[np.float64]) -> tuple[Floats, float]:
        """Return the observation and the reward of the last step, given the sum of all sides' flows."""
        load, pv = total.tolist()
        self._demand = load - pv
        seen, _ = self._rules.company_view(self._hour, self._turn, load)
        return seen, self.plant.tariff * load if self._turn else self._reward

    def _act(self, action: int) -> float:
        step = check_integer("action", action, 0, self.plant.diesel_steps)
        self._reward = -self.plant._supply_cost(self._demand, step) if self._turn else 0.0
        return self._reward

    def _view(self) -> View:
        seen, info = self._rules.company_view(self._hour, self._turn, 0.0)
        return seen, info | {"flow": (0.0, 0.0)}


def register() -> None:
    """Give the sides their Gymnasium ids."""
    for side in (Household, PVCompany, PowerCompany):
        gymnasium.register(f"Microgrid{side.__name__}-v0", f"{__name__}:{side.__name__}")


def _take_shared(keywords: dict[str, Any]) -> dict[str, Any]:
    names = ("first", "last", "without", "split", "plant")
    return {name: keywords.pop(name) for name in names if name in keywords}


def _date(name: str, day: object) -> np.datetime64:
    try:
        return np.datetime64(datetime.date.fromisoformat(str(day).strip()))
    except ValueError:
        raise ValueError(f"{name} must be a date such as 2024-01-31, got {day!r:.40}") from None
