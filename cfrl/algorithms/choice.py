"""The algorithm, the number of agents and the discount for a problem whose user gave none."""

from gymnasium.spaces import Box

from cfrl.problems.discount import USUAL_DISCOUNT
from cfrl.problems.spec import Access, Spec

SAMPLING_AGENTS = 50  # as in the paper
STEPPING_AGENTS = 8  # each steps an environment in Python
_MOST_LINEAR_INPUTS = 6  # tiles cover few of the interactions among more numbers


def usual_algorithm(spec: Spec) -> str:
    """Return the name of the algorithm that suits a problem. Of a bare shape, agents are taken to sample."""
    if spec.access == Access.LOG:
        return "offline"
    if isinstance(spec.observations, Box):
        is_small = spec.shape[0] <= _MOST_LINEAR_INPUTS and not isinstance(spec.actions, Box)
        return "linear" if is_small else "ppo"
    return "fedasynq" if spec.access == Access.STEP else "compfedrl"


def usual_agents(spec: Spec) -> int:
    """Return the number of agents that share one world."""
    steps = spec.access == Access.STEP or not spec.is_finite
    return STEPPING_AGENTS if steps else SAMPLING_AGENTS


def usual_gamma(spec: Spec) -> float:
    """Return the discount to learn with."""
    if spec.discount == 1:
        raise ValueError(
            "the problem states a discount of 1, which can be solved but not learnt; give a gamma below 1, "
            f"such as {USUAL_DISCOUNT}"
        )
    return spec.usual_discount
