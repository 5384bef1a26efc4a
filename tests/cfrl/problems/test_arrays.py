"""`MDP.from_arrays` and `MDP.from_pairs`: every form of one problem gives one answer."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import cfrl
from cfrl import MDP

# pymdptoolbox's forest: waiting ages it unless it burns, and cutting starts it again.
P = np.array([[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]])
R = np.array([[0.0, 0], [0, 1], [4, 2]])
VALUES = [26.244, 29.484, 33.484]  # of always waiting, at γ = 0.9
BY_ACTION = P.transpose(1, 0, 2)
BY_TRANSITION = np.repeat(R[:, :, None], 3, axis=2) + np.where(P == 0.1, 9, np.where(P == 0.9, -1, 0))
STATES, ACTIONS = np.divmod(np.arange(6), 2)
SHUFFLED = [4, 1, 0, 5, 3, 2]


def matrices(array):
    return [sparse.csr_matrix(matrix) for matrix in array]


FORMS = {
    "dense": lambda: MDP.from_arrays(P, R),
    "lists": lambda: MDP.from_arrays(P.tolist(), R.tolist()),
    "action first": lambda: MDP.from_arrays(BY_ACTION, R, action_first=True),
    "merged axes": lambda: MDP.from_arrays(P.reshape(6, 3), R),
    "csr": lambda: MDP.from_arrays(sparse.csr_array(P.reshape(6, 3)), R),
    "coo, action first": lambda: MDP.from_arrays(sparse.coo_matrix(BY_ACTION.reshape(6, 3)), R, True),
    "lil": lambda: MDP.from_arrays(sparse.lil_array(P.reshape(6, 3)), sparse.csc_array(R)),
    "list of sparse": lambda: MDP.from_arrays(matrices(BY_ACTION), R, action_first=True),
    "object array": lambda: MDP.from_arrays(np.array(matrices(BY_ACTION), object), R, action_first=True),
    "by transition": lambda: MDP.from_arrays(P, BY_TRANSITION),
    "sparse by transition": lambda: MDP.from_arrays(
        matrices(BY_ACTION), matrices(BY_TRANSITION.transpose(1, 0, 2)), action_first=True
    ),
    "pairs": lambda: MDP.from_pairs(STATES, ACTIONS, P.reshape(6, 3), R.ravel()),
    "shuffled sparse pairs": lambda: MDP.from_pairs(
        STATES[SHUFFLED], ACTIONS[SHUFFLED], sparse.csr_matrix(P.reshape(6, 3)[SHUFFLED]), R.ravel()[SHUFFLED]
    ),
    "pairs by transition": lambda: MDP.from_pairs(
        STATES, ACTIONS, P.reshape(6, 3), BY_TRANSITION.reshape(6, 3)
    ),
    "fortran": lambda: MDP.from_arrays(np.asfortranarray(P), np.asfortranarray(R)),
    "strided": lambda: MDP.from_arrays(np.repeat(P, 2, axis=2)[:, :, ::2], R[::-1].copy()[::-1]),
    "integer rewards": lambda: MDP.from_arrays(P, R.astype(np.int8)),
    "big-endian": lambda: MDP.from_arrays(P.astype(">f8"), R.astype(">f4")),
    "pickled": lambda: pickle.loads(pickle.dumps(MDP.from_arrays(P, R))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_closed_form_answer(form):
    np.testing.assert_allclose(cfrl.solve(FORMS[form](), 0.9), R + 0.9 * P @ VALUES, rtol=1e-12)


def test_rewards_by_state_are_paid_for_every_action():
    by_state = cfrl.solve(MDP.from_arrays(BY_ACTION, [1, 2, 5], action_first=True))
    np.testing.assert_array_equal(by_state, cfrl.solve(MDP.from_arrays(P, [[1, 1], [2, 2], [5, 5]])))


def test_integer_probabilities():
    swap = MDP.from_arrays([[[0, 1]], [[1, 0]]], [1, 0])
    np.testing.assert_allclose(cfrl.solve(swap, 0.5), [[4 / 3], [2 / 3]])


def test_probabilities_rounded_through_float32_are_accepted():
    moves = np.random.default_rng(0).dirichlet(np.ones(300), (300, 2)).astype(np.float32)
    np.testing.assert_allclose(cfrl.solve(MDP.from_arrays(moves, np.ones(300)), 0.999), 1000, rtol=1e-11)


@pytest.mark.parametrize("writeable", [True, False])
def test_the_callers_arrays_are_neither_changed_nor_kept(writeable):
    moves, rewards = P * (1 + 1e-7), R.copy()
    matrix = sparse.csr_array(moves.reshape(6, 3))
    arrays = [moves, rewards, matrix.data, matrix.indices, matrix.indptr]
    before = [array.copy() for array in arrays]
    for array in arrays:
        array.flags.writeable = writeable
    models = MDP.from_arrays(moves, rewards), MDP.from_arrays(matrix, rewards)
    for array, copy in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, copy)
        assert array.flags.writeable == writeable
        if writeable:
            array[...] = 0
    for mdp in models:
        np.testing.assert_allclose(cfrl.solve(mdp, 0.9).max(axis=1), VALUES)


@pytest.mark.parametrize("terminal", [[2], 2, {2}, [False, False, True], [0, 0, 1]])
def test_entering_a_terminal_state_ends_the_episode(terminal):
    mdp = MDP.from_arrays([[[0, 1, 0]], [[0, 0, 1]], [[0, 0, 0]]], [[1], [2], [0]], terminal=terminal)
    np.testing.assert_allclose(cfrl.solve(mdp, 0.5), [[2], [2], [0]])
    np.testing.assert_array_equal(mdp.start, [0.5, 0.5, 0])


def test_a_terminal_states_own_reward_is_warned_of():
    with pytest.warns(UserWarning, match="never paid"):
        MDP.from_arrays(P, [0, 0, 1], terminal=[2])
    with pytest.warns(UserWarning, match="never paid") as caught:
        assert not cfrl.solve(MDP.from_arrays([[[0, 1]], [[0, 1]]], [[0], [10]], terminal=[1])).any()
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="never paid"):
        MDP.from_pairs([1, 0], [0, 0], [[0, 1], [0, 1]], [10, 0], terminal=[1])
    MDP.from_arrays(np.full((2, 2, 2), 0.5), [[1, 1], [0, -np.inf]], terminal=[1])


@pytest.mark.parametrize(("start", "expected"), [(1, [0, 1]), ([1], [0, 1]), ([0.25, 0.75], [0.25, 0.75])])
def test_the_start_is_a_state_or_a_distribution(start, expected):
    assert MDP.from_arrays(np.eye(2), [0, 1], start=start).start.tolist() == expected
    assert MDP.from_pairs([0, 1], [0, 0], np.eye(2), [0, 1], start=start).start.tolist() == expected


@pytest.mark.parametrize("start", [2, -1, 0.5, True, [1, 1], [0, 0], [2, -1], [1, 0, 0], "0", np.nan])
def test_a_wrong_start_is_named(start):
    with pytest.raises((TypeError, ValueError), match=r"^start must"):
        MDP.from_arrays(np.eye(2), [0, 1], start=start)


def test_a_stored_zero_is_no_outcome():
    stored = sparse.csr_array(([1.0, 0.0], [0, 0], [0, 1, 2]), shape=(2, 1))
    np.testing.assert_allclose(cfrl.solve(MDP.from_arrays(stored, [[1, -np.inf]])), [[100, -np.inf]])
    assert stored.nnz == 2


@pytest.mark.parametrize("algorithm", ["compfedrl", "fedasynq", "fewshot"])
def test_an_infeasible_action_is_never_chosen(algorithm):
    """QuantEcon's first example. Its feasible values are all negative, so a 0 in their place would win."""
    mdp = MDP.from_arrays([[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]], [[5, 10], [-1, -np.inf]])
    np.testing.assert_allclose(cfrl.solve(mdp, 0.95).max(axis=1), [-60 / 7, -20])
    same = MDP.from_pairs([0, 0, 1], [0, 1, 0], [[0.5, 0.5], [0, 1], [0, 1]], [5, 10, -1])
    assert same.fingerprint == mdp.fingerprint
    settings = {} if algorithm == "fewshot" else {"rounds": 100, "learning_rate": 0.2}
    result = cfrl.run(mdp, algorithm, agents=3, gamma=0.5, seed=0, **settings)
    assert result.q[1, 1] == result.q_star[1, 1] == -np.inf
    assert result.q[1, 0] == pytest.approx(-2, abs=0.01)
    assert np.isfinite(result.rmse).all()


