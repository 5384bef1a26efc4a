"""`cfrl.MDP`: the ways in which a user builds a model. Those that need SciPy import it when called."""

from functools import cache
from typing import Any

from numpy.typing import ArrayLike

from cfrl.problems.mdp.benchmarks import benchmark_worlds
from cfrl.problems.mdp.model import FiniteMDP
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
    discount : float or None
        The γ that the problem states, which is the default wherever it is used.
    """

    @staticmethod
    def from_env(env: Any) -> "MDP":
        """Return the model of a NoisyGrid, or of anything with a toy-text `P`.

        `env` is whatever `cfrl.solve` takes. A wrapper or subclass that changes the dynamics is
        refused by name.
        """
        return _public(as_problem(env).require_model())

    @staticmethod
    def from_arrays(
        P: Any,
        R: Any,
        action_first: bool = False,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
    ) -> "MDP":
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
        start : int or (S,) array, optional
            The first state, or its distribution. By default, any that is not terminal.
        """
        from cfrl.problems.mdp.arrays import from_arrays

        return _public(from_arrays(P, R, action_first, terminal, start))

    @staticmethod
    def from_pairs(
        states: ArrayLike,
        actions: ArrayLike,
        P: Any,
        R: Any,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
    ) -> "MDP":
        """Build an MDP from a row for each feasible pair, in any order: QuantEcon's sparse form.

        Parameters
        ----------
        states, actions : (L,) int arrays
            The pair that each row describes. Pairs not listed are infeasible.
        P : (L, S) array or sparse matrix
        R : (L,) array, or (L, S) array or sparse matrix
        terminal, start : as in `from_arrays`
        """
        from cfrl.problems.mdp.arrays import from_pairs

        return _public(from_pairs(states, actions, P, R, terminal, start))


def benchmark(
    name: str,
    *,
    agents: int = 5,
    heterogeneity: float = 0.5,
    seed: int = 0,
    noise_std: float = 0.0,
    **sizes: int,
) -> list[MDP]:
    """Return a world for each agent, from one of the field's usual families.

    Parameters
    ----------
    name : "Garnet", "RandomMDP" or "WindyCliff"
    heterogeneity : float in [0, 1]
        κ: agent i's transitions are (1 − κ)P₀ + κP′ᵢ. With 0 all agents share one world.
    seed : int
        Fixes the rewards, P₀ and each P′ᵢ, whatever `agents` and `heterogeneity` are.
    noise_std : float
        The deviation of Gaussian noise on every reward. It makes one agent's samples too few.
    **sizes
        `states=50, actions=4, branching=3` for Garnet, `states=5, actions=5` for RandomMDP, and
        `rows=4, columns=4` for WindyCliff.
    """
    return list(map(cache(_public), benchmark_worlds(name, agents, heterogeneity, seed, noise_std, **sizes)))


def _public(model: FiniteMDP) -> MDP:
    return model if isinstance(model, MDP) else MDP(**model.__getstate__())
