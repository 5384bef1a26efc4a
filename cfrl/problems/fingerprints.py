"""Telling whether saved state was learnt on the problem that wants to go on from it."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cfrl import streams
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.copies import make_copies
from cfrl.problems.envs.lockstep import Lockstep
from cfrl.problems.envs.model_free import Simulator
from cfrl.problems.given import Given
from cfrl.problems.logs.log import Log
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.problem import Problem, World

_TRIAL_STEPS = 200

fixed_stream = partial(np.random.default_rng, 0)


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Return what tells one problem from another: hashes of its models, and of its simulators' draws."""
    worlds = problem.worlds
    models = [world.fingerprint if isinstance(world, FiniteMDP | Log) else world.name for world in worlds]
    draws = {world: _hash_of_draws(world) for world in set(worlds)}
    return {
        "name": problem.name,
        "shape": list(problem.spec.shape),
        "model": _joint_hash(models),
        "draws": _joint_hash([draws[world] for world in worlds]),
    }


def same_dynamics(saved: dict[str, Any], present: dict[str, Any], saved_streams: object) -> bool:
    """Compare two descriptions. A simulator may be built on our draws, so under other streams it passes."""
    same_draws = saved["draws"] == present["draws"] or saved_streams != streams.VERSION
    return bool(saved["model"] == present["model"] and same_draws)


def trial_draws(simulator: Simulator, count: int = 1) -> bytes:
    """Return what a simulator draws for every pair, `count` times, from fixed random numbers."""
    rng = fixed_stream()
    return b"".join(part.tobytes() for _ in range(count) for part in simulator.sample(rng))


def trial_steps(world: Continuous) -> bytes:
    """Return what a copy of an environment shows and pays in some steps, from fixed random numbers."""
    rng = fixed_stream()
    copies = make_copies(world, 1, rng)
    copies.reset(0)
    batch, seen = Lockstep([copies]), []
    for _ in range(_TRIAL_STEPS):
        observations, masks = batch.observe()
        seen += [observations, *batch.step(batch.random_actions(masks, rng))]
    return b"".join(part.tobytes() for part in seen)


def _joint_hash(parts: list[str]) -> str:
    """Hash one part for each agent, so that a list of equal worlds counts as one shared world."""
    return hashlib.sha256("\n".join(parts[:1] if len(set(parts)) == 1 else parts).encode()).hexdigest()


def _hash_of_draws(world: World) -> str:
    if isinstance(world, Continuous):  # one that does not repeat itself may still be resumed, with a warning
        steps = trial_steps(world)
        return hashlib.sha256(steps).hexdigest() if steps == trial_steps(world) else ""
    if isinstance(world, Given):
        return hashlib.sha256(_contents(world)).hexdigest()
    if not isinstance(world, Simulator):
        return ""
    return hash_if_repeatable(partial(trial_draws, world), world.name, "sample_all")


def _contents(world: Given) -> bytes:
    """Return an array's numbers, or the arguments that an id was made with. No step is taken."""
    if isinstance(world.source, np.ndarray) and world.source.dtype.kind in "biuf":
        return world.source.tobytes()
    arguments = getattr(getattr(world.source, "spec", None), "kwargs", None) if world.is_environment else None
    plain = {name: value for name, value in (arguments or {}).items() if isinstance(value, int | float | str)}
    return repr(sorted(plain.items())).encode()


def hash_if_repeatable(call: Callable[[], bytes], owner: str, method: str) -> str:
    """Code that answers one question in two ways has a state of its own, which no file of ours would hold."""
    first, second = call(), call()
    if first != second:
        raise ValueError(
            f"checkpoint cannot save the state of {owner}: its {method} gave two different results from "
            "equal generators. Take all its randomness from rng and keep no state, or leave checkpoint out"
        )
    return hashlib.sha256(first).hexdigest()
