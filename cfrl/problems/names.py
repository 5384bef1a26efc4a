"""What a string or a path stands for: a Gymnasium id, a map file, or an `.npz` of arrays."""

import inspect
import os
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from cfrl.arguments import suggestion
from cfrl.errors import printable
from cfrl.io.files import PathLike, check_path
from cfrl.problems.envs.continuous import Continuous
from cfrl.problems.envs.environments import from_environment
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.mdp.benchmarks import BENCHMARKS
from cfrl.problems.mdp.model import FiniteMDP

_ARRAYS = "save its transitions and rewards with numpy.savez(file, P=P, R=R), or give them to MDP.from_arrays"
# What to do with a file that turns out to be no map, by its suffix.
_NOT_READ = {
    suffix: advice
    for suffixes, advice in {
        ".mdp .pomdp .pomdpx .tra .prism .nm .pm .jani .drn .rddl .pddl .json .pkl .pickle .h5": _ARRAYS,
        ".npy": "give a grid as layout=, and P and R together as numpy.savez(file, P=P, R=R)",
        ".mat": "load it with scipy.io.loadmat, and give its P and R to MDP.from_arrays",
        ".pgm .pbm .ppm .png .bmp .gif .jpg .jpeg .tif .tiff": "save the picture as a CSV of 0 for floor and "
        "1 for walls",
        ".xls .xlsx .ods": "save the sheet as CSV",
    }.items()
    for suffix in suffixes.split()
}
_YES, _NO = ("true", "yes", "y", "on", "t", "1"), ("false", "no", "n", "off", "f", "0")


def is_benchmark(env: object) -> bool:
    """Tell whether `env` names a benchmark. A user's own environment or file of that name wins."""
    if not (isinstance(env, str) and env in BENCHMARKS) or os.path.isfile(env):
        return False
    return all(spec.name != env for spec in gymnasium.registry.values())


def from_name(name: PathLike, env_kwargs: Mapping[str, Any]) -> FiniteMDP | Simulator | Episodic:
    """Open what `name` stands for. A registered id wins over a file of the same name."""
    path = check_path("env", name)
    if isinstance(name, str) and (name in gymnasium.registry or not os.path.isfile(path)):
        world = from_environment(make_environment(name, env_kwargs))
        return replace(world, registered=True) if isinstance(world, Continuous) else world
    if not os.path.isfile(path):
        raise ValueError(f"env: there is no file {str(path)!r}")
    if path.suffix.lower() == ".npz":
        from cfrl.problems.mdp.npz import from_npz

        return from_npz(path, env_kwargs)
    try:
        grid = _make("NoisyGrid-v0", {**env_kwargs, "map_file": str(path)})
    except ValueError as error:
        if not str(error).startswith("map_file"):
            raise
        raise ValueError(_not_a_map(path, str(error))) from None
    return replace(from_environment(grid), name=printable(path.name))


def make_environment(name: str, env_kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Return the environment that an id stands for."""
    env = _make(name, env_kwargs)
    flags = _flags_in_words(env, env_kwargs)
    return _make(name, {**env_kwargs, **flags}) if flags else env


def _not_a_map(path: Path, why: str) -> str:
    """Say what a file seems to be, which could not be read as a map."""
    if advice := _NOT_READ.get(path.suffix.lower()):
        return f"{path}: the {path.suffix} format is not read; {advice}"
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(1000).lower()
        if "action" in head and "reward" in head:
            return (
                f"{path} looks like a log of transitions, which is neither a map nor a model; learn from it "
                'with cfrl.read_log and algorithm="offline"'
            )
        if re.match(r"\s*([-+.\de]+[,;\t] *){3}", head):
            return f"{why}. If it is a log of transitions, give it a header: state,action,reward,next_state"
    return why


def _flags_in_words(env: gymnasium.Env[Any, Any], env_kwargs: Mapping[str, Any]) -> dict[str, bool]:
    """Return the yes-or-no arguments that were given as text, any of which would count as true."""
    texts, flags = {name: text for name, text in env_kwargs.items() if isinstance(text, str)}, {}
    if not texts:
        return {}
    for owner in type(env.unwrapped).__mro__[:-1]:
        constructor = vars(owner).get("__init__")
        parameters = inspect.signature(constructor).parameters if inspect.isfunction(constructor) else {}
        for name in texts.keys() & parameters.keys():
            word, default, kind = texts.pop(name), parameters[name].default, str(parameters[name].annotation)
            if (
                word.lower() in _YES + _NO
                and (isinstance(default, bool) or "bool" in kind)
                and "str" not in kind
            ):
                flags[name] = word.lower() in _YES
            elif isinstance(default, bool) and "str" not in kind:
                raise ValueError(f"env_kwargs: {name} must be true or false, got {reprlib.repr(word)}")
    return flags


def _make(name: str, env_kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    module, _, plain = name.rpartition(":")
    if not re.fullmatch(r"[\w.]*", module) or module.startswith("."):
        raise _unknown(name, plain)
    try:
        return gymnasium.make(name, **env_kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise ValueError(f"env: {name} cannot be made: {error}") from None
    except gymnasium.error.Error as error:
        if plain in gymnasium.registry:
            raise ValueError(f"env: {name} cannot be made: {error}") from None
        raise _unknown(name, plain) from None
    except TypeError as error:
        # Gymnasium appends every argument, a whole map included, to the constructor's message.
        raise TypeError(f"env_kwargs: {str(error).partition(' was raised from ')[0]}") from None
    except (AssertionError, AttributeError, LookupError) as error:
        if not env_kwargs:
            raise
        raise ValueError(
            f"env_kwargs: {name} cannot be made with {reprlib.repr(dict(env_kwargs))}: {error!r}"
        ) from error


def _unknown(name: str, plain: str) -> ValueError:
    if name in BENCHMARKS:
        return ValueError(f"env: {name} stands for the worlds of all the agents, so give it alone")
    if re.fullmatch(r"[SGFH.#\s]{2,}", name):
        hint = 'give the rows of a map to gymnasium.make("NoisyGrid-v0", layout=rows)'
        return ValueError(f"env: there is no environment or file called {reprlib.repr(name)}; {hint}")
    if Path(name).suffix or os.sep in name:
        return ValueError(f"env: there is no file {name!r}, and no environment with that id")
    hint = (
        suggestion(plain, [*gymnasium.registry, *BENCHMARKS]) or "; gymnasium.pprint_registry() lists the ids"
    )
    return ValueError(f"env: there is no environment or file called {name!r}{hint}")
