"""A run's random streams, keyed by (seed, purpose, agent, round), so that none depends on who runs it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cython_ext import streams
from cython_ext.batches import AgentStreams

# Raised by every release in which a seed gives other draws. Checkpoints record it, and workers must share it.
# The compressors' draws must never change: stored messages are decoded, and made again, with them.
VERSION = 2

SAMPLING = streams.SAMPLING
COMPRESSION = streams.COMPRESSION
DOWNLINK = streams.DOWNLINK
DROPOUT = streams.DROPOUT
OWN_AGENT, OWN_SERVER = 16, 17  # for the hooks of a user's algorithm
FINAL_SCORE = 19
# Times the number of batches that an agent has drawn in this round already.
FURTHER_SAMPLING = streams.FURTHER_SAMPLING

Key = tuple[int, int]


class Streams:
    """All the streams of one seed."""

    def __init__(self, seed: int) -> None:
        low, high = np.random.SeedSequence(seed).generate_state(2, np.uint64).tolist()
        self.root: Key = low, high

    def generator(self, purpose: int, agent: int, round: int) -> np.random.Generator:
        """Return one stream from its start, for Python code."""
        key, counter = np.array(self.root, np.uint64), np.array([0, purpose, agent, round], np.uint64)
        return np.random.Generator(np.random.Philox(key=key, counter=counter))

    def key(self, purpose: int, agent: int, round: int) -> Key:
        """Return one stream for a kernel. Except for sampling, it is `draw_key(self.generator(...))`."""
        return streams.key(self.root, purpose, agent, round)

    def of_agents(self, purpose: int, agents: Sequence[int], round: int) -> AgentStreams:
        """Return those streams of several agents, for a kernel that serves them all."""
        return AgentStreams(self.root, purpose, agents, round)

    def participants(self, round: int, agents: int, count: int) -> NDArray[np.int32]:
        """Return `count` random agents, in rising order."""
        return streams.participants(self.root, round, agents, count)


def draw_key(rng: np.random.Generator) -> Key:
    """Take the start of a kernel's stream from a NumPy generator."""
    low, high = rng.integers(2**64, size=2, dtype=np.uint64).tolist()
    return low, high
