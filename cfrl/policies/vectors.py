"""What the policies for vector observations share: they act in the environment's own spaces."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cfrl.policies.base import Policy
from cfrl.policies.vector_spaces import VectorSpaces
from cfrl.spaces import OwnSpaces


@dataclass(frozen=True, eq=False)
class VectorPolicy(Policy):
    """`own_spaces` are the environment's, where they are not simply those of `spaces`.

    `reward_unit` is what rewards were divided by. Acting does not need it, but learning on does.
    """

    own_spaces: OwnSpaces | None = field(default=None, kw_only=True)
    reward_unit: float = field(default=1.0, kw_only=True)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        vector, allowed = self.translator.read(observation, action_mask)
        chosen = self.choose(vector[None, None], allowed[None, None])
        return self.translator.list_of_actions(chosen[0])[0]

    @cached_property
    def translator(self) -> VectorSpaces:
        """Between the environment's observations and actions, and the arrays of `choose`."""
        return VectorSpaces(*(self.own_spaces or self.spaces))
