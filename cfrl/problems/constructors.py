"""`cfrl.MDP`: the ways in which a user builds a model. Those that need SciPy import it when called."""

from typing import Any

from numpy.typing import ArrayLike

from cfrl.problems.mdp import FiniteMDP
from cfrl.problems.problem import as_problem


class MDP(FiniteMDP):
    """An immutable finite MDP. Build one with `from_env`, `from_arrays` or `from_pairs`.

    Attributes
    ----------
    states, actions : int
        S and A.
    feasible : (S, A) bool array
        Which actions each state allows.
    start : (S,) float array
        The distribution of an episode's first state.
    max_steps : int or None
        Where an episode is cut short. The limit does not enter Q*.
    """

    @staticmethod
    def from_env(env: Any) -> "MDP":
        """Return the model of a NoisyGrid, or of anything with a toy-text `P`.

        `env` is whatever `cfrl.solve` takes. A wrapper or subclass that changes the dynamics is
        refused by name.
        """
        return _public(as_problem(env).require_model())

    @staticmethod
    def from_arrays(P: Any, R: Any, action_first: bool = False, terminal: ArrayLike | None = None) -> "MDP":
        """Build an MDP from transition probabilities and rewards, dense or SciPy sparse.

        Parameters
        ----------
        P : array, sparse matrix, or list of matrices
            Shape (S, A, S), or (A, S, S) with `action_first`. One 2-D matrix has the first two
            axes merged: (S·A, S), or (A·S, S).
        R : array, sparse matrix, or list of matrices
            Rewards by state (S,), by pair (always (S, A)), or by transition (3-D, like `P`).
            `-inf` marks an infeasible action.
        action_first : bool
            Whether the action is the first axis, as in pymdptoolbox.
        terminal : (S,) bool array or list of states, optional
            Entering one of these states ends the episode. Their own rows are ignored; their Q is 0.
        """
        from cfrl.problems.arrays import from_arrays

        return _public(from_arrays(P, R, action_first, terminal))

    @staticmethod
    def from_pairs(
        states: ArrayLike, actions: ArrayLike, P: Any, R: Any, terminal: ArrayLike | None = None
    ) -> "MDP":
        """Build an MDP from a row for each feasible pair, in any order: QuantEcon's sparse form.

        Parameters
        ----------
        states, actions : (L,) int arrays
            The pair that each row describes. Pairs not listed are infeasible.
        P : (L, S) array or sparse matrix
        R : (L,) array, or (L, S) array or sparse matrix
        terminal : as in `from_arrays`
        """
        from cfrl.problems.arrays import from_pairs

        return _public(from_pairs(states, actions, P, R, terminal))


def _public(model: FiniteMDP) -> MDP:
    return model if isinstance(model, MDP) else MDP(**model.__getstate__())
