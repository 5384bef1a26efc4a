"""The symbols that the theorems share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cfrl.arguments import check_integer, check_number
from cfrl.compressors.names import BUILT_IN
from cfrl.problems import FiniteMDP, as_problem
from cfrl.results.config import Config
from cfrl.results.policy_value import hash_of_world
from cfrl.results.result import Result
from cfrl.theory.guarantees import MOST, certificate, value_bound

_AS_IN_THE_PAPER = {"aggregator": "mean", "attack": None, "downlink": "none", "dropout": 0}
_ROUNDING = 1e-6  # of r_max/(1 − γ), which allows for a q_star in float32


@dataclass(frozen=True, kw_only=True)
class Setting:
    """A problem's size and a run's settings, named as in `cfrl.run`. The defaults are the paper's.

    Parameters
    ----------
    pairs : int
        |S||A|.
    agents, rounds, local_epochs : int
        I, T and K.
    learning_rate, server_rate, gamma : float
        η, β and γ.
    delta : float in (0, 1)
        A bound is claimed with probability 1 − δ.
    reward_bound : float
        r_max. It multiplies every residual term, as in Appendix B.
    initial_error : float, optional
        ‖Q₀ − Q*‖∞. By default r_max/(1 − γ), the most that it can be for Q₀ = 0.
    """

    pairs: int
    agents: int = 50
    rounds: int = 1000
    local_epochs: int = 10
    learning_rate: float = 0.01
    server_rate: float = 0.8
    gamma: float = 0.8
    delta: float = 0.05
    reward_bound: float = 1.0
    initial_error: float | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in ("pairs", "agents", "rounds", "local_epochs"):
            fields[name] = check_integer(name, fields[name], 1, MOST)
        for name, ends in {"learning_rate": "(]", "server_rate": "(]", "gamma": "[)", "delta": "()"}.items():
            fields[name] = check_number(name, fields[name], 0, 1, ends)
        fields["reward_bound"] = check_number("reward_bound", self.reward_bound, 0)
        if self.initial_error is not None:
            fields["initial_error"] = check_number("initial_error", self.initial_error, 0, ends="[)")

    @property
    def _first_error(self) -> float:
        if self.initial_error is None:
            return value_bound(self.reward_bound, self.gamma)
        return self.initial_error

    @staticmethod
    def from_run(env: Any, result: Result, delta: float = 0.05) -> "Setting":
        """Return the setting of a run on `env`, or refuse a run that the theorems do not speak of."""
        if not isinstance(result, Result):
            raise TypeError(f"result must be what cfrl.run returns, got {type(result).__name__}")
        problem, config = as_problem(env), result.config
        model = problem.require_model()
        if model.feasible.shape != result.q.shape or result.q_star is None or result.max_error is None:
            raise ValueError(f"result must come from a run on env, but it is from {result.name}")
        if config.algorithm != "compfedrl":
            raise ValueError(f"the theorems are about 'compfedrl', but result is from {config.algorithm!r}")
        # Without any reward, every r_max bounds the rewards.
        reward_bound = problem.reward_bound or 1.0
        largest = value_bound(reward_bound, config.gamma)
        distinct = {world.fingerprint for world in problem.worlds if isinstance(world, FiniteMDP)}
        assumptions = {
            "one learning_rate for all rounds, such as the paper's 0.01": np.ndim(config.learning_rate) == 0
            and not config.decay_rounds,
            "participation=1": config.participation == 1,
            "the mean of all answers, sent back whole": all(
                config[name] == value for name, value in _AS_IN_THE_PAPER.items()
            ),
            "error feedback with a biased compressor, and none with an unbiased one": _is_paired(config),
            "noise_clip, without which the rewards have no r_max": model.noise_clip is not None
            or model.noise_std == 0,
            "the same environment for every agent": len(distinct) == 1,
            f"|q0| <= r_max/(1-gamma) = {largest:.3g}": config.q0 is None
            or np.abs(config.q0).max() <= np.float32(largest),
        }
        for assumption, met in assumptions.items():
            if not met:
                raise ValueError(
                    f"the theorems assume {assumption}, and result is from a run that breaks this"
                )
        value = result._policy_value
        if value and value.world != hash_of_world(model):
            raise ValueError(f"result must come from a run on env, but its world differs from {problem.name}")
        if certificate(problem, result.q_star, config.gamma).lower > _ROUNDING * largest:
            raise ValueError(
                f"result must come from a run on env, but its q_star is not Q* of {problem.name}"
            )
        shared = ("agents", "local_epochs", "learning_rate", "server_rate", "gamma")
        return Setting(
            pairs=model.feasible.size,
            rounds=result.rounds,
            delta=delta,
            reward_bound=reward_bound,
            initial_error=result.max_error[0],
            **{name: config[name] for name in shared},
        )


def _is_paired(config: Config) -> bool:
    """No compression meets both theorems' definitions. Of a user's compressor, a result has only the name."""
    if config.compressor == "none" or config.compressor not in BUILT_IN:
        return True
    return bool(BUILT_IN[config.compressor].unbiased != config.error_feedback)
