"""Networks that threads make at the same time are still those of their seeds."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


def test_threads_do_not_draw_from_each_others_seeds():
    torch = pytest.importorskip("torch")
    from cfrl.policies.networks import seeded

    def draw(seed):
        with seeded(np.random.default_rng(seed)):
            time.sleep(0.02)  # for the other threads to come in
            return torch.rand(3).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(draw, range(4))) == [draw(seed) for seed in range(4)]
