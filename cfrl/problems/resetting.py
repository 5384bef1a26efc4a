"""Beginning an episode in an environment whose `reset` may take no seed."""

import inspect
from typing import Any


def reset(env: Any, seed: int | None) -> Any:
    """Call `env.reset`, with the seed if there is one and it takes one."""
    if seed is not None:
        try:
            inspect.signature(env.reset).bind_partial(seed=seed)
        except TypeError:
            seed = None
        except ValueError:
            pass  # a compiled method may have no signature to look at
    return env.reset() if seed is None else env.reset(seed=seed)
