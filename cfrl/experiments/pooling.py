"""The floor that few-shot learning is measured against: all the samples in one place."""

from typing import Any

import numpy as np

from cfrl.algorithms.fewshot.model import EmpiricalModel, draw_tally
from cfrl.problems import Episodic, FiniteMDP, Log, solve
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.runs.planning import make_plan


def pooled_rmse(env: Any, **keywords: Any) -> float:
    """Return the RMSE of pooling and solving the samples of `cfrl.run(env, "fewshot", **keywords)`.

    With `agents=1` it is the error of an agent that sends nothing.
    """
    plan = make_plan(env, "fewshot", **keywords)
    setup, models = plan.setup, []
    nothing, everywhere = np.zeros(plan.problem.states + 1), slice(0, setup.pairs)
    for agent in range(setup.agents):
        world = plan.world_of(agent)
        assert not isinstance(world, Episodic | Log)
        source = kernel_model(world) if isinstance(world, FiniteMDP) else world
        model = EmpiricalModel(setup, draw_tally(source, setup, agent, plan.config.samples, lambda: None))
        models.append(model.as_mdp(model.targets(nothing, everywhere)))
    pooled, exact = (solve(problem, setup.gamma)[setup.feasible] for problem in (models, plan.problem))
    return float(np.sqrt(np.mean(np.square(pooled - exact))))
