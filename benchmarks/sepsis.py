"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024) as an MDP. It is a benchmark, and no medical advice.

The package imports the old gym, so only its data is read: pip install --no-deps icu-sepsis==2.0.1
"""

import dataclasses
from importlib.metadata import distribution

import numpy as np
from numpy.typing import NDArray

import cfrl

GAMMA = 0.999
CLINICIANS = 0.7818  # the chance of survival under their policy
OVER = [713, 714, 715]  # death, survival and a sink


def load() -> tuple[cfrl.MDP, NDArray[np.float64]]:
    """Return the MDP, and the clinicians' policy."""
    data = np.load(str(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")))
    model = cfrl.MDP.from_arrays(data["tx_mat"], data["r_mat"], terminal=OVER)
    clinicians = data["expert_policy"]
    clinicians[OVER] = 1 / model.actions
    return dataclasses.replace(model, start=data["d_0"], name="ICU-Sepsis"), clinicians


def survival(model: cfrl.MDP, policy: object) -> float:
    """Return the exact chance that a patient survives under a policy."""
    return cfrl.evaluate(model, policy, 1 - 1e-9).value


def site_logs(model: cfrl.MDP, policy: object, sites: int, episodes: int, seed: int) -> list[cfrl.Log]:
    """Return a log of so many patients for each site."""
    return [cfrl.collect(model, policy, episodes, 100 * seed + site) for site in range(sites)]
