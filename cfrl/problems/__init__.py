"""Whatever the user brings, turned into a model or a sampler, and the exact answers for a model."""

from cfrl.problems.collecting import collect
from cfrl.problems.constructors import MDP, benchmark
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.evaluation import Evaluation, evaluate
from cfrl.problems.logs.log import Log
from cfrl.problems.logs.reading import read_log
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.solver import optimal_q
from cfrl.problems.problem import Problem, World, as_problem
from cfrl.problems.solving import solve

__all__ = [
    "MDP",
    "Episodic",
    "Evaluation",
    "FiniteMDP",
    "Log",
    "Problem",
    "Simulator",
    "World",
    "as_problem",
    "benchmark",
    "collect",
    "evaluate",
    "optimal_q",
    "read_log",
    "solve",
]
