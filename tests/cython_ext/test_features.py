"""The kernels of linear Q-functions, against NumPy and sums done by hand."""

import numpy as np
import pytest

from cython_ext import features as kernel

F, I32 = np.float32, np.int32
# One tiling of 4 x 4 tiles over coordinates 1 and 0, and one of 2 tiles over coordinate 1, shifted by a half.
TILINGS = (
    np.array([[1, 1], [0, 0]], I32),
    np.array([[0, 0.5], [0, 0]], F),
    np.array([4, 2], I32),
    np.array([[1, 1], [5, 0]], I32),
    np.array([0, 25], I32),
)


def test_tiles_by_hand_and_outside_the_cube():
    points = np.array([[0.3, 0.8], [0.3, 0.2], [-7, np.inf], [np.nan, 0]], F)
    assert kernel.tiles(points, *TILINGS).tolist() == [[8, 27], [5, 25], [4, 27], [0, 25]]


def test_fourier_is_the_cosine():
    rng = np.random.default_rng(0)
    points, orders, gains = (
        rng.random((50, 3), F),
        rng.integers(10, size=(3, 21)).astype(F),
        rng.random(21, F),
    )
    expected = gains * np.cos(np.pi * points @ orders)
    np.testing.assert_allclose(kernel.fourier(points, orders, gains), expected, atol=1e-4)


def test_values_of_tiles_and_of_dense_features():
    rng = np.random.default_rng(0)
    weights, dense, active = rng.random((3, 19), F), rng.random((5, 19), F), rng.integers(0, 19, (5, 11), I32)
    np.testing.assert_allclose(kernel.values(weights, dense), dense @ weights.T, rtol=1e-5)
    np.testing.assert_allclose(kernel.values(weights, active), weights[:, active].sum(axis=2).T, rtol=1e-5)


def two_steps(**changes):
    """Through states 0, 1, 2, which are features of their own, with the rewards 1 and 2."""
    return {
        "weights": np.array([[0, 0, 4], [0, 20, 8]], F),
        "features": np.arange(3, dtype=I32).reshape(3, 1, 1),
        "masks": np.ones((3, 1, 2), bool),
        "actions": np.zeros((2, 1), np.int64),
        "rewards": np.array([[1], [2]], F),
        "terminated": np.zeros((2, 1), bool),
        "valid": np.ones((2, 1), bool),
        "gamma": 0.5,
        "trace_decay": 0.25,
        "rate": 1.0,
        "shared": 0.0,
    } | changes


@pytest.mark.parametrize(
    ("changes", "learnt"),
    [
        ({}, [1 + (0.75 * 20 + 0.25 * 6) / 2, 6]),
        ({"terminated": np.array([[False], [True]])}, [1 + (0.75 * 20 + 0.25 * 2) / 2, 2]),
        ({"terminated": np.array([[True], [False]])}, [1, 6]),
        ({"valid": np.array([[True], [False]])}, [11, 0]),
        ({"masks": np.array([[[True, False]]] * 3)}, [3, 4]),
        ({"rate": 0.5, "shared": 0.5}, [(1 + (0.75 * 21.5 + 0.25 * 6) / 2) / 2, 3]),
    ],
)
def test_learning_by_hand(changes, learnt):
    arguments = two_steps(**changes)
    kernel.learn(**arguments)
    assert arguments["weights"][0].tolist() == [*learnt, 4]


def test_the_rate_does_not_depend_on_the_scale_of_the_features():
    weights = np.array([[0, 0, 4], [0, 20, 8]], F) / 8
    kernel.learn(**two_steps(weights=weights, features=8 * np.eye(3, dtype=F).reshape(3, 1, 3)))
    assert (8 * weights[0]).tolist() == [9.25, 6, 4]


@pytest.mark.parametrize(
    "changes",
    [
        {"features": np.full((3, 1, 1), 3, I32)},
        {"features": np.full((3, 1, 1), -1, I32)},
        {"features": np.zeros((3, 1, 2), F)},
        {"features": np.zeros((2, 1, 1), I32)},
        {"actions": np.full((2, 1), 2)},
        {"actions": np.full((2, 1), -1)},
        {"masks": np.ones((3, 1, 1), bool)},
        {"valid": np.ones((1, 1), bool)},
        {"weights": np.zeros((2, 0), F)},
    ],
)
def test_learning_refuses_arrays_that_do_not_fit(changes):
    with pytest.raises(ValueError, match=r"fit|describe|between"):
        kernel.learn(**two_steps(**changes))


def test_the_others_refuse_arrays_that_do_not_fit():
    with pytest.raises(ValueError, match="coordinates must be between 0 and 0"):
        kernel.tiles(np.zeros((1, 1), F), *TILINGS)
    with pytest.raises(ValueError, match="3 tilings"):
        kernel.tiles(np.zeros((1, 2), F), *TILINGS[:4], np.zeros(3, I32))
    with pytest.raises(ValueError, match="orders must have shape"):
        kernel.fourier(np.zeros((1, 2), F), np.zeros((3, 4), F), np.zeros(4, F))
    with pytest.raises(ValueError, match="do not fit"):
        kernel.values(np.zeros((2, 3), F), np.full((1, 1), 3, I32))
