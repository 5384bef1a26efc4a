import numpy as np
import pytest
from scipy import ndimage

from gym_noisygrid.graphs import regions


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (40, 60)])
@pytest.mark.parametrize("density", [0, 0.3, 0.6, 0.9, 1])
def test_regions_are_those_that_scipy_finds(shape, density):
    passable = np.random.default_rng(0).random(shape) < density
    expected, count = ndimage.label(passable)
    labels = regions(passable)[passable]
    assert len(set(labels)) == len(set(zip(labels, expected[passable], strict=True))) == count
