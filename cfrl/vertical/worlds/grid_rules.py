"""What each party of the microgrid sees and pays, whether the grid is in one piece or in sides."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.vertical.meters.profiles import HOURS
from cfrl.vertical.worlds.plant import Plant
from cfrl.vertical.worlds.role import Floats

# What the households' actions (idle, charge, discharge) do to the charge.
MOVES = (0, 1, -1)
CLOCK_COLUMNS = 4
_CLOCKS = [
    (math.sin(2 * math.pi * hour / HOURS), math.cos(2 * math.pi * hour / HOURS), hour / HOURS)
    for hour in range(HOURS + 1)
]

View = tuple[Floats, dict[str, Any]]  # an observation, and the info that holds its action mask


class GridRules:
    """The rules that `Microgrid` describes. `turn` is true on the power company's turn."""

    def __init__(self, plant: Plant) -> None:
        self._plant, self._unit = plant, plant.diesel_kw / 4
        self._draws = dict(zip(MOVES, plant.battery_draw(MOVES).tolist(), strict=True))

    def shift(self, charge: int, load: float, action: int) -> tuple[int, float, float]:
        """Return a household's charge after its action, the kW that its battery draws, and its reward."""
        plant = self._plant
        move = MOVES[action] if 0 <= charge + MOVES[action] <= plant.battery_hours else 0
        draw = self._draws[move]
        return charge + move, draw, -plant.tariff * (load + draw) - plant.wear * plant.battery_kw * abs(move)

    def household_view(self, hour: int, turn: bool, charge: int, load: float) -> View:
        """Return what a household sees."""
        full = self._plant.battery_hours
        seen = (*_CLOCKS[hour], turn, charge / full, load / self._plant.battery_kw)
        return _view(seen, (1, not turn and charge < full, not turn and charge > 0))

    def company_view(self, hour: int, turn: bool, total_load: float) -> View:
        """Return what the power company sees."""
        return _view((*_CLOCKS[hour], turn, total_load / self._unit), (1, *[turn] * self._plant.diesel_steps))

    def pv_view(self, hour: int, turn: bool, output: float) -> View:
        """Return what the PV company sees."""
        return _view((*_CLOCKS[hour], turn, output / self._unit), (1,))


def _view(seen: tuple[float, ...], mask: tuple[int, ...]) -> View:
    return np.array(seen, np.float32), {"action_mask": _mask(mask).copy()}


@cache
def _mask(allowed: tuple[int, ...]) -> NDArray[np.int8]:
    return np.array(allowed, np.int8)
