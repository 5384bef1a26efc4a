"""Telling whether saved state belongs to the run that wants to go on from it."""

import re
from functools import partial

import numpy as np

from cfrl.compressors import Compressor
from cfrl.compressors.link import encode, receive
from cfrl.compressors.names import built_in
from cfrl.engines.plan import Plan
from cfrl.problems.fingerprints import fixed_stream, hash_if_repeatable
from cfrl.results.config import Config, brief

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, and different in every process


def hash_of_compressor(plan: Plan) -> str | None:
    """Hash what a user's own compressor makes of a fixed vector, since its name may not tell all."""
    compressor = getattr(plan.algorithm, "compressor", None)
    if not isinstance(compressor, Compressor) or built_in(compressor):
        return None
    message = partial(trial_message, compressor, plan.setup.size)
    return hash_if_repeatable(message, f"the compressor {plan.config.compressor}", "encode")


def trial_message(compressor: Compressor, size: int) -> bytes:
    """Return the cost and the dense result of compressing a fixed vector, with fixed random numbers."""
    rng = fixed_stream()
    v = np.ldexp(rng.uniform(-1, 1, size), -rng.integers(16, size=size)).astype(np.float32)
    payload = encode(compressor, v, fixed_stream)
    return b"%d " % payload.bits + receive(compressor, payload, size, fixed_stream).tobytes()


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
