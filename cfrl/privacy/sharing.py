"""Shamir's secret sharing over the integers modulo a prime, for holders who each have a pad with the dealer.

A secret is `ELEMENTS` numbers, each the value at 0 of a polynomial of degree `threshold` − 1. Holder h,
counted from 0, has the values at h + 1. The pads of the first `threshold` holders are their shares, and so
they draw the polynomials and the secret. For each other holder the dealer publishes an offset: its share
minus its pad. So no share has to be delivered, and a holder gives its share away by revealing its pad.

The prime is so small that float64 holds every sum of products exactly. So sharing is one matrix product.
"""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

PRIME = 65521  # the largest of 16 bits
ELEMENTS = 8  # of a secret, which so has 127.99 bits

Elements = NDArray[np.int64]


def elements_from(words: NDArray[np.uint64]) -> Elements:
    """Return uniform elements for uniform words. The remainder's bias is below 2⁻⁴⁸."""
    return (words % np.uint64(PRIME)).astype(np.int64)


def deal(pads: Elements, threshold: int) -> tuple[Elements, Elements]:
    """Return the secret and the offsets, (k,) and (holders − threshold, k), for pads (holders, k)."""
    points = tuple(range(1, threshold + 1))
    targets = (0, *range(threshold + 1, len(pads) + 1))
    values = _times(_lagrange_weights(points, targets), pads[:threshold])
    return values[0], (values[1:] - pads[threshold:]) % PRIME


def recover(holders: Sequence[int], pads: Elements, offsets: Elements) -> Elements:
    """Return a secret, given the pads of as many `holders` as its threshold, and all its offsets."""
    threshold = len(holders)
    every_offset = np.concatenate([np.zeros((threshold, pads.shape[1]), np.int64), offsets])
    shares = (pads + every_offset[list(holders)]) % PRIME
    points = tuple(holder + 1 for holder in holders)
    secret: Elements = _times(_lagrange_weights(points, (0,)), shares)[0]
    return secret


def pack_elements(elements: Elements) -> bytes:
    """Return two bytes for each element."""
    return elements.astype("<u2").tobytes()


def unpack_elements(data: bytes) -> Elements:
    """Undo `pack_elements`, as rows of `ELEMENTS`."""
    return np.frombuffer(data, "<u2").astype(np.int64).reshape(-1, ELEMENTS)


def _times(weights: NDArray[np.float64], values: Elements) -> Elements:
    return (weights @ values.astype(np.float64)).astype(np.int64) % PRIME


@lru_cache(8)
def _lagrange_weights(points: tuple[int, ...], targets: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the matrix that takes a polynomial's values at `points` to those at `targets`, which are others.

    The weight of the point p for the target t is the product of (t − m) / (p − m) over the other points m.
    """
    at_points, at_targets = np.array(points), np.array(targets)
    numerators = np.ones(len(targets), np.int64)
    denominators = np.ones(len(points), np.int64)
    for point in points:
        numerators = numerators * (at_targets - point) % PRIME
        denominators = denominators * np.where(at_points == point, 1, at_points - point) % PRIME
    divisors = (at_targets[:, None] - at_points) * denominators % PRIME
    weights: NDArray[np.float64] = (numerators[:, None] * _inverses()[divisors] % PRIME).astype(np.float64)
    return weights


@cache
def _inverses() -> Elements:
    """Return every element's inverse, which by Fermat's theorem is its power `PRIME` − 2."""
    elements, powers = np.arange(PRIME), np.ones(PRIME, np.int64)
    for bit in f"{PRIME - 2:b}":
        powers = powers * powers % PRIME
        if bit == "1":
            powers = powers * elements % PRIME
    return powers
