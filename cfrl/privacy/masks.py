"""The masks that seeds of 16 bytes stand for."""

from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from cfrl.privacy.ring import Digits

_NONCE = bytes(12)  # a seed serves one stream only
_BATCH_BYTES = 2**20  # of masks that are added up at once


def stream_of(seed: bytes, length: int) -> bytes:
    """Return the start of a seed's AES-CTR stream.

    That is what AES-GCM makes of zeros, before its tag. It is set up many times sooner than a `Cipher`.
    """
    return AESGCM(seed).encrypt(_NONCE, bytes(length), None)[:length]


def sum_of_masks(seeds: Sequence[bytes], digits: int) -> Digits:
    """Return the sum of these seeds' masks, each of so many uniform digits."""
    total = np.zeros(digits, np.int64)
    batch = max(1, _BATCH_BYTES // (4 * digits))
    for start in range(0, len(seeds), batch):
        streams = b"".join([stream_of(seed, 4 * digits) for seed in seeds[start : start + batch]])
        total += np.frombuffer(streams, "<u4").reshape(-1, digits).sum(axis=0, dtype=np.int64)
    return total


def pairwise_masks(agent: int, seeds: Mapping[int, bytes], digits: int) -> Digits:
    """Return an agent's side of the masks that it shares with others. The lower number of two adds theirs."""
    added = [seed for other, seed in seeds.items() if other > agent]
    subtracted = [seed for other, seed in seeds.items() if other < agent]
    return sum_of_masks(added, digits) - sum_of_masks(subtracted, digits)


def in_escrow(seeds: bytes, escrow_key: bytes) -> bytes:
    """Encrypt an agent's pairwise seeds, or decrypt them."""
    stream = np.frombuffer(stream_of(escrow_key, len(seeds)), np.uint8)
    return (np.frombuffer(seeds, np.uint8) ^ stream).tobytes()
