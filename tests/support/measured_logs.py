"""Small logs whose states hold measurements."""

import numpy as np
import pandas as pd

import cfrl

BEST_GAIN = 0.2  # of `clinic`'s best policy over tossing a coin


def clinic(seed, rows=1500, habit=0.5):
    """Return single decisions. Treating gains 0.4 above 80 kg, and loses as much below."""
    rng = np.random.default_rng(seed)
    kg = rng.normal(80, 12, rows)
    treated = rng.random(rows) < (habit(kg) if callable(habit) else habit)
    reward = 0.4 * treated * np.sign(kg - 80) + rng.normal(0, 0.3, rows)
    return pd.DataFrame({"kg": kg, "action": np.where(treated, "treat", "wait"), "reward": reward})


def decisions(frame, **keywords):
    """Return the log of single decisions, whose state is all the columns that have no other role."""
    state = [name for name in frame if name not in ("action", "reward", "propensity")]
    return cfrl.read_log(frame, columns={"state": state}, ends="every", **keywords)


def two_visits(seed, patients=600):
    """Return a trial's log. A dose costs 0.1, and lowers the pressure below 140, which pays 1 at visit 2."""
    rng = np.random.default_rng(seed)
    pressure, dosed = rng.uniform(145, 155, patients), rng.random(patients) < 0.5
    later = pressure - 20 * dosed + rng.normal(size=patients)
    first = {
        "pressure": pressure,
        "visit": 1,
        "action": np.where(dosed, "dose", "none"),
        "reward": -0.1 * dosed,
    }
    second = {"pressure": later, "visit": 2, "action": "none", "reward": 1.0 * (later < 140)}
    frame = pd.concat([pd.DataFrame(rows).assign(step=rows["visit"]) for rows in (first, second)])
    columns = {"state": ["pressure", "visit"]}
    return cfrl.read_log(frame.rename_axis("episode"), columns=columns, ends="last")


def learn(logs, **settings):
    return cfrl.run(logs, "offline", **{"gamma": 0.99, "seed": 0} | settings)
