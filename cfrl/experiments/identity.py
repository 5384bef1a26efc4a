"""What makes two runs the same run, so that one may stand in for the other."""

import hashlib
import json
import secrets
from itertools import islice
from typing import Any

import numpy as np

from cfrl import streams, version
from cfrl.compressors import Compressor
from cfrl.experiments.digest import digest
from cfrl.experiments.grid import Combination
from cfrl.problems import Episodic, FiniteMDP, Log, Simulator
from cfrl.problems.cloning import deep_copy
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.episodes import Trajectory, drawing_from
from cfrl.problems.fingerprints import trial_draws, trial_steps
from cfrl.runs.comparison import trial_message


class Identities(dict[Combination, str]):
    """Each combination's hash of everything but the seed. It is new each time for opaque code."""

    def __init__(self) -> None:
        self._examined: dict[tuple[int, int], str] = {}

    def __missing__(self, combination: Combination) -> str:
        examined = self._examined
        plan, given, size = combination.plan, combination.keywords, combination.plan.setup.size
        for part in combination.users_code:
            examined[id(part), size] = examined.get((id(part), size)) or _examine(part, size)
        settings = {**plan.config, **dict.fromkeys(combination.users_settings)}  # a repr may hold an address
        described = {
            "release": [version.RELEASE, streams.VERSION],
            "name": plan.problem.name,
            "layout": plan.problem.layout,
            "worlds": [
                w.fingerprint if isinstance(w, FiniteMDP | Log) else None for w in plan.problem.worlds
            ],
            "code": [examined[id(part), size] for part in combination.users_code],
            "settings": {name: _plain(value) for name, value in settings.items() if name != "seed"},
            "q_star": None if given.get("q_star") is None else _plain(np.asarray(given["q_star"], float)),
            "callback_every": int(given.get("callback_every", 1)) if given.get("callback") else None,
            "metrics_every": _plain(given.get("metrics_every")),
        }
        self[combination] = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]
        return self[combination]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value if isinstance(value, str | int | float | None) else digest(value) or secrets.token_hex(16)


def _examine(part: Any, size: int) -> str:
    """Hash an object, and what a copy does on fixed draws, which shows what it fetches as it runs."""
    trial: list[object] = []
    try:
        if isinstance(part, Compressor):
            trial.append(trial_message(deep_copy(part, {}), size))
        elif isinstance(part, Simulator):
            trial.append(trial_draws(deep_copy(part, {}), 4))
        elif isinstance(part, Continuous):
            trial.append(trial_steps(part))
        elif isinstance(part, Episodic):
            part, rng = deep_copy(part, {}), np.random.default_rng(0)
            at_random = drawing_from(np.ones((part.states, part.actions)), rng)
            trial += [step[:-1] for step in islice(Trajectory.of(part, rng).steps(at_random), 200)]
            part.reset(0)  # as a run does, so where the user last left the environment does not count
    except Exception:  # the run itself will report it
        return secrets.token_hex(16)
    return digest((part, trial)) or secrets.token_hex(16)