@pytest.mark.parametrize("actions", [1, 3, 17, 1000])
def test_any_number_of_actions(actions):
    mdp = MDP.from_arrays(np.ones((1, actions, 1)), [np.arange(actions) / actions])
    result = cfrl.run(mdp, agents=2, gamma=0.5, rounds=20, learning_rate=0.5, seed=0)
    np.testing.assert_allclose(result.q, [(np.arange(actions) + actions - 1) / actions], atol=1e-5)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(P, (1, 0, 1), 0.075), R), r"\(s, a\) = \(1, 0\) sum to 1.075"),
        ((changed(P, (2, 1), [1.5, -0.5, 0]), R), r"\(s, a\) = \(2, 1\) has the probability -0.5"),
        ((changed(P, (0, 1, 2), np.nan), R), r"\(s, a\) = \(0, 1\) has the probability nan"),
        ((changed(P, (0, 1, 2), np.inf), R), r"\(s, a\) = \(0, 1\) sum to inf"),
        ((changed(P, (2, 0), 0), R), r"\(2, 0\) sum to 0, not 1; a reward of -inf"),
        ((P, changed(R, (1, 1), np.nan)), r"\(1, 1\) has the reward nan"),
        ((P, changed(R, (1, 1), np.inf)), r"\(1, 1\) has the reward inf"),
        ((P, changed(R, (1, 1), 1e39)), "finite in float32"),
        ((P, changed(R, 1, -np.inf)), "state 1 has no feasible action"),
        ((BY_ACTION, R), "did you mean action_first=True"),
        ((BY_ACTION, R.T, True), r"a 2-D R is \(S, A\)"),
        ((P, R, "yes"), "action_first must be True or False"),
        ((P, R, False, [3]), "terminal must hold integers from 0 to 2"),
        ((P, R, False, [True, False]), "terminal must be a mask"),
        (([[[1], [1, 0]]], R), "P must be a rectangular array"),
        ((P.astype(complex), R), "P must hold real numbers"),
        ((P, np.ma.masked_equal(R, R.max())), "R has masked entries"),
        ((P, None), "R must hold real numbers"),
        ((np.zeros((0, 2, 0)), R), "at least one state"),
        (([sparse.eye(3), sparse.eye(2)], R, True), "matrices of one shape"),
        ((sparse.csr_array(([1.0], [7], [0, 1]), (1, 1)), [0]), "not a valid sparse matrix"),
        ((sparse.coo_array((2 * 10**8, 2 * 10**8)), [0]), "at most 100,000,000 states"),
    ],
)
def test_wrong_arrays_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MDP.from_arrays(*arguments)


