"""What makes two runs the same run, so that one may stand in for the other."""

import copy
import hashlib
import json
import secrets
from typing import Any

import numpy as np

import cfrl
from cfrl.compressors.names import built_in
from cfrl.experiments.digest import digest
from cfrl.experiments.grid import Combination
from cfrl.problems import MDP, Simulator

_TRIAL_DRAWS, _TRIAL_STEPS = 4, 200


def users_code(combination: Combination) -> list[Any]:
    """Return the objects of a combination that run the user's own Python."""
    found: list[Any] = [world for world in combination.plan.problem.worlds if not isinstance(world, MDP)]
    compressor = getattr(combination.plan.algorithm, "compressor", None)
    if compressor is not None and built_in(compressor) is None:
        found.append(compressor)
    return found + [
        value for name, value in combination.keywords.items() if name != "compressor" and callable(value)
    ]


class Identities:
    """Names the combinations of one sweep. Each of the user's objects is examined once."""

    def __init__(self) -> None:
        self._release = cfrl.__version__
        self._known: dict[int, str] = {}

    def of(self, combination: Combination) -> str:
        """Return a hash of everything but the seed. It is new each time if the user's code is opaque."""
        plan, keywords = combination.plan, combination.keywords
        settings = {name: _plain(value) for name, value in plan.config.items() if name != "seed"}
        code = users_code(combination)
        if any(part is getattr(plan.algorithm, "compressor", None) for part in code):
            settings["compressor"] = None  # its description may hold an address
        described = {
            "release": self._release,
            "name": plan.problem.name,
            "layout": plan.problem.layout,
            "worlds": [
                world.fingerprint if isinstance(world, MDP) else None for world in plan.problem.worlds
            ],
            "code": [self._examine(part, plan.federation.size, plan.algorithm) for part in code],
            "settings": settings,
            "q_star": None
            if keywords.get("q_star") is None
            else _plain(np.asarray(keywords["q_star"], float)),
            "callback_every": int(keywords.get("callback_every", 1)) if keywords.get("callback") else None,
        }
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]

    def _examine(self, part: Any, size: int, algorithm: object) -> str:
        if id(part) not in self._known:
            held = digest(part)
            done = held and _trial(part, size, part is getattr(algorithm, "compressor", None))
            self._known[id(part)] = f"{held} {done}" if done else secrets.token_hex(16)
        return self._known[id(part)]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value if isinstance(value, str | int | float | None) else digest(value) or secrets.token_hex(16)


def _trial(part: Any, size: int, is_compressor: bool) -> str | None:
    """Hash what a copy does on fixed random numbers. That shows what it fetches from outside as it runs."""
    rng = np.random.default_rng(0)
    try:
        if is_compressor:
            return digest(copy.deepcopy(part)(rng.standard_normal(size, np.float32), rng))
        if callable(part):
            return "callable"
        world = copy.deepcopy(part)
        if isinstance(world, Simulator):
            return digest([world.sample(rng) for _ in range(_TRIAL_DRAWS)])
        seen = [world.env.reset(seed=0)[0]]
        for action in rng.integers(world.actions, size=_TRIAL_STEPS).tolist():
            state, reward, terminated, truncated, _ = world.env.step(action)
            seen += [state, reward, world.env.reset()[0] if terminated or truncated else None]
        return digest(seen)
    except Exception:  # the run itself will report it
        return None
