"""The policy of a user's own learner: its weights, and what it takes to make a learner that acts by them."""

import ast
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from numpy.typing import NDArray

from cfrl.arguments import check_integer, check_text
from cfrl.arrays import Flags, Floats, from_tensor
from cfrl.io.archive import Arrays
from cfrl.io.state import saved_array
from cfrl.policies.base import Policy
from cfrl.policies.learner import Learner, is_learner_class, learner_settings, make_learner
from cfrl.policies.weights import Weights

_LONGEST_LITERAL = 10_000  # characters


def checked_action(learner: Learner, space: Any, observation: Any) -> Any:
    """Return the learner's action. Refuse one that is not finite, or has no place in `space`, if given."""
    action = learner.act(observation)
    if not isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete | None):
        return action
    method = f"{type(learner).__name__}.act"
    try:
        array = np.asarray(from_tensor(action))
    except ValueError:  # it is ragged
        array = np.array(None)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{method} returned a NaN or an infinity, for {reprlib.repr(observation)}")
    if space is None:
        return action
    fits = array.dtype.kind in "biuf" and array.size == np.prod(space.shape or ())
    if fits and isinstance(space, Box):  # environments clip what lies outside
        return array.reshape(space.shape)
    if fits and np.array_equal(whole := array.astype(space.dtype), array):
        whole = whole.reshape(space.shape)
        if space.contains(whole):
            return whole if whole.ndim else int(whole)
    raise ValueError(f"{method} must return an action in {space}, got {reprlib.repr(action)}")


def action_space_of(env: Any) -> Any:
    """Return the space of one action in a single or a vector environment; None for anything else."""
    space = getattr(env, "single_action_space", None) or getattr(env, "action_space", None)
    return space if isinstance(space, Space) else None


@dataclass(frozen=True, eq=False)
class LearnerPolicy(Policy):
    """`code` and `make_env` are None in a result from a file, which holds no code.

    `settings` are the learner's keywords. A file lacks those that are `unsaved`, such as functions.
    """

    kind = "learner"
    params: Floats
    weights: Weights
    name: str
    seed: int
    settings: Mapping[str, Any]
    unsaved: tuple[str, ...] = ()
    code: type[Learner] | None = None
    make_env: Callable[[], Any] | None = None

    @property
    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        return Dict(), Dict()  # only the learner knows them

    def choose(self, observations: NDArray[Any], masks: Flags) -> NDArray[Any]:
        return np.array([self.act(observation) for observation in observations])

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        if action_mask is not None:
            raise ValueError(f"action_mask must be left out: {self.name}.act takes only the observation")
        learner, space = self._acting
        return checked_action(learner, space, observation)

    def with_params(self, params: Floats) -> Self:
        return replace(self, params=params, weights=self.weights.with_vector(params))

    def learner_for(self, env: Any) -> Learner:
        """Return a new learner that has the weights."""
        if self.code is None:
            raise ValueError(
                f"this result was learnt by your own {self.name}, and a file holds no code; give it again, "
                f"as cfrl.load(path, learner={self.name}, env=...)"
            )
        learner = make_learner(self.code, env, self.seed, self.settings)
        own = Weights.checked(learner.get_weights(), f"{self.code.__name__}.get_weights", self.weights)
        learner.set_weights(own.with_values_of(self.weights).arrays)
        return learner

    @cached_property
    def _acting(self) -> tuple[Learner, Any]:
        env = self.make_env and self.make_env()
        return self.learner_for(env), action_space_of(env)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_acting"}

    def with_code(self, keyword: str, code: Any) -> Self:
        """`code` is the class, or a `functools.partial` of it, and the function that makes its `env`."""
        if keyword != "learner":
            return super().with_code(keyword, code)
        (kind, make_env), given = code, {}
        if isinstance(kind, partial):
            given, kind = kind.keywords, kind.func
        if not is_learner_class(kind):
            raise TypeError(f"learner must be a subclass of cfrl.Learner, got {reprlib.repr(kind)}")
        if missing := [name for name in self.unsaved if name not in given]:
            raise ValueError(
                f"the run had its own {missing[0]}, which no file can hold; give it again, as "
                f"learner=functools.partial({kind.__name__}, {missing[0]}=...)"
            )
        known = learner_settings(kind)
        settings = {name: value for name, value in self.settings.items() if name in known} | given
        complete = replace(self, settings=settings, unsaved=(), code=kind, make_env=make_env)
        complete._acting  # noqa: B018, to refuse it now and not at the first action
        return complete

    def stored(self) -> tuple[Any, Arrays]:
        defaults = learner_settings(self.code) if self.code else {}
        literals, array_names, unsaved = {}, [], list(self.unsaved)
        arrays = {"q": self.params} | self.weights.stored_counters()
        for name, value in self.settings.items():
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                array_names.append(name)
                arrays[f"setting.{name}"] = value
            elif (literal := _literal(value)) is not None:
                literals[name] = literal
            elif name not in defaults or value is not defaults[name]:
                unsaved.append(name)
        entry = {"name": self.name, "seed": self.seed, "weights": self.weights.layout()}
        return entry | {"settings": literals, "arrays": array_names, "unsaved": unsaved}, arrays

    @classmethod
    def from_stored(cls, entry: Any, arrays: Arrays) -> Self:
        params = saved_array(arrays, "q", np.empty(arrays["q"].size, np.float32))
        settings = {name: _read_literal(name, text) for name, text in dict(entry["settings"]).items()}
        return cls(
            params,
            Weights.from_stored(entry["weights"], params, arrays),
            check_text("the learner's name", entry["name"]),
            check_integer("seed", entry["seed"], 0, 2**32 - 1),
            settings | {name: arrays[f"setting.{name}"] for name in entry["arrays"]},
            tuple(check_text("each unsaved setting", name) for name in entry["unsaved"]),
        )


def _literal(value: object) -> str | None:
    """Return a setting as a Python literal, which keeps tuples and dicts as they are; None if it is none."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    with suppress(ValueError):
        if _read_literal("", text) == value:
            return text
    return None


def _read_literal(name: str, text: object) -> Any:
    if isinstance(text, str) and len(text) <= _LONGEST_LITERAL:
        with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return {"inf": np.inf, "-inf": -np.inf}.get(text) or ast.literal_eval(text)
    raise ValueError(f"its setting {name!r:.40} is no plain value")
