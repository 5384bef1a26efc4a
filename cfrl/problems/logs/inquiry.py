"""A computation that knows the sites' logs only through sums.

An inquiry is a generator. It yields a `Question`, and is sent the total of the sites' answers. So a method
reads from top to bottom, and does not know whether the sites are in this process or behind masks.

A generator cannot be saved, so an inquiry writes what it has learnt into `Notes`. Started again with the same
notes, it skips what they hold, and comes to the question at which it had stopped.
"""

import dataclasses
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cfrl.arrays import Numbers
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array

Totals = dict[str, Numbers]
Fields = list[tuple[str, str, tuple[int, ...]]]  # each has a name, a NumPy type and a shape
T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Question:
    """What all the sites are asked in one round. The fields of a subclass are its arguments.

    `shape` stands for the sizes that the server and the sites both know: for a table, (states, actions).
    """

    name: ClassVar[str]
    uses_kept: ClassVar[bool] = True  # whether an answer may depend on what a site keeps of earlier questions

    @classmethod
    def arguments(cls, *shape: int) -> Fields:
        """Return the form in which the arguments travel."""
        raise NotImplementedError

    @classmethod
    def statistics(cls, *shape: int) -> Fields:
        """Return the form in which an answer travels."""
        raise NotImplementedError

    def answer(self, site: Any) -> Mapping[str, ArrayLike]:
        """Return one site's statistics."""
        raise NotImplementedError

    def to_arrays(self) -> Arrays:
        """Return the arguments."""
        return {field.name: np.asarray(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_arrays(cls, arguments: Mapping[str, NDArray[Any]]) -> Self:
        """Undo `to_arrays`."""
        return cls(**{name: value if value.ndim else value.item() for name, value in arguments.items()})


Inquiry = Generator[Question, Totals, T]


class Notes:
    """What an inquiry has learnt so far, as named groups of arrays. All of it comes from totals.

    `arrays` is all that has to be saved. Its keys are paths, such as "half1.levels.fit".
    """

    def __init__(self, shape: tuple[int, ...], arrays: Arrays | None = None, prefix: str = "") -> None:
        self.shape, self.arrays, self._prefix = shape, {} if arrays is None else arrays, prefix

    def within(self, name: str) -> "Notes":
        """Return a chapter of these notes, whose names do not clash with any other's."""
        return Notes(self.shape, self.arrays, f"{self._prefix}{name}.")

    def read(self, name: str) -> Arrays:
        """Return the group of this name. It is empty if there is none."""
        prefix = f"{self._prefix}{name}."
        return {
            key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)
        }

    def write(self, name: str, group: Mapping[str, ArrayLike]) -> None:
        """Put a group in the place of whatever has this name."""
        prefix = f"{self._prefix}{name}."
        for key in self.read(name):
            del self.arrays[prefix + key]
        self.arrays.update({prefix + key: np.asarray(array) for key, array in group.items()})

    def ask(self, name: str, question: Question) -> Inquiry[Totals]:
        """Return the totals for a question, which is put to the sites only once."""
        if saved := self.read(name):
            fields = question.statistics(*self.shape)
            return {key: saved_array(saved, key, np.zeros(shape)) for key, _, shape in fields}
        totals = yield question
        self.write(name, totals)
        return totals

    def stage(self, name: str, work: Callable[["Notes"], Inquiry[Arrays]]) -> Inquiry[Arrays]:
        """Return what some work finds. It is done only once, and its own notes are then thrown away."""
        if not self.read(name):
            found = yield from work(self.within(f"{name}_draft"))
            self.write(f"{name}_draft", {})
            self.write(name, found)
        return self.read(name)


def side_by_side(first: Inquiry[Any], second: Inquiry[Any], both: type[Question]) -> Inquiry[None]:
    """Let two inquiries share their rounds, until one of them ends. What they find is in their notes.

    Each asks one kind of question, and `both` has the arguments and the statistics of the two.
    """
    one, other = next(first, None), next(second, None)
    while one and other:
        totals = yield both(**vars(one), **vars(other))
        one, other = next_question(first, totals), next_question(second, totals)


def next_question(inquiry: Inquiry[Any], totals: Totals) -> Question | None:
    """Give an inquiry the totals for its last question, and return its next; None if it has ended."""
    try:
        return inquiry.send(totals)
    except StopIteration:
        return None


def inquire(inquiry: Inquiry[T], sites: Sequence[Any]) -> T:
    """Return what an inquiry finds from sites that are in this process."""
    try:
        question = next(inquiry)
        while True:
            totals: Totals = {}
            for site in sites:
                for name, values in question.answer(site).items():
                    totals[name] = np.add(totals.get(name, 0.0), values, dtype=np.float64)
            question = inquiry.send(totals)
    except StopIteration as end:
        found: T = end.value
        return found


def outcome(inquiry: Inquiry[T]) -> T | None:
    """Return what an inquiry finds from its notes alone; None if it still has a question."""
    try:
        next(inquiry)
    except StopIteration as end:
        found: T = end.value
        return found
    return None
