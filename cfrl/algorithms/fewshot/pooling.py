"""The floor that few-shot learning is measured against: all the samples in one place."""

from typing import Any

import numpy as np

from cfrl.algorithms.fewshot.model import EmpiricalModel, draw_tally
from cfrl.kernel_model import kernel_model
from cfrl.plan import make_plan
from cfrl.problems import MDP, Episodic, solve


def pooled_rmse(env: Any, **keywords: Any) -> float:
    """Return the RMSE of pooling and solving the samples of `cfrl.run(env, "fewshot", **keywords)`.

    With `agents=1` it is the error of an agent that sends nothing.
    """
    plan = make_plan(env, "fewshot", **keywords)
    federation, models = plan.federation, []
    nothing, everywhere = np.zeros(plan.problem.states + 1), slice(0, federation.pairs)
    for agent in range(federation.agents):
        world = plan.world_of(agent)
        assert not isinstance(world, Episodic)
        source = kernel_model(world) if isinstance(world, MDP) else world
        model = EmpiricalModel(
            federation, draw_tally(source, federation, agent, plan.config.samples, lambda: None)
        )
        models.append(model.as_mdp(model.targets(nothing, everywhere)))
    pooled, exact = (
        solve(problem, federation.gamma)[federation.feasible] for problem in (models, plan.problem)
    )
    return float(np.sqrt(np.mean(np.square(pooled - exact))))
