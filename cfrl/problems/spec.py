"""What a problem is, as far as a server knows."""

import base64
import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from numpy.typing import NDArray

from cfrl.arguments import check_integer, check_number
from cfrl.policies.vector_spaces import rebuild_vector_spaces
from cfrl.policies.weights import Weights
from cfrl.problems.discount import USUAL_DISCOUNT
from cfrl.problems.logs.agreement import Agreement
from cfrl.problems.mdp.outcomes import check_size
from cfrl.spaces import OwnSpaces, describe_own, rebuild_own

_LONGEST_VECTOR = 2**20  # in what a peer says


class Access(enum.StrEnum):
    """What an agent can do with its world."""

    MODEL = "model"  # read its probabilities and rewards
    SAMPLE = "sample"  # draw an outcome of any state and action
    STEP = "step"  # only reset and step it
    LOG = "log"  # read transitions that were recorded


class RewardSurvey(NamedTuple):
    """What only a process that holds the worlds can see. The defaults stand for worlds that are not seen."""

    reward_noise: float = 0.0  # as a share of the rewards' mean square
    has_models: bool = False
    pays_to_stay: bool = False  # whether some step that leaves the state as it is pays on average
    lasting_reward: float | None = None  # of a good policy, if episodes hardly ever end; 0 if unknown
    levels_differ: bool = False  # whether that differs much from world to world
    depth: int = 0  # the steps from a start to a far end

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `_asdict`."""
        return cls(
            reward_noise=check_number("reward_noise", plain["reward_noise"], 0, 1, "[]"),
            has_models=bool(plain["has_models"]),
            pays_to_stay=bool(plain["pays_to_stay"]),
            lasting_reward=plain["lasting_reward"]
            and check_number("lasting_reward", plain["lasting_reward"]),
            levels_differ=bool(plain["levels_differ"]),
            depth=check_integer("depth", plain["depth"], 0),
        )


@dataclass(frozen=True, eq=False)
class Spec:
    """The spaces that agents learn in: numbered states or flat vectors, and numbered actions or a unit Box.

    Only a user's own learner knows its spaces, so both are then an empty Dict.

    Attributes
    ----------
    access : the least that every agent has; None on a server that was told only the spaces.
    feasible : which actions each state allows, (S, A); None unless both spaces are finite.
    labels : the logs' names for the states and the actions, and their range of values.
    discount : γ, if the problem states one.
    own_spaces : the environment's spaces, where a policy must translate to them.
    agents_differ : whether the agents' worlds differ, or may do so.
    survey : what a plan has found out about the worlds, if its method asked.
    weights : the first weights of a user's own learner, once a plan has found them.
    """

    observations: "Discrete[np.int64] | Box | Dict"
    actions: "Discrete[np.int64] | Box | Dict"
    access: Access | None = None
    feasible: NDArray[np.bool_] | None = None
    labels: Agreement | None = None
    discount: float | None = None
    own_spaces: OwnSpaces | None = None
    agents_differ: bool = False
    survey: RewardSurvey | None = None
    weights: Weights | None = None

    @classmethod
    def of_table(cls, feasible: NDArray[np.bool_], access: Access | None = None) -> Self:
        """Return the spec of a finite problem."""
        states, actions = feasible.shape
        return cls(Discrete(states), Discrete(actions), access, feasible)

    @classmethod
    def of_shape(cls, states: int, actions: int, access: Access | None = None) -> Self:
        """Return the spec of a finite problem in which every action is feasible."""
        everything = np.ones((states, actions), np.bool_)
        everything.flags.writeable = False
        return cls.of_table(everything, access)

    @classmethod
    def of_vectors(
        cls, size: int, actions: int, access: Access | None = None, *, continuous: bool = False
    ) -> Self:
        """Return the spec of observations of `size` numbers. A `continuous` action holds `actions`."""
        return cls(
            Box(-np.inf, np.inf, (size,)), Box(-1, 1, (actions,)) if continuous else Discrete(actions), access
        )

    @classmethod
    def of_learner(cls, access: Access | None = None) -> Self:
        """Return the spec of whatever is given to a user's own learner."""
        return cls(Dict(), Dict(), access)

    @property
    def is_for_learner(self) -> bool:
        """Whether it is such a one."""
        return isinstance(self.observations, Dict)

    @property
    def is_finite(self) -> bool:
        """Whether a table can hold a value for each observation and action."""
        return self.feasible is not None

    @property
    def shape(self) -> tuple[int, int]:
        """For the observations and for the actions: how many there are, or how many numbers one holds."""
        return _size(self.observations), _size(self.actions)

    @property
    def usual_discount(self) -> float:
        """γ for a user who gave none: the problem's own, or else 0.99."""
        return USUAL_DISCOUNT if self.discount is None else self.discount

    def with_labels(self, labels: Agreement | None) -> Self:
        """Return this with what the sites have settled about their logs."""
        return replace(self, labels=labels)

    def to_json(self) -> dict[str, Any]:
        """Return the spaces and the feasible pairs as plain values."""
        plain: dict[str, Any] = {"shape": list(self.shape), "feasible": None}
        if self.feasible is not None and not self.feasible.all():
            plain["feasible"] = base64.b64encode(np.packbits(self.feasible).tobytes()).decode()
        if isinstance(self.observations, Box):
            plain["observations"] = "vectors"
        if self.is_for_learner:
            plain["observations"] = "unknown"
        if isinstance(self.actions, Box):
            plain["actions"] = "vectors"
        return plain | describe_own(self.own_spaces)

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`."""
        if plain.get("observations") == "unknown":
            return cls.of_learner()
        observations, actions = (check_integer("the shape", size, 1, 2**31 - 1) for size in plain["shape"])
        if plain.get("observations") == "vectors":
            check_integer("the shape", max(observations, actions), 1, _LONGEST_VECTOR)
            continuous = plain.get("actions") == "vectors"
            own_spaces = rebuild_vector_spaces(plain, observations, actions, continuous)
            return replace(
                cls.of_vectors(observations, actions, continuous=continuous), own_spaces=own_spaces
            )
        if plain["feasible"] is None:
            check_size(observations, actions)
            spec = cls.of_shape(observations, actions)
        else:
            bits = np.unpackbits(np.frombuffer(base64.b64decode(plain["feasible"]), np.uint8))
            spec = cls.of_table(
                bits[: observations * actions].reshape(observations, actions).astype(np.bool_)
            )
        return replace(spec, own_spaces=rebuild_own(plain, spec.shape))


def joint_spec(specs: Sequence[Spec]) -> Spec:
    """Return the spec of agents whose worlds have the same spaces.

    They have the access that all of them have, which is the last in `Access`. Of the discounts that they
    state they take the largest, which sees every goal.
    """
    least = max(specs, key=lambda spec: list(Access).index(spec.access or Access.MODEL))
    discount = max((spec.discount for spec in specs if spec.discount is not None), default=None)
    return replace(least, discount=discount, agents_differ=len(specs) > 1)


def _size(space: "Discrete[np.int64] | Box | Dict") -> int:
    if isinstance(space, Dict):
        return 0
    return int(space.n) if isinstance(space, Discrete) else space.low.size