@pytest.mark.parametrize(
    ("states", "actions", "message"),
    [
        ([0, 0, 1, 1, 2, 2], [0, 1, 0, 0, 0, 1], r"\(1, 0\) is listed twice"),
        ([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2], "state 2 has no feasible action"),
        ([0, 0, 1, 1, 2, 3], ACTIONS, "states must hold integers from 0 to 2"),
        (STATES, [0, 1, 0, 1, 0, -1], "actions must hold integers"),
        (STATES[:5], ACTIONS[:5], "each of the 6 rows"),
    ],
)
def test_wrong_pairs_are_refused(states, actions, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_pairs(states, actions, P.reshape(6, 3), R.ravel())


def test_a_million_sparse_states_never_become_dense():
    states = 10**6
    stay = sparse.eye_array(states, format="csr")
    advance = sparse.eye_array(states, k=1, format="csr")
    tracemalloc.start()
    try:
        mdp = MDP.from_arrays(
            [stay, advance], [-2 * stay, -advance], action_first=True, terminal=[states - 1]
        )
        result = cfrl.run(mdp, agents=2, gamma=0.5, rounds=1, local_epochs=1, learning_rate=1, server_rate=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 500 * states
    np.testing.assert_allclose(result.q_star[[0, -2, -1]], [[-3, -2], [-2.5, -1], [0, 0]])
    np.testing.assert_array_equal(result.q[[0, -1]], [[-2, -1], [0, 0]])
