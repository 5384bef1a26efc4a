"""A finished run holds no memory but its result's."""

import gc

import pytest

import cfrl
from cfrl.engines.base import Engine


@pytest.mark.parametrize("algorithm", ["compfedrl", "speedy", "fedasynq", "fewshot"])
def test_the_engine_is_freed_without_the_garbage_collector(algorithm):
    def engines():
        return sum(issubclass(type(thing), Engine) for thing in gc.get_objects())

    gc.disable()
    try:
        before = engines()
        result = cfrl.run("NoisyGrid-5x5-v0", algorithm, agents=2, gamma=0.5, seed=0)
        assert (engines(), result.rounds > 0) == (before, True)
    finally:
        gc.enable()
