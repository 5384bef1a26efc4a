"""Objects that an archive holds as plain values and arrays, and finds again by the name of their kind."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from cfrl.io.archive import Arrays

_KINDS: list[type["Storable"]] = []


class Storable(ABC):
    """A subclass that sets `kind` can be read back from then on. No file names any code but these."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS.append(cls)

    @abstractmethod
    def stored(self) -> tuple[Any, Arrays]:
        """Return its entry in the JSON header, and its arrays."""

    @classmethod
    @abstractmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        """Undo `stored`, with checks. `arrays` are all those of the file."""

    @classmethod
    def of_kind(cls, kind: object) -> type[Self]:
        """Return the subclass that a file names."""
        for subclass in _KINDS:
            if subclass.kind == kind and issubclass(subclass, cls):
                return subclass
        raise ValueError(f"it has a {cls.__name__.lower()} of the unknown kind {kind!r:.40}")
