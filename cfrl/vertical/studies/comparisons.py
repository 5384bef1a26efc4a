"""The microgrid and the maze: a federation beside its baselines."""

import copy
import dataclasses
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv
from torch import Tensor

from cfrl.policies.networks import torch_threads
from cfrl.vertical.learning.baselines import Baseline
from cfrl.vertical.learning.team import Team
from cfrl.vertical.meters.profiles import Profiles
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.settings import COPIES, Settings, choose_settings
from cfrl.vertical.studies import dispatch
from cfrl.vertical.studies.recovery import recovery
from cfrl.vertical.training import fit, train
from cfrl.vertical.worlds.copies import roles_of
from cfrl.vertical.worlds.maze import Maze
from cfrl.vertical.worlds.microgrid import Microgrid
from cfrl.vertical.worlds.plant import Plant

MAZE_SETTINGS = Settings(updates=2000, gamma=0.9, target_rate=0.1)
CURVE_POINTS = 16
# Late weights differ by chance, so where the best are kept, the last fifth is scored this much more often.
LATE_POINTS = 5
# An attacker sees each step replayed under the weights at these `CURVE_POINTS`, and under the kept ones.
REPLAYED_AT = slice(3, -1, 4)
# The microgrid's rewards are scaled so that a day with idle batteries costs this much, in any currency.
SCALED_DAY = 25.0
# A generator that is too small in a larger share of the hours than this is probably a mistake.
OVERLOADED = 0.1


class Trial(NamedTuple):
    """A trained team, its (update, score) and some of its weights along the way, and the seconds taken."""

    team: Team
    curve: list[tuple[int, float]]
    weights: list[dict[str, Tensor]]
    seconds: float


