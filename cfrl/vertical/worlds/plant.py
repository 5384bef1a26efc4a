"""The microgrid's equipment and prices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.settings import Count, Number, check_fields, setting

_POWER, _PRICE = Number(0), Number(0, ends="[)")


@dataclass(frozen=True, kw_only=True)
class Plant:
    """The microgrid's equipment and prices. docs/vertical.md lists them. A surplus is spilled, for free."""

    battery_kw: float = setting(_POWER, 1.0, "KW", "the kWh by which a battery's charge moves in an hour")
    battery_hours: int = setting(Count(1, 24), 4, "N", "the moves that fill a battery")
    efficiency: float = setting(Number(0, 1, "(]"), 0.95, "SHARE", "of charging, and of discharging")
    diesel_kw: float = setting(_POWER, 8.0, "KW", "the generator's top output")
    diesel_steps: int = setting(Count(1, 100), 8, "N", "the equal steps in which it gets there")
    fuel_price: float = setting(_PRICE, 0.2, "PRICE", "an hour at g kW costs this times g")
    fuel_curve: float = setting(_PRICE, 0.04, "PRICE", "and this times g²")
    shortfall_price: float = setting(_PRICE, 1.5, "PRICE", "for a kWh of demand that is not met")
    wear: float = setting(_PRICE, 0.01, "PRICE", "for a kWh into or out of a battery")
    tariff: float = setting(_PRICE, 0.3, "PRICE", "for a kWh that a household buys, or feeds back")

    def __post_init__(self) -> None:
        check_fields(self)

    def battery_draw(self, moves: ArrayLike) -> NDArray[np.float64]:
        """Return the kW that `moves` charging batteries draw. Negative moves discharge."""
        count = np.asarray(moves, dtype=np.float64)
        return self.battery_kw * np.where(count > 0, count / self.efficiency, count * self.efficiency)

    def supply_costs(self, demand: ArrayLike) -> NDArray[np.float64]:
        """Return, along a new last axis, the cost of an hour's `demand` at each step of the generator."""
        demands = np.asarray(demand, dtype=np.float64)[..., None]
        return np.asarray(self._supply_cost(demands, np.arange(self.diesel_steps + 1)))

    def _supply_cost(self, demand: Any, step: Any) -> Any:
        """Return the cost of an hour's `demand` at a `step` of the generator: two numbers, or two arrays."""
        diesel = step * (self.diesel_kw / self.diesel_steps)
        shortfall = (demand - diesel) * (demand > diesel)
        return (self.fuel_price + self.fuel_curve * diesel) * diesel + self.shortfall_price * shortfall
