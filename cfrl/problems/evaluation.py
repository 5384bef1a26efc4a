"""What a policy is worth: exactly where there is a model, and from rollouts where there is none."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfrl.arguments import as_numbers, check_integer
from cfrl.confidence import mean_and_margin, with_interval
from cfrl.policies.base import Actions, Policy
from cfrl.policies.learner_policy import LearnerPolicy
from cfrl.policies.table import TablePolicy
from cfrl.problems.envs.episodes import Trajectory, best_of
from cfrl.problems.envs.model_free import Episodic, Simulator
from cfrl.problems.logs.evaluation import evaluate_on_logs, unwrapped
from cfrl.problems.logs.gain import Gain, Verdict
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.problems.mdp.model import FiniteMDP
from cfrl.problems.mdp.outcomes import as_indices, offsets_of, positions
from cfrl.problems.mdp.solver import check_gamma, optimal_q
from cfrl.problems.mdp.undiscounted import EndlessError, total_values
from cfrl.problems.problem import Problem, World, as_problem, given_problem
from cfrl.problems.returns import check_fits, sampled_returns

NEGLIGIBLE = 1e-6  # a rollout ends once the discount has fallen to this
NOTICEABLE = 1e-3  # `max_steps` cutting a rollout before the discount has fallen to this is warned of


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The value of a policy.

    Attributes
    ----------
    value : float
        The expected discounted return from the start. `float(evaluation)` gives it too.
    interval : (float, float)
        A 95% confidence interval. Both ends are `value` when that is exact.
    values : (S,) array or None
        The value of every state, when it is exact.
    episodes : int
        The number of rollouts; 0 when the value is exact. From logs, their episodes.
    by_agent : array or None
        The value in each agent's own world, for a list of them; else one entry.
    coverage : float or None
        From logs: the share of the policy's discounted steps whose state and action occur in them.
    gain : Gain or None
        From logs: the gain over practice, with its `interval`; None where they cannot support one.
    verdict : Verdict or None
        The same in plain words, with the `reason` if there is no gain.
    """

    value: float
    interval: tuple[float, float]
    values: NDArray[np.float64] | None = field(repr=False)
    episodes: int
    by_agent: NDArray[np.float64] | None = field(default=None, repr=False)
    coverage: float | None = None
    verdict: Verdict | None = None

    @property
    def gain(self) -> Gain | None:
        """From logs: the gain over practice."""
        return self.verdict.gain if self.verdict else None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if not self.episodes:
            return f"{self.value:.6g} (exact)"
        source = f"from {self.episodes:,} episodes"
        if self.coverage is not None:
            source += f", which cover {math.floor(1000 * self.coverage + 1e-6) / 10}% of the policy's steps"
        value = with_interval(self.value, self.interval, source)
        return f"{self.verdict}\n  value   {value}" if self.verdict else value


def evaluate(
    env: Any,
    policy: Any,
    gamma: float | None = None,
    *,
    episodes: int = 200,
    max_steps: int = 10_000,
    seed: int | None = None,
) -> Evaluation:
    """Return a policy's expected discounted return.

    With a model the value is exact and, like Q*, knows no time limit. Without one it is the mean of
    rollouts, each of which also ends where the environment truncates it. From logs it is an estimate.

    Parameters
    ----------
    env : anything that `cfrl.run` takes
        For a list the value is the mean over its worlds. Without models each rollout picks one at random.
    policy : Result, its file, or (S,) int array
        The action to take in each state. For logs also a policy table or its CSV file; or a dict or a
        function from a state's label to an action's, to a dict of probabilities, or to None for practice.
    gamma : float, optional
        The discount: by default the result's; for an array the problem's own, or else 0.99. 1 gives the
        total reward.
    episodes, max_steps, seed
        The number of rollouts, the most steps in one, and their seed. Unused with a model.
    """
    policy, own_gamma = unwrapped(policy)
    gamma = own_gamma if gamma is None else gamma
    episodes, max_steps = check_integer("episodes", episodes, 2), check_integer("max_steps", max_steps)
    rng = np.random.default_rng(None if seed is None else check_integer("seed", seed, 0))
    problem = given_problem(env) if isinstance(policy, LearnerPolicy) else as_problem(env)
    gamma = check_gamma(problem.spec.usual_discount if gamma is None else gamma)
    if problem.logs:
        found = evaluate_on_logs(problem.logs, policy, gamma)
        return Evaluation(
            found.value, found.interval, None, found.episodes, None, found.coverage, found.verdict
        )
    if isinstance(policy, Path):
        raise ValueError(f"policy {policy} is no saved result; a policy table can be judged only on logs")
    if isinstance(policy, LabelledPolicy) and problem.spec.is_finite:
        policy = policy.numbered_like(problem.feasible)
    learnt = policy if isinstance(policy, Policy) else None
    function = None if isinstance(learnt, TablePolicy) else learnt  # unless it is an action for each state
    if isinstance(learnt, TablePolicy):
        policy = learnt.actions
    check_fits(function, problem)
    if problem.models:
        return _in_own_worlds(problem, _check_policy(policy, problem), gamma)

    # Every agent gets a rollout. Those beyond `episodes` are not drawn at random, and stay out of the mean.
    drawn = rng.integers(len(problem.worlds), size=episodes)
    agents = np.append(drawn, np.setdiff1d(np.arange(len(problem.worlds)), drawn))
    if function:
        steps = min(max_steps, _steps_until(NEGLIGIBLE, gamma))
        played = sampled_returns(problem, function, agents, gamma, steps, rng)
        played[:, 1] *= gamma**steps > NOTICEABLE
    else:
        actions = _check_policy(policy, problem)
        chosen = actions[:, None] == np.arange(problem.actions)
        preferences = learnt.params if isinstance(learnt, TablePolicy) else chosen
        player = cache(lambda world: _player(world, preferences, gamma, rng))
        played = np.array(
            [_discounted(player(problem.worlds[agent])(), gamma, max_steps) for agent in agents]
        )
    by_agent = np.resize(np.bincount(agents, played[:, 0]) / np.bincount(agents), problem.agents or 1)
    returns, cut = played[:episodes].T
    if cut.any():
        warnings.warn(
            f"max_steps={max_steps} cut {int(cut.sum())} of {episodes} rollouts short, and later rewards "
            f"still count at gamma={gamma}; raise it to include them",
            stacklevel=2,
        )
    mean, margin = map(float, mean_and_margin(returns))
    return Evaluation(mean, (mean - margin, mean + margin), None, episodes, by_agent)


