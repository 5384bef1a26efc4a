"""The microgrid of Qi et al. (2021): households, a power company and a PV company."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from cfrl.arguments import check_integer
from cfrl.vertical.meters.profiles import COMPANY, HOURS, PV, Profiles
from cfrl.vertical.worlds.environment import Infos, Observations, Outcome, SharedWorld
from cfrl.vertical.worlds.plant import Plant

MOVES = (0, 1, -1)  # what the households' actions (idle, charge, discharge) do to the charge
CLOCK_COLUMNS = 4
_CLOCKS = [
    (math.sin(2 * math.pi * hour / HOURS), math.cos(2 * math.pi * hour / HOURS), hour / HOURS)
    for hour in range(HOURS + 1)
]


class Hour(NamedTuple):
    """What happened in one hour, in kW. `batteries` is positive while they charge."""

    load: float
    pv: float
    batteries: float
    diesel: float


class Microgrid(SharedWorld):
    """An island grid, of which every party sees a different part.

    An hour is two steps. First the households move their batteries; then "power_company" reads the total
    load and dispatches diesel. "pv_company" only observes.

    Spaces
    ------
    Every observation begins with the clock: the sine and cosine of the hour, the share of the day that is
    gone, and 1 on the power company's turn. Then a household sees its charge, from 0 to 1, and its load, in
    units of `battery_kw`. The power company sees the total load, with the batteries on its own turn, and the
    PV company its output, both in quarters of `diesel_kw`.

    A household's actions are 0 idle, 1 charge and 2 discharge. The power company's is the generator's step.
    ``info["action_mask"]`` holds the allowed ones, only 0 out of turn; any other counts as 0.

    Rewards
    -------
    A household pays the tariff and its battery's wear. The power company receives the tariff, and pays for
    fuel and shortfall. So the rewards sum to minus the cost.

    Episode end
    -----------
    An episode is a day, which begins with empty batteries and terminates after 48 steps. The day is a random
    one of `days`, or ``reset(options={"day": d})``.

    Parameters
    ----------
    profiles
        Load and PV. By default, those of SimBench.
    split
        The days to draw from: "train", "validation", "test" or "all".
    plant
        Equipment and prices.

    Attributes
    ----------
    cost, hours
        The cost of this episode so far, and its (load, pv, batteries, diesel) in kW for each hour.
    """

    metadata = {"name": "microgrid_v0", "render_modes": [], "myopic": [COMPANY]}  # noqa: RUF012

    def __init__(
        self, profiles: Profiles | None = None, split: str = "train", plant: Plant = Plant()
    ) -> None:
        self.profiles, self.plant = Profiles.simbench() if profiles is None else profiles, plant
        if not isinstance(self.profiles, Profiles):
            raise TypeError(
                f"profiles must be a Profiles, as from read_profiles, got {type(profiles).__name__}"
            )
        if not isinstance(plant, Plant):
            raise TypeError(f"plant must be a Plant, got {type(plant).__name__}")
        self.days = self.profiles.days(split)
        self.households = list(self.profiles.loads)
        self.cost = 0.0
        self.hours: list[Hour] = []
        self._draws = dict(zip(MOVES, plant.battery_draw(MOVES).tolist(), strict=True))
        sizes = {**dict.fromkeys(self.households, 2), COMPANY: 1, PV: 1}
        seen = {name: spaces.Box(-np.inf, np.inf, (CLOCK_COLUMNS + size,)) for name, size in sizes.items()}
        counts = {**dict.fromkeys(self.households, len(MOVES)), COMPANY: plant.diesel_steps + 1}
        super().__init__(seen, {name: spaces.Discrete(count) for name, count in counts.items()})

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        day = (options or {}).get("day")
        if day is not None:
            check_integer("day", day, 0, len(self.profiles) - 1)
        self._begin(seed)
        day = self._rng.choice(self.days) if day is None else day
        # The last observation, at the next midnight, shows no load and no sun.
        self._loads = {name: [*load[day].tolist(), 0.0] for name, load in self.profiles.loads.items()}
        self._pv = [*self.profiles.pv[day].tolist(), 0.0]
        self._charge = dict.fromkeys(self.households, 0)
        self._company_turn, self._batteries = False, 0.0
        self.cost, self.hours = 0.0, []
        return self._observe()

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        if self.agents and self._company_turn:
            rewards = self._dispatch(self._choice(actions, COMPANY, self.plant.diesel_steps))
        else:
            rewards = self._shift({name: self._choice(actions, name, 2) for name in self.households})
        self._company_turn = not self._company_turn
        self.cost -= sum(rewards.values())
        seen, infos = self._observe()
        return self._outcome(seen, rewards, len(self.hours) == HOURS, False, infos)

    def _choice(self, actions: Mapping[str, Any], name: str, last: int) -> int:
        if type(action := self._action(actions, name)) is int and 0 <= action <= last:
            return action  # the usual case, which needs no message
        return check_integer(f"the action of {name!r}", action, 0, last)

    def _shift(self, actions: dict[str, int]) -> dict[str, float]:
        plant, rewards = self.plant, {COMPANY: 0.0}
        for name, action in actions.items():
            move = MOVES[action] if 0 <= self._charge[name] + MOVES[action] <= plant.battery_hours else 0
            self._charge[name] += move
            self._batteries += self._draws[move]
            bill = plant.tariff * (self._loads[name][len(self.hours)] + self._draws[move])
            rewards[name] = -bill - plant.wear * plant.battery_kw * abs(move)
            rewards[COMPANY] += bill
        return rewards

    def _dispatch(self, step: int) -> dict[str, float]:
        plant, hour = self.plant, len(self.hours)
        load, pv = sum(load[hour] for load in self._loads.values()), self._pv[hour]
        self.hours.append(Hour(load, pv, self._batteries, step * plant.diesel_kw / plant.diesel_steps))
        demand, self._batteries = load + self._batteries - pv, 0.0
        return {COMPANY: -plant._supply_cost(demand, step)}

    def _flows(self) -> tuple[float, float]:
        """Return the total load, with the batteries on the power company's turn, and the PV output."""
        hour = len(self.hours)
        return self._batteries + sum([load[hour] for load in self._loads.values()]), self._pv[hour]

    def _observe(self) -> tuple[Observations, Infos]:
        plant, hour, turn = self.plant, len(self.hours), self._company_turn
        seen: dict[str, tuple[float, ...]] = {}
        allowed: dict[str, tuple[int, ...]] = {}
        for name, charge in self._charge.items():
            seen[name] = charge / plant.battery_hours, self._loads[name][hour] / plant.battery_kw
            allowed[name] = 1, not turn and charge < plant.battery_hours, not turn and charge > 0
        (total_load, pv), unit = self._flows(), plant.diesel_kw / 4
        seen[COMPANY], allowed[COMPANY] = (total_load / unit,), (1, *[turn] * plant.diesel_steps)
        seen[PV], allowed[PV] = (pv / unit,), (1,)
        return (
            {name: np.array((*_CLOCKS[hour], turn, *own), np.float32) for name, own in seen.items()},
            {name: {"action_mask": np.array(mask, np.int8)} for name, mask in allowed.items()},
        )
