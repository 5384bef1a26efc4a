"""What a string or a path stands for: a Gymnasium id, a map file, or an `.npz` of arrays."""

import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from cfrl.arguments import suggestion
from cfrl.io.files import PathLike, check_path
from cfrl.problems.environments import from_environment
from cfrl.problems.mdp import FiniteMDP
from cfrl.problems.model_free import Episodic, Simulator


def from_name(name: PathLike, env_kwargs: Mapping[str, Any]) -> FiniteMDP | Simulator | Episodic:
    """Open what `name` stands for. A registered id wins over a file of the same name."""
    path = check_path("env", name)
    if isinstance(name, str) and (name in gymnasium.registry or not os.path.isfile(path)):
        return from_environment(_make(name, env_kwargs))
    if not os.path.isfile(path):
        raise ValueError(f"env: there is no file {str(path)!r}")
    if path.suffix.lower() == ".npz":
        from cfrl.problems.npz import from_npz

        return from_npz(path, env_kwargs)
    grid = from_environment(_make("NoisyGrid-v0", {**env_kwargs, "map_file": str(path)}))
    return replace(grid, name=path.name)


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
    if re.fullmatch(r"[SGFH.#\s]{2,}", name):
        hint = 'give the rows of a map to gymnasium.make("NoisyGrid-v0", layout=rows)'
        return ValueError(f"env: there is no environment or file called {reprlib.repr(name)}; {hint}")
    if Path(name).suffix or os.sep in name:
        return ValueError(f"env: there is no file {name!r}, and no environment with that id")
    hint = suggestion(plain, gymnasium.registry) or "; gymnasium.pprint_registry() lists the ids"
    return ValueError(f"env: there is no environment or file called {name!r}{hint}")