def _steps_until(discount: float, gamma: float) -> int:
    return 1 + int(math.log(discount) / math.log(min(max(gamma, 1e-300), 1 - 1e-15)))


def _check_policy(policy: object, problem: Problem) -> Actions:
    shape = as_numbers("policy", policy).shape
    if shape != (problem.states,):
        hint = "; for a Q-table, pass q.argmax(axis=1)" if shape == (problem.states, problem.actions) else ""
        raise ValueError(
            f"policy must be a result, or {problem.states} actions, one a state; got shape {shape}{hint}"
        )
    actions = as_indices("policy", policy, problem.actions)
    allowed = problem.feasible[np.arange(problem.states), actions]
    if not allowed.all():
        state = int(allowed.argmin())
        raise ValueError(f"policy takes the infeasible action {actions[state]} in state {state}")
    return actions


def _exact(model: FiniteMDP, actions: Actions, gamma: float) -> Evaluation:
    """A policy's value is the optimal value of the MDP that allows nothing else."""
    chain = chain_of(model, actions)
    values = total_values(chain) if gamma == 1 else optimal_q(chain, gamma, settle=True)[:, 0]
    value = float(model.start @ np.where(model.start > 0, values, 0))
    return Evaluation(value, (value, value), values, 0)


def _in_own_worlds(problem: Problem, actions: Actions, gamma: float) -> Evaluation:
    """Return the mean over the agents. A total that is endless in only some of their worlds is NaN."""
    worlds = Counter(problem.models)
    own_value: dict[FiniteMDP, float] = {}
    values, endless = np.zeros(problem.states), []
    for world, agents in worlds.items():
        try:
            exact = _exact(world, actions, gamma)
        except EndlessError as error:
            endless.append(error)
            own_value[world], values[:] = math.nan, math.nan
        else:
            own_value[world] = exact.value
            values += np.multiply(exact.values, agents / len(problem.models))  # type: ignore[arg-type]
    if len(endless) == len(worlds):
        raise endless[0]
    by_world = np.array([own_value[world] for world in problem.models])
    value = float(by_world.mean())
    return Evaluation(value, (value, value), values, 0, np.resize(by_world, problem.agents or 1))


def chain_of(model: FiniteMDP, actions: NDArray[Any]) -> FiniteMDP:
    """Return the MDP of one action that a policy leaves of `model`."""
    pairs = np.arange(model.states) * model.actions + actions
    counts = model.offsets[pairs + 1] - model.offsets[pairs]
    kept = positions(model.offsets[pairs], counts)
    return replace(
        model,
        actions=1,
        offsets=offsets_of(counts),
        probability=model.probability[kept],
        next_state=model.next_state[kept],
        reward=model.reward[kept],
        terminated=model.terminated[kept],
    )


def _player(
    world: World, preferences: NDArray[Any], gamma: float, rng: np.random.Generator
) -> Callable[[], Iterator[float]]:
    """Return a function that plays one episode, and yields its rewards.

    In each state it takes the allowed action that is highest in `preferences`, (S, A).
    """
    if isinstance(world, FiniteMDP):
        return partial(iter, [_exact(world, preferences.argmax(axis=1), gamma).value])
    assert isinstance(world, Episodic | Simulator)
    trajectory, choose = Trajectory.of(world, rng), best_of(preferences)
    return lambda: (step.reward for step in trajectory.episode(choose))


def _discounted(rewards: Iterator[float], gamma: float, max_steps: int) -> tuple[float, bool]:
    """Return an episode's discounted return, and whether `max_steps` took something that counts."""
    total, discount = 0.0, 1.0
    for step, reward in enumerate(rewards, 1):
        total += discount * reward
        discount *= gamma
        if discount < NEGLIGIBLE:
            break
        if step == max_steps:
            return total, discount > NOTICEABLE and next(rewards, None) is not None
    return total, False
