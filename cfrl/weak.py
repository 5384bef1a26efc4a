"""References that do not keep an object alive, and that run no Python code when it goes.

A Ctrl-C that comes during a garbage collection is raised in the next Python code to run. If that is the
callback of a weak reference, as in the dictionaries of `weakref`, it is printed and dropped, and the run
goes on. So the callbacks here are built-in functions.
"""

import weakref
from collections.abc import Callable
from functools import partial, wraps
from typing import TypeVar

Owner = TypeVar("Owner")
Made = TypeVar("Made")


def made_once(make: Callable[[Owner], Made]) -> Callable[[Owner], Made]:
    """Keep a function's result for as long as its argument lives, to which the result must not refer."""
    made: dict[weakref.ref[Owner], Made] = {}

    @wraps(make)
    def recall(owner: Owner) -> Made:
        if weakref.ref(owner) not in made:
            result = make(owner)
            made.setdefault(weakref.ref(owner, made.pop), result)
        return made[weakref.ref(owner)]

    return recall


def enter_weakly(table: dict[str, weakref.ref[Owner]], name: str, owner: Owner) -> None:
    """List an object under a name, for as long as it lives."""
    table[name] = weakref.ref(owner, partial(table.pop, name))
