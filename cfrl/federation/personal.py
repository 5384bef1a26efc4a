"""A policy for each agent, as a part of a result.

Each agent makes its own after the run, from the shared policy and its own world. Nothing is sent for it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cfrl.arguments import check_integer, check_number
from cfrl.arrays import Floats
from cfrl.federation.findings import Section
from cfrl.io.archive import Arrays
from cfrl.policies.base import Policy
from cfrl.policies.table import TablePolicy

_MOST_LINES = 12


class SharedRun(NamedTuple):
    """What an agent knows of a run when it has ended. `samples` is the mean of what the agents drew."""

    policy: Policy
    sections: tuple[Section, ...]
    rounds: int
    samples: float


@dataclass(frozen=True, eq=False, repr=False)
class PersonalPolicy:
    """One agent's own policy.

    Attributes
    ----------
    agent : int
        The agent's number.
    value, shared_value : float or None
        What this policy and the shared one are worth in the agent's own world: exactly if it has a model,
        and else as the mean return of fresh episodes. None where neither can be had.
    gamma : float
        The run's discount.
    samples : float
        The draws or steps that the agent took for it, beyond those of the run.
    """

    agent: int
    _policy: Policy
    value: float | None
    shared_value: float | None
    gamma: float
    samples: float = 0.0

    def __repr__(self) -> str:
        return f"<policy of agent {self.agent}: {self._values()}>"

    @property
    def q(self) -> Floats:
        """The table; or, where there is none, the flat vector of weights."""
        return self._policy.params

    @property
    def policy(self) -> Any:
        """The action in each state. Where there is no table, the function `act`."""
        return self._policy.actions if isinstance(self._policy, TablePolicy) else self.act

    def act(self, observation: Any, *arguments: Any, **keywords: Any) -> Any:
        """Return the agent's action. The arguments are those of `Result.act`."""
        return self._policy.act_on(observation, *arguments, **keywords)

    def _values(self) -> str:
        if self.value is None or self.shared_value is None:
            return "its value is unknown without a model"
        return f"{self.value:.4g} with its own policy, {self.shared_value:.4g} with the shared one"


@dataclass(frozen=True, eq=False)
class Personal(Section):
    """The policies of the agents in one process: all of a run's, or a site's own."""

    kind = "personal"
    policies: tuple[PersonalPolicy, ...]

    def figures(self, policy: Policy) -> dict[str, Any]:
        values = [own.value for own in self.policies]
        return {
            "personal_value": None if None in values else float(np.mean(values)),  # type: ignore[arg-type]
            "personal_values": values,
            "shared_values": [own.shared_value for own in self.policies],
        }

    def lines(self, policy: Policy) -> dict[str, str]:
        figures = self.figures(policy)
        samples = np.mean([own.samples for own in self.policies])
        cost = "no further bits" + (f" and {samples:,.0f} further samples" if samples else "")
        if figures["personal_value"] is None:
            return {"own": f"a policy for each agent, for {cost}; the values are unknown without a model"}
        lines = {
            "own": f"{figures['personal_value']:.4g} on average with each agent's own policy, for {cost}"
        }
        lines |= {f"agent {own.agent}": own._values() for own in self.policies[:_MOST_LINES]}
        if len(self.policies) > _MOST_LINES:
            lines["..."] = f"result.personal has all {len(self.policies):,} agents"
        return lines

    def at_hand(self, complete: Callable[[Policy, int], Policy]) -> Self:
        """Return the section after a function of each policy and its agent has given it the user's code."""
        policies = (replace(own, _policy=complete(own._policy, own.agent)) for own in self.policies)
        return replace(self, policies=tuple(policies))

    def stored(self) -> tuple[Any, Arrays]:
        entries = []
        arrays: Arrays = {}
        for own in self.policies:
            entry, own_arrays = own._policy.stored()
            numbers = {name: getattr(own, name) for name in ("value", "shared_value", "gamma", "samples")}
            entries.append({"agent": own.agent, **numbers, "policy": {"kind": own._policy.kind, **entry}})
            arrays |= {_prefix(own.agent) + name: array for name, array in own_arrays.items()}
        return entries, arrays

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        by_prefix: dict[str, Arrays] = {}
        for name, array in arrays.items():
            if name.startswith("personal."):
                _, agent, own_name = name.split(".", 2)
                by_prefix.setdefault(f"personal.{agent}.", {})[own_name] = array
        if not entry:
            raise ValueError("its list of personal policies is empty")
        return cls(tuple(_read_policy(own, by_prefix) for own in entry))


def _prefix(agent: int) -> str:
    return f"personal.{agent}."


def _read_policy(entry: Any, by_prefix: Mapping[str, Arrays]) -> PersonalPolicy:
    agent = check_integer("a personal policy's agent", entry["agent"], 0)
    policy = Policy.of_kind(entry["policy"]["kind"]).from_stored(entry["policy"], by_prefix[_prefix(agent)])
    value, shared_value = (
        None if entry[name] is None else check_number(name, entry[name]) for name in ("value", "shared_value")
    )
    gamma = check_number("gamma", entry["gamma"], 0, 1, "[]")
    samples = check_number("samples", entry["samples"])
    return PersonalPolicy(agent, policy, value, shared_value, gamma, samples)
