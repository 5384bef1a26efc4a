"""The microgrid and the maze: a federation beside its baselines."""

import abc
import copy
import dataclasses
import time
import warnings
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pettingzoo import ParallelEnv
from torch import Tensor

from cfrl.io.progress import Progress
from cfrl.policies.networks import torch_threads
from cfrl.vertical.meters.profiles import Profiles
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.settings import make_settings
from cfrl.vertical.studies import dispatch
from cfrl.vertical.studies.baselines import PooledMicrogrid, new_baseline
from cfrl.vertical.studies.recovery import recovery
from cfrl.vertical.training import copies_needed, fit, new_federation
from cfrl.vertical.worlds.maze import Maze
from cfrl.vertical.worlds.microgrid import Microgrid
from cfrl.vertical.worlds.plant import Plant

CURVE_POINTS = 16
# An attacker sees each step replayed under the weights at these `CURVE_POINTS`, and under the kept ones.
REPLAYED_AT = slice(3, -1, 4)
# A generator that is too small in a larger share of the hours than this is probably a mistake.
OVERLOADED = 0.1


class Trial(NamedTuple):
    """A trained team, its (update, score) and its weights along the way, and the seconds taken."""

    team: Federation
    curve: list[tuple[int, float]]
    weights: list[dict[str, Tensor]]
    seconds: float


class Study(abc.ABC):
    """A federation and its baselines, which are the `KINDS`, with the same settings in the same world."""

    KINDS: ClassVar[tuple[str, ...]]

    def __init__(self, seed: int, changes: dict[str, Any]) -> None:
        self.settings, self.seed = make_settings(changes), seed
        self.trials: dict[str, Trial] = {}

    @abc.abstractmethod
    def world(self, kind: str) -> ParallelEnv:
        """Return the environment in which a learner trains."""

    @abc.abstractmethod
    def score(self, kind: str, team: Federation) -> float:
        """Return a point of a learner's curve. It has no say in which weights are kept."""

    def run(self, kind: str, progress: bool | None = None) -> Federation:
        """Train one of the `KINDS`."""
        settings, env, rng = self.settings, self.world(kind), np.random.default_rng(self.seed)
        if kind == "federated":
            team = new_federation(env, settings, None, None, rng)
        else:
            team = new_baseline(kind, env, settings, rng)
        curve, weights, start = [], [], time.perf_counter()
        with torch_threads(1), Progress(settings.updates, "update", progress) as bar:
            for update in fit(team, [copy.deepcopy(env) for _ in range(copies_needed(settings))], rng):
                bar.update(update, kind)
                if update % max(settings.updates // CURVE_POINTS, 1) == 0:
                    weights.append(copy.deepcopy(team.networks().state_dict()))
                    curve.append((update, self.score(kind, team)))
        self.trials[kind] = Trial(team, curve, weights, time.perf_counter() - start)
        return team

    def summary(self) -> dict[str, Any]:
        """Return the figures of the run, once all `KINDS` have run."""
        federation = self.trials["federated"].team
        return {
            "seed": self.seed,
            "settings": dataclasses.asdict(self.settings),
            "seconds": {kind: trial.seconds for kind, trial in self.trials.items()},
            "uplink_bytes": dict(federation.uplink_bytes),
            "downlink_bytes": dict(federation.downlink_bytes),
        }


class MicrogridStudy(Study):
    """Learners that see the training days, are watched on the validation days, and meet the test days."""

    KINDS = ("federated", "centralised", "jointly", "alone")

    def __init__(self, profiles: Profiles, plant: Plant, seed: int, **changes: Any) -> None:
        super().__init__(seed, changes)
        self.splits = [Microgrid(profiles, split, plant) for split in ("train", "validation", "test")]
        self.training, self.validation, self.test = self.splits
        if (share := dispatch.overloaded_share(self.training)) > OVERLOADED:
            warnings.warn(
                f"the load exceeds PV and diesel_kw={plant.diesel_kw:g} in {share:.0%} of the hours, so "
                "shortfall will rule the cost; raise diesel_kw, or check that the readings are in kW",
                stacklevel=2,
            )

    def world(self, kind: str, split: str = "train") -> Microgrid:
        grid = PooledMicrogrid if kind == "centralised" else Microgrid
        return grid(self.training.profiles, split, self.training.plant)

    def score(self, kind: str, team: Federation, split: str = "validation") -> float:
        return float(np.mean([day.cost for day in play_days(team, self.world(kind, split))]))

    def recovery(self, **options: Any) -> dict[str, Any]:
        """Return what the members of the trained federation can recover; see `recovery.recovery`."""
        trial = self.trials["federated"]
        return recovery(trial.team, self.splits, self.seed, trial.weights[REPLAYED_AT], **options)

    def rules(self, env: Microgrid) -> dict[str, float]:
        """Return the cost a day on `env` of the policies that do not learn."""
        return {
            "idle_batteries": dispatch.idle_cost(env),
            "threshold_rule": dispatch.threshold_cost(self.validation, env),
            "optimum": dispatch.optimal_cost(env),
        }

    def summary(self) -> dict[str, Any]:
        """Add the costs of a test day. "local" is the better of the two that share no observation."""
        learnt = {kind: self.score(kind, trial.team, "test") for kind, trial in self.trials.items()}
        local = {kind: learnt.pop(kind) for kind in ("jointly", "alone")}
        return {
            "cost": {**learnt, "local": min(local.values()), **self.rules(self.test)},
            "local_cost": local,
            "days": {split: len(self.test.profiles.days(split)) for split in ("train", "validation", "test")},
            **super().summary(),
        }


def play_days(team: Federation, env: Microgrid) -> list[Microgrid]:
    """Return `env` as it ends each of its days."""
    with torch_threads(1):
        return team.play(env, [{"day": day} for day in env.days])


class MazeStudy(Study):
    """Learners that are tried from every start of a maze."""

    KINDS = ("federated", "alone")

    def __init__(self, maze: Maze, seed: int, **changes: Any) -> None:
        super().__init__(seed, changes)
        self.maze = maze

    def world(self, kind: str) -> Maze:
        return self.maze

    def score(self, kind: str, team: Federation) -> float:
        return float(np.mean([walk.solved for walk in self.walks(team)]))

    def walks(self, team: Federation) -> list[Maze]:
        """Return the maze as it ends an episode from each start."""
        with torch_threads(1):
            return team.play(self.maze, [{"start": cell} for cell in self.maze.distances])

    def summary(self) -> dict[str, Any]:
        """Add the share of starts solved, and the moves over the fewest. A failure takes `max_steps`."""
        success, moves, fewest = {}, {}, self.maze.distances.values()
        for kind, trial in self.trials.items():
            walks = self.walks(trial.team)
            success[kind] = float(np.mean([walk.solved for walk in walks]))
            moves[kind] = sum(len(w.path) - 1 if w.solved else w.max_steps for w in walks) / sum(fewest)
        return {"success": success, "moves_over_optimal": moves, "starts": len(fewest), **super().summary()}