def run_trial(
    kind: str,
    env: ParallelEnv,
    settings: Settings,
    seed: int,
    score: Callable[[Team], float],
    progress: bool | None,
    *,
    copies: int = COPIES,
    keep_lowest: bool = False,
) -> Trial:
    """Train a "federated" team, or a baseline of another `kind`.

    With `keep_lowest`, the team ends with the weights that had the lowest score on its curve.
    """
    curve: list[tuple[int, float]] = []
    weights: list[dict[str, Tensor]] = []
    kept: list[Tensor] = []

    def note(update: int, team: Team) -> None:
        if update % every == 0:
            weights.append(copy.deepcopy(team.networks().state_dict()))
        elif not (keep_lowest and update > 0.8 * settings.updates and update % late == 0):
            return
        curve.append((update, score(team)))
        if keep_lowest and curve[-1][1] == min(value for _, value in curve):
            kept[:] = [tensor.clone() for tensor in _tensors(team)]

    every, start = max(settings.updates // CURVE_POINTS, 1), time.perf_counter()
    late = max(every // LATE_POINTS, 1)
    team: Team
    if kind == "federated":
        chosen: dict[str, Any] = dataclasses.asdict(settings) | {"copies": copies}
        team = train(env, seed=seed, progress=progress, callback=note, callback_every=1, **chosen)
    else:
        rng = np.random.default_rng(seed)
        team = Baseline(kind, roles_of(env, env.metadata.get("myopic", ())), settings, rng)
        fit(
            team,
            [copy.deepcopy(env) for _ in range(copies)],
            rng,
            progress=progress,
            callback=note,
        )
    for tensor, best in zip(_tensors(team), kept, strict=False):
        tensor.copy_(best)
    return Trial(team, curve, weights, time.perf_counter() - start)


def _tensors(team: Team) -> list[Tensor]:
    networks = team.networks()
    return [tensor.detach() for tensor in (*networks.parameters(), *networks.buffers())]


def play_days(team: Team, env: Microgrid) -> list[Microgrid]:
    """Return `env` as it ends each of its days."""
    with torch_threads(1):
        return team.play(env, [{"day": day} for day in env.days])


def mean_cost(team: Team, env: Microgrid) -> float:
    """Return the mean cost of the days of `env`."""
    return float(np.mean([day.cost for day in play_days(team, env)]))


class MicrogridStudy:
    """Learners that see the training days, are chosen on the validation days, and meet the test days."""

    KINDS = ("federated", "centralised", "jointly", "alone")

    def __init__(
        self, profiles: Profiles, plant: Plant, seed: int, preset: str = "narrow", **changes: Any
    ) -> None:
        self.training, self.validation, self.test = (
            Microgrid(profiles, split, plant) for split in ("train", "validation", "test")
        )
        if (share := dispatch.overloaded_share(self.training)) > OVERLOADED:
            warnings.warn(
                f"the load exceeds PV and diesel_kw={plant.diesel_kw:g} in {share:.0%} of the hours, so "
                "shortfall will rule the cost; raise diesel_kw, or check that the readings are in kW",
                stacklevel=2,
            )
        scale = SCALED_DAY / (dispatch.idle_cost(self.training) or SCALED_DAY)
        self.settings, self.copies = choose_settings(preset, {"reward_scale": scale, **changes})
        # The baselines hide and send nothing, so a narrow bottleneck would only hold them back.
        shared = {name: changes[name] for name in changes.keys() & {"updates", "gamma"}}
        self._for_baselines = choose_settings("wide", {"reward_scale": scale, **shared})
        self.seed = seed
        self.trials: dict[str, Trial] = {}

    def run(self, kind: str, progress: bool | None = None) -> Team:
        """Train one of the `KINDS`."""
        settings, copies = (self.settings, self.copies) if kind == "federated" else self._for_baselines
        self.trials[kind] = run_trial(
            kind,
            self.training,
            settings,
            self.seed,
            lambda team: mean_cost(team, self.validation),
            progress,
            copies=copies,
            keep_lowest=True,
        )
        return self.trials[kind].team

    def recovery(self, **options: Any) -> dict[str, Any]:
        """Return what the members of the trained federation can recover; see `recovery.recovery`."""
        federation, _, weights, _ = self.trials["federated"]
        assert isinstance(federation, Federation)
        splits = self.training, self.validation, self.test
        return recovery(federation, splits, self.seed, weights[REPLAYED_AT], **options)

    def rules(self, env: Microgrid) -> dict[str, float]:
        """Return the cost a day on `env` of the policies that do not learn."""
        return {
            "idle_batteries": dispatch.idle_cost(env),
            "threshold_rule": dispatch.threshold_cost(self.validation, env),
            "optimum": dispatch.optimal_cost(env),
        }

    def summary(self) -> dict[str, Any]:
        """Return the costs of a test day, once all `KINDS` have run. "local" is the better local-only one."""
        learnt = {kind: mean_cost(trial.team, self.test) for kind, trial in self.trials.items()}
        local = {kind: learnt.pop(kind) for kind in ("jointly", "alone")}
        return {
            "cost": {**learnt, "local": min(local.values()), **self.rules(self.test)},
            "local_cost": local,
            "days": {split: len(self.test.profiles.days(split)) for split in ("train", "validation", "test")},
            **_common(self),
        }


class MazeStudy:
    """Learners that are tried from every start of a maze."""

    KINDS = ("federated", "alone")

    def __init__(self, maze: Maze, seed: int, **changes: Any) -> None:
        self.maze, self.seed = maze, seed
        self.settings = dataclasses.replace(MAZE_SETTINGS, **changes)
        self.trials: dict[str, Trial] = {}

    def run(self, kind: str, progress: bool | None = None) -> Team:
        """Train one of the `KINDS`."""
        self.trials[kind] = run_trial(kind, self.maze, self.settings, self.seed, self.success, progress)
        return self.trials[kind].team

    def walks(self, team: Team) -> list[Maze]:
        """Return the maze as it ends an episode from each start."""
        with torch_threads(1):
            return team.play(self.maze, [{"start": cell} for cell in self.maze.distances])

    def success(self, team: Team) -> float:
        """Return the share of starts from which a goal is reached."""
        return float(np.mean([walk.solved for walk in self.walks(team)]))

    def summary(self) -> dict[str, Any]:
        """Return the share of starts solved, and the moves over the fewest. A failure takes `max_steps`."""
        success, moves = {}, {}
        for kind, trial in self.trials.items():
            walks = self.walks(trial.team)
            success[kind] = float(np.mean([walk.solved for walk in walks]))
            made = sum(len(walk.path) - 1 if walk.solved else walk.max_steps for walk in walks)
            moves[kind] = made / sum(self.maze.distances.values())
        return {
            "success": success,
            "moves_over_optimal": moves,
            "starts": len(self.maze.distances),
            **_common(self),
        }


def _common(study: MicrogridStudy | MazeStudy) -> dict[str, Any]:
    federation = study.trials["federated"].team
    assert isinstance(federation, Federation)
    return {
        "seed": study.seed,
        "settings": dataclasses.asdict(study.settings),
        "seconds": {kind: trial.seconds for kind, trial in study.trials.items()},
        "uplink_bytes": dict(federation.uplink_bytes),
        "downlink_bytes": dict(federation.downlink_bytes),
    }
