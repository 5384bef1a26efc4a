"""What makes two runs the same run, so that one may stand in for the other."""

import copy
import hashlib
import json
import secrets
from typing import Any

import numpy as np

from cfrl import streams, version
from cfrl.compressors import Compressor
from cfrl.experiments.digest import digest
from cfrl.experiments.grid import Combination
from cfrl.problems import Episodic, FiniteMDP, Simulator
from cfrl.problems.fingerprints import trial_draws
from cfrl.runs.comparison import trial_message

_TRIAL_DRAWS, _TRIAL_STEPS = 4, 200


class Identities:
    """Names the combinations of one sweep. Each of the user's objects is examined once for each size."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], str] = {}

    def of(self, combination: Combination) -> str:
        """Return a hash of everything but the seed. It is new each time if the user's code is opaque."""
        plan, keywords = combination.plan, combination.keywords
        settings = {name: _plain(value) for name, value in plan.config.items() if name != "seed"}
        if combination.users_compressor is not None:
            settings["compressor"] = None  # its description may hold an address
        described = {
            "release": [version.RELEASE, streams.VERSION],
            "name": plan.problem.name,
            "layout": plan.problem.layout,
            "worlds": [
                world.fingerprint if isinstance(world, FiniteMDP) else None for world in plan.problem.worlds
            ],
            "code": [self._examine(part, plan.setup.size) for part in combination.users_code],
            "settings": settings,
            "q_star": None
            if keywords.get("q_star") is None
            else _plain(np.asarray(keywords["q_star"], float)),
            "callback_every": int(keywords.get("callback_every", 1)) if keywords.get("callback") else None,
        }
        return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]

    def _examine(self, part: Any, size: int) -> str:
        if (key := (id(part), size)) not in self._known:
            try:
                hashes = _hashes(part, size)
            except Exception:  # the run itself will report it
                hashes = (None,)
            self._known[key] = secrets.token_hex(16) if None in hashes else str(hashes)
        return self._known[key]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value if isinstance(value, str | int | float | None) else digest(value) or secrets.token_hex(16)


def _hashes(part: Any, size: int) -> tuple[str | None, ...]:
    """Hash an object, and what a copy does on fixed draws, which shows what it fetches as it runs."""
    if isinstance(part, Compressor):
        return digest(part), digest(trial_message(copy.deepcopy(part), size))
    if isinstance(part, Simulator):
        return digest(part), digest(trial_draws(copy.deepcopy(part), _TRIAL_DRAWS))
    if isinstance(part, Episodic):
        world = copy.deepcopy(part)
        seen: list[object] = [world.reset(0)]
        for action in np.random.default_rng(0).integers(world.actions, size=_TRIAL_STEPS).tolist():
            state, reward, terminated, truncated = world.step(action)
            seen += [state, reward, world.reset() if terminated or truncated else None]
        world.reset(0)  # as a run does, so where the user last left the environment does not count
        return digest(world), digest(seen)
    return (digest(part),)
