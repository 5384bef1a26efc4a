"""What sites with logs settle before the first round, and what a run then tells about their logs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from cfrl.arguments import check_number
from cfrl.problems.logs.labels import Labels, agree
from cfrl.problems.logs.log import Log, joint_range

Range = tuple[float, float]

NO_PRIVATE_MEASUREMENTS = (
    "epsilon is for states that are labels: the scales and features of measurements come from sums that have "
    "no noise, so no guarantee would hold. Leave it out and use secure=True, or bin the measurements at "
    "edges that the sites have agreed on beforehand"
)


@dataclass(frozen=True)
class Agreement:
    """The numbering of states and actions, and the range of values if it is taken from the logs.

    Between hosts, each site sends `Agreement.of(log, gamma).to_json()`. The server sends back their `joint`,
    and each site learns from `joint.apply(log)`.
    """

    states: Labels
    actions: Labels
    value_range: Range | None = None

    @classmethod
    def of(cls, log: Log, gamma: float | None, private: bool = False) -> Self:
        """Return a site's proposal. Without `gamma` it has no range; if `private`, nothing from the rows."""
        if private:
            check_private(log)
        value_range = None if gamma is None or gamma == 1 or private else log._value_range(gamma)
        return cls(log._state_labels, log._action_labels, value_range)

    @classmethod
    def among(cls, logs: Sequence[Log], sites: int, gamma: float) -> Self:
        """Return the agreement of logs that are in one numbering: those of all the sites, or a single one."""
        states, actions = logs[0]._state_labels, logs[0]._action_labels
        if len(logs) == sites:
            return cls(states, actions, joint_range(logs, gamma) if gamma < 1 else None)
        if states.seen is not None or actions.seen is not None:
            raise ValueError(
                f"one log is one site, but agents={sites}. Give a list with a log for each; or, for one "
                "site's side of a run, read its log with the states= and actions= that all have agreed on"
            )
        return cls(states, actions)

    @classmethod
    def by_number(cls, states: int, actions: int) -> Self:
        """Return the agreement in which numbers are their own labels."""
        return cls(Labels(range(states), ("state",)), Labels(range(actions), ("action",)))

    @classmethod
    def joint(cls, sites: Sequence["Agreement"]) -> Self:
        """Return what covers all the proposals, whatever their order."""
        ranges = [site.value_range for site in sites if site.value_range]
        return cls(
            agree("states", [site.states for site in sites]),
            agree("actions", [site.actions for site in sites]),
            (min(low for low, _ in ranges), max(high for _, high in ranges))
            if len(ranges) == len(sites)
            else None,
        )

    def apply(self, log: Log) -> Log:
        """Return a site's log in this numbering, as if it had been given."""
        return log._renumbered(replace(self.states, seen=None), replace(self.actions, seen=None))

    def check_private(self, log: Log) -> None:
        """Refuse what `apply` might refuse for the log's rows, since that would tell which labels occur."""
        check_private(log)
        for name, own, run in (
            ("states", log._state_labels, self.states),
            ("actions", log._action_labels, self.actions),
        ):
            if (numbers := run.numbers(own.values)).min() < 0:
                raise ValueError(
                    f"with epsilon, the run must have all the {name} that were given for the log; "
                    f"it lacks {own.values[int(numbers.argmin())]!r:.60}"
                )

    def to_json(self) -> dict[str, Any]:
        """Return plain values."""
        states, actions = self.states.to_json(seen=True), self.actions.to_json(seen=True)
        return {
            "states": states,
            "actions": actions,
            "value_range": self.value_range and list(self.value_range),
        }

    @classmethod
    def from_json(cls, plain: Any) -> Self:
        """Undo `to_json`. What it cannot have made is a ValueError."""
        try:
            states, actions = (Labels.from_json(name, plain[name]) for name in ("states", "actions"))
            if plain["value_range"] is None:
                return cls(states, actions)
            low, high = plain["value_range"]
            return cls(
                states, actions, (low := check_number("low", low), check_number("high", high, low, ends="[)"))
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"it does not describe a log's labels and range: {error!r}") from None


def unit_of(value_range: Range) -> float:
    """Return the unit in which sums travel, so that their size does not depend on that of the rewards."""
    low, high = value_range
    return max(high - low, abs(high) * 2**-20) or 1.0


def check_private(log: Log) -> None:
    """Refuse a log for which differential privacy cannot be promised."""
    if log.measurements is not None:
        raise ValueError(NO_PRIVATE_MEASUREMENTS)
    for name, labels in (("states", log._state_labels), ("actions", log._action_labels)):
        if labels.seen is not None:
            raise ValueError(
                f"with epsilon, read {log.name} with {name}=, a count or a list of labels: {name} that are "
                "taken from the rows would reveal which occur"
            )
    if log._episode is None:
        raise ValueError(
            f"with epsilon, {log.name} needs the column 'episode', which says whose rows to protect"
        )
