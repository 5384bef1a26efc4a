"""Telling whether saved state belongs to the run that wants to go on from it."""

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cfrl import streams
from cfrl.compressors import Compressor
from cfrl.compressors.link import encode, receive
from cfrl.compressors.names import built_in
from cfrl.config import Config, brief
from cfrl.plan import Plan
from cfrl.problems import MDP, Problem, Simulator, World

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, and different in every process
_fixed_stream = partial(np.random.default_rng, 0)


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Return what tells one problem from another: hashes of its models, and of its simulators' draws."""
    worlds = problem.worlds
    models = [world.fingerprint if isinstance(world, MDP) else world.name for world in worlds]
    draws = {world: _hash_of_draws(world) for world in set(worlds)}
    return {
        "name": problem.name,
        "shape": [problem.states, problem.actions],
        "model": _joint_hash(models),
        "draws": _joint_hash([draws[world] for world in worlds]),
    }


def same_dynamics(saved: dict[str, Any], present: dict[str, Any], saved_streams: object) -> bool:
    """Compare two descriptions. A simulator may be built on our draws, so under other streams it passes."""
    same_draws = saved["draws"] == present["draws"] or saved_streams != streams.VERSION
    return bool(saved["model"] == present["model"] and same_draws)


def hash_of_compressor(plan: Plan) -> str | None:
    """Hash what a user's own compressor makes of a fixed vector, since its name may not tell all."""
    compressor = getattr(plan.algorithm, "compressor", None)
    if not isinstance(compressor, Compressor) or built_in(compressor):
        return None
    message = partial(trial_message, compressor, plan.federation.size)
    return _hash_if_repeatable(message, f"the compressor {plan.config.compressor}", "encode")


def trial_message(compressor: Compressor, size: int) -> bytes:
    """Return the cost and the dense result of compressing a fixed vector, with fixed random numbers."""
    rng = _fixed_stream()
    v = np.ldexp(rng.uniform(-1, 1, size), -rng.integers(16, size=size)).astype(np.float32)
    payload = encode(compressor, v, _fixed_stream)
    return b"%d " % payload.bits + receive(compressor, payload, size, _fixed_stream).tobytes()


def trial_draws(simulator: Simulator, count: int = 1) -> bytes:
    """Return what a simulator draws for every pair, `count` times, from fixed random numbers."""
    rng = _fixed_stream()
    return b"".join(part.tobytes() for _ in range(count) for part in simulator.sample(rng))


def changed_settings(before: Config, now: Config) -> list[str]:
    """Say how the settings differ. A run may change its length, and its schedule with it."""
    names = set(before.differences(now)) - {"rounds"}
    if "algorithm" in names:
        names = {"algorithm"}
    if _ADDRESS.sub("", before.get("compressor", "")) == _ADDRESS.sub("", now.get("compressor", "")):
        names.discard("compressor")
    old, new = before.get("learning_rate"), now.get("learning_rate")
    schedules = isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.ndim == 1
    if schedules and np.array_equal(old[: len(new)], new[: len(old)]):  # type: ignore[arg-type, index]
        names.discard("learning_rate")
    values = {name: (brief(before.get(name)), brief(now.get(name))) for name in sorted(names)}
    return [
        f"{name} was {first}, not {second}" if first != second else f"{name} had other values"
        for name, (first, second) in values.items()
    ]


def _joint_hash(parts: list[str]) -> str:
    """Hash one part for each agent, so that a list of equal worlds counts as one shared world."""
    return hashlib.sha256("\n".join(parts[:1] if len(set(parts)) == 1 else parts).encode()).hexdigest()


def _hash_of_draws(world: World) -> str:
    if not isinstance(world, Simulator):
        return ""
    return _hash_if_repeatable(partial(trial_draws, world), world.name, "sample_all")


def _hash_if_repeatable(call: Callable[[], bytes], owner: str, method: str) -> str:
    """Code that answers one question in two ways has a state of its own, which no file of ours would hold."""
    first, second = call(), call()
    if first != second:
        raise ValueError(
            f"checkpoint cannot save the state of {owner}: its {method} gave two different results from "
            "equal generators. Take all its randomness from rng and keep no state, or leave checkpoint out"
        )
    return hashlib.sha256(first).hexdigest()
