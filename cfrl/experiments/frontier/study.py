"""What the frontier compares, declared as data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cfrl.problems import Problem, as_problem


@dataclass(frozen=True, eq=False)
class Task:
    """A problem and its discount."""

    title: str
    env: str
    gamma: float
    env_kwargs: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def problem(self) -> Problem:
        """The problem, made once."""
        return as_problem(self.env, self.env_kwargs)


@dataclass(frozen=True, eq=False)
class Contender:
    """A curve of an algorithm that has a learning rate.

    It has a point for each of `epochs`: the samples of each pair that an agent draws in a round. For
    trajectories that is the mean over the pairs. A slow method may be tuned with fewer agents.
    """

    label: str
    keywords: dict[str, Any]
    epochs: tuple[int, ...] = (1, 10, 100)
    tuning_agents: int | None = None


@dataclass(frozen=True, eq=False)
class Point:
    """A method on a task, with some epochs a round."""

    task: Task
    method: Contender
    epochs: int


@dataclass(frozen=True)
class Comparison:
    """Every run has `agents` agents, and each of them draws `samples` times as many samples as pairs."""

    tasks: tuple[Task, ...]
    methods: tuple[Contender, ...]
    agents: int = 50
    samples: int = 10_000

    def points(self) -> list[Point]:
        """Return every point that needs a learning rate."""
        return [
            Point(task, method, epochs)
            for task in self.tasks
            for method in self.methods
            for epochs in method.epochs
        ]

    def shared(self, task: Task) -> dict[str, Any]:
        """Return the keywords that all runs on a task have."""
        return {"env": task.problem, "gamma": task.gamma, "agents": self.agents}

    def keywords(self, point: Point) -> dict[str, Any]:
        """Return the keywords of a point's runs, apart from the rates."""
        if point.method.keywords.get("algorithm") == "fedasynq":
            local = {"local_steps": point.epochs * int(point.task.problem.feasible.sum())}
        else:
            local = {"local_epochs": point.epochs}
        rounds = self.samples // point.epochs
        return {**self.shared(point.task), **point.method.keywords, **local, "rounds": rounds}


def both_ways(compressor: str, **arguments: Any) -> dict[str, Any]:
    """Return the keywords that put a compressor on both links."""
    down = {f"downlink_{name}": value for name, value in arguments.items()}
    return {"compressor": compressor, **arguments, "downlink": compressor, **down}


# The algorithms that have no learning rate, by their labels. Each is one point, at its defaults.
UNTUNED = {"Speedy": "speedy", "few-shot": "fewshot"}

_LONG = (10, 100)  # with the whole table sent down in every round, shorter rounds are far from the frontier

PAPER = Contender(
    "Top-5 at the paper's rates",
    {"compressor": "topk", "k": 5, "learning_rate": 0.01, "server_rate": 0.8},
    (1,),
)

STUDY = Comparison(
    tasks=(
        Task("11x11", "NoisyGrid-11x11-v0", 0.8),
        Task("11x11, slip 0.2", "NoisyGrid-11x11-v0", 0.8, {"slip": 0.2}),
        Task("FrozenLake 8x8", "FrozenLake8x8-v1", 0.9),
    ),
    methods=(
        Contender("no compression", {"compressor": "none"}),
        Contender("Top-5 both ways", both_ways("topk", k=5)),
        Contender("sign both ways", both_ways("sign"), (1, 10, 100, 1000)),
        Contender("rounding both ways", both_ways("rounding"), (10, 100, 1000)),
        Contender("Top-5 up", {"compressor": "topk", "k": 5}),
        Contender("Top-50 up", {"compressor": "topk", "k": 50}, _LONG),
        Contender("Sparsified-50 up", {"compressor": "sparsified", "k": 50}, _LONG),
        Contender("Rand-50 up", {"compressor": "randk", "k": 50}, _LONG),
        Contender("QSGD up, 4 levels", {"compressor": "qsgd", "levels": 4}, _LONG),
        Contender("TernGrad up", {"compressor": "terngrad"}, _LONG),
        Contender("ℓ2 quantisation up", {"compressor": "lq", "norm": 2}, _LONG),
        Contender(
            "FedAsynQ, from trajectories",
            {"algorithm": "fedasynq", "behaviour": "uniform"},
            (100,),
            tuning_agents=10,
        ),
    ),
)
