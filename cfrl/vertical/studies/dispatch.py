"""The costs of running the microgrid by rule, with all data pooled and the best diesel step in every hour.

The batteries are alike, so it is never worth charging one while another discharges, and keeping their charges
level leaves the most choice. They then act as one store that moves by up to a unit for each household.
"""

import numpy as np

from cfrl.arrays import Numbers
from cfrl.vertical.meters.profiles import HOURS
from cfrl.vertical.worlds.microgrid import Microgrid

THRESHOLDS = 41


def idle_cost(env: Microgrid) -> float:
    """Return the mean cost of a day on which no battery moves."""
    return float(_hourly_costs(env)[:, :, len(env.households)].sum(1).mean())


def optimal_cost(env: Microgrid) -> float:
    """Return the mean cost of a day whose load and PV are known in advance, by dynamic programming."""
    costs, count = _hourly_costs(env), len(env.households)
    to_go = np.zeros((len(costs), count * env.plant.battery_hours + 1))
    for hour in reversed(range(HOURS)):
        padded = np.pad(to_go, ((0, 0), (count, count)), constant_values=np.inf)
        after_move = np.lib.stride_tricks.sliding_window_view(padded, 2 * count + 1, axis=1)
        to_go = (costs[:, hour, None, :] + after_move).min(2)
    return float(to_go[:, 0].mean())


def threshold_costs(env: Microgrid, low: Numbers, high: Numbers) -> Numbers:
    """Return the mean cost of a day for each pair of thresholds, in kW.

    The rule charges as many batteries as keeps the net demand at or under `low`, and discharges as many as
    brings it down to `high`.
    """
    costs, net, count = _hourly_costs(env), _net_load(env), len(env.households)
    up, down = env.plant.battery_draw([1, -1])
    charge = np.zeros((len(low), len(net)), dtype=np.intp)
    total = np.zeros(charge.shape)
    for hour in range(HOURS):
        charging = np.floor((low[:, None] - net[:, hour]) / up).clip(0, count)
        discharging = np.ceil((high[:, None] - net[:, hour]) / down).clip(0, count)
        moves = (
            (charging - discharging).astype(np.intp).clip(-charge, count * env.plant.battery_hours - charge)
        )
        charge += moves
        total += costs[np.arange(len(net)), hour, moves + count]
    means: Numbers = total.mean(1)
    return means


def threshold_cost(tuning: Microgrid, env: Microgrid) -> float:
    """Return the cost on `env` of the threshold rule that does best on the days of `tuning`."""
    levels = np.linspace(-0.25, 1, THRESHOLDS) * env.plant.diesel_kw
    low, high = (levels[index] for index in np.triu_indices(THRESHOLDS))
    best = [threshold_costs(tuning, low, high).argmin()]
    return float(threshold_costs(env, low[best], high[best])[0])


def overloaded_share(env: Microgrid) -> float:
    """Return the share of the hours in which PV and the generator cannot meet the load."""
    return float((_net_load(env) > env.plant.diesel_kw).mean())


def _net_load(env: Microgrid) -> Numbers:
    net: Numbers = sum(env.profiles.loads.values(), -env.profiles.pv)[env.days]
    return net


def _hourly_costs(env: Microgrid) -> Numbers:
    """Return the cost for each day, hour and move of the store, from all discharging to all charging."""
    plant, net = env.plant, _net_load(env)
    moves = range(-len(env.households), len(env.households) + 1)
    wear = plant.wear * plant.battery_kw
    return np.stack(
        [plant.supply_costs(net + plant.battery_draw(m)).min(2) + wear * abs(m) for m in moves], 2
    )
