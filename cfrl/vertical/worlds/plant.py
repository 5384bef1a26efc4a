"""The microgrid's equipment and prices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arguments import check_integer, check_number


@dataclass(frozen=True, kw_only=True)
class Plant:
    """The microgrid's equipment and prices.

    Attributes
    ----------
    battery_kw, battery_hours, efficiency
        A battery's charge moves by `battery_kw` kWh in an hour, and is full after `battery_hours` such moves.
        Charging draws ``battery_kw / efficiency``, and discharging delivers ``battery_kw * efficiency``.
    diesel_kw, diesel_steps
        The generator runs at 0 to `diesel_kw`, in `diesel_steps` equal steps.
    fuel_price, fuel_curve
        An hour at g kW costs ``fuel_price * g + fuel_curve * g**2``.
    shortfall_price
        The cost of a kWh of demand that is not met. A surplus is spilled, for free.
    wear
        The cost of a kWh into or out of a battery.
    tariff
        What a household pays the power company for a kWh, or is paid for one that it feeds back.
    """

    battery_kw: float = 1.0
    battery_hours: int = 4
    efficiency: float = 0.95
    diesel_kw: float = 8.0
    diesel_steps: int = 8
    fuel_price: float = 0.2
    fuel_curve: float = 0.04
    shortfall_price: float = 1.5
    wear: float = 0.01
    tariff: float = 0.3

    def __post_init__(self) -> None:
        check_number("battery_kw", self.battery_kw, 0)
        check_integer("battery_hours", self.battery_hours, 1, 24)
        check_number("efficiency", self.efficiency, 0, 1, "(]")
        check_number("diesel_kw", self.diesel_kw, 0)
        check_integer("diesel_steps", self.diesel_steps, 1, 100)
        for price in ("fuel_price", "fuel_curve", "shortfall_price", "wear", "tariff"):
            check_number(price, getattr(self, price), 0, ends="[)")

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
