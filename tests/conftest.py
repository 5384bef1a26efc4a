import gc
import os
import signal

import gymnasium
from hypothesis import HealthCheck, settings

# A shell starts background jobs with SIGINT ignored, and children would inherit that. Tests press Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ["MPLBACKEND"] = "agg"
os.environ["SDL_VIDEODRIVER"] = "dummy"

# The oldest Gymnasium that is allowed has these under earlier versions.
for name, version, options in (
    ("Taxi", 4, {}),
    ("CliffWalking", 1, {}),
    ("CliffWalkingSlippery", 1, {"is_slippery": True}),
):
    if f"{name}-v{version}" not in gymnasium.registry:
        earlier = gymnasium.spec(f"{name.removesuffix('Slippery')}-v{version - 1}")
        gymnasium.register(
            f"{name}-v{version}",
            earlier.entry_point,
            max_episode_steps=earlier.max_episode_steps,
            kwargs=options,
        )

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all modules and all tests
