"""Telling whether saved state belongs to the run that wants to go on from it."""

import re
from functools import partial

import numpy as np

from cfrl.algorithms import ALGORITHMS
from cfrl.compressors import Compressor
from cfrl.compressors.link import decode, encode
from cfrl.compressors.names import LINKS, built_in
from cfrl.engines.plan import Plan
from cfrl.federation.method import Method
from cfrl.problems.fingerprints import fixed_stream, hash_if_repeatable
from cfrl.results.config import Config, brief

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, and different in every process


def hash_of_compressor(plan: Plan) -> str | None:
    """Hash what a user's own compressor makes of a fixed vector, since its name may not tell all."""
    hashes = []
    for link in LINKS:
        compressor = getattr(plan.links, link)
        if not built_in(compressor):
            trial = partial(trial_message, compressor, plan.setup.size)
            hashes.append(hash_if_repeatable(trial, f"the {link} {plan.config[link]}", "encode"))
    return " ".join(hashes) or None


def trial_message(compressor: Compressor, size: int) -> bytes:
    """Return the cost and the dense result of compressing a fixed vector, with fixed random numbers."""
    rng = fixed_stream()
    v = np.ldexp(rng.uniform(-1, 1, size), -rng.integers(16, size=size)).astype(np.float32)
    payload = encode(compressor, v, fixed_stream)
    return b"%d " % payload.bits + decode(compressor, payload, size, fixed_stream).tobytes()


def changed_settings(before: Config, now: Config) -> list[str]:
    """Say how the settings differ. Most runs may change their length, and their schedule with it."""
    names = set(before.differences(now)) - {"personal"}  # those policies are made after the last round
    if ALGORITHMS.get(now["algorithm"], Method).extensible:
        names.discard("rounds")
    if "algorithm" in names:
        names = {"algorithm"}
    names = {name for name in names if not _same_but_for_addresses(before.get(name), now.get(name))}
    old, new = before.get("learning_rate"), now.get("learning_rate")
    schedules = isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.ndim == 1
    if schedules and np.array_equal(old[: len(new)], new[: len(old)]):  # type: ignore[arg-type, index]
        names.discard("learning_rate")
    values = {
        name: (brief(getattr(before, name, None)), brief(getattr(now, name, None))) for name in sorted(names)
    }
    return [
        f"{name} was {first}, not {second}" if first != second else f"{name} had other values"
        for name, (first, second) in values.items()
    ]


def without_addresses(text: str) -> str:
    """Return a description without what differs from process to process."""
    return _ADDRESS.sub("", text)


def _same_but_for_addresses(old: object, new: object) -> bool:
    return isinstance(old, str) and isinstance(new, str) and without_addresses(old) == without_addresses(new)
