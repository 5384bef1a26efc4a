"""Training a federation in this process."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import gymnasium
import numpy as np
import torch
from pettingzoo import ParallelEnv
from torch import nn

from cfrl.arguments import check_choice, check_flag, check_integer
from cfrl.io.progress import Progress
from cfrl.policies.networks import seeded, torch_threads
from cfrl.vertical.learning.networks import stream
from cfrl.vertical.learning.replay import ENOUGH_ROWS
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.federation import Federation, check_encoders
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.settings import Settings, make_settings
from cfrl.vertical.worlds.copies import EVALUATION_EPISODES, WorldCopies
from cfrl.vertical.worlds.split import Columns, Split

AnyEnv = TypeVar("AnyEnv")
UPDATES_PER_STEP = 2
WARM_UP_STEPS = 50  # of each copy, at least, before the first update


def train(
    env: Any,
    *,
    columns: Columns | None = None,
    actor: str | None = None,
    encoders: Mapping[str, nn.Module] | None = None,
    myopic: Collection[str] | None = None,
    seed: int | None = None,
    threads: int = 1,
    progress: bool | None = None,
    callback: Callable[[int, Federation], object] | None = None,
    callback_every: int = 100,
    **settings: Any,
) -> Federation:
    """Train a party for each agent of `env`, and their coordinator, with every message encrypted.

    The result has the weights that earned most in the evaluations, which play the same episodes each time.

    Parameters
    ----------
    env
        A PettingZoo `ParallelEnv` with Box observations and Discrete actions; or, with `columns`, a Gymnasium
        environment or its id; or a function that returns a new one of these.
    columns, actor
        For a Gymnasium environment, the indices of its observation that each party sees, such as
        ``{"cart": [0, 1], "pole": [2, 3]}``, and the party that acts and is paid: by default, the first.
    encoders
        A `torch.nn.Module` for any party that is not to have the default encoder. It is trained in place.
    myopic
        The parties whose action changes only their own reward for that step. By default, those in
        ``env.metadata["myopic"]``.
    seed
        Fixes the result, but not the keys.
    threads
        PyTorch's threads while training. One is fastest for small networks.
    progress
        Whether to show a bar. By default, on a terminal or in a notebook.
    callback, callback_every
        Called as ``callback(update, federation)`` at that interval. A true result ends the training,
        with the weights of that moment.
    **settings
        The fields of `Settings`.
    """
    agreed = make_settings(settings)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function, got {type(callback).__name__}")
    check_integer("callback_every", callback_every)
    check_integer("threads", threads, 1, 1024)
    shown = None if progress is None else check_flag("progress", progress)
    rng = stream(seed)
    envs = copies_of(env, lambda one: _parallel(one, columns, actor), copies_needed(agreed))
    try:
        federation = new_federation(envs[0], agreed, encoders, myopic, rng)
        bar = Progress(agreed.updates, "update", shown)
        # Encoders may draw from PyTorch's stream, as dropout does.
        with seeded(stream(seed), brief=False), torch_threads(threads), bar:
            for update in fit(federation, envs, rng):
                bar.update(update, "federated")
                if callback is not None and update % callback_every == 0 and callback(update, federation):
                    break
    finally:
        for each in envs:
            each.close()
    return federation


def fit(federation: Federation, envs: Sequence[ParallelEnv], rng: np.random.Generator) -> Iterator[int]:
    """Act and learn in turn, and yield the count after each update. At the end, take the best weights.

    Those of `envs` beyond the settings' `copies` are for the evaluations.
    """
    settings, parties = federation.settings, federation.parties.values()
    worlds = WorldCopies(envs[: settings.copies], rng, settings.twins)
    evaluation_seed = int(rng.integers(2**63))
    for update, learns in schedule(settings):
        if not learns:
            step, returns = worlds.step(federation.choose(worlds.views, explore=True))
            for party in parties:
                party.record(*step.of(party.name))
            federation.history += [(update, total) for total in returns]
            continue
        with torch.enable_grad():
            federation.learn()
        if settings._evaluates_after(update + 1):
            federation._evaluate(WorldCopies(envs[settings.copies :], stream(evaluation_seed)))
        yield update + 1
    federation.coordinator.trainer.return_to_best()
    for party in parties:
        party.trainer.return_to_best()


def copies_needed(settings: Settings) -> int:
    """Return how many environments the training and its evaluations take together."""
    evaluates = settings._evaluates_after(settings.updates)
    return settings.copies + (EVALUATION_EPISODES if evaluates else 0)


def schedule(settings: Settings, start: int = 0) -> Iterator[tuple[int, bool]]:
    """Yield, for all that follows `start` updates, the updates so far and whether to learn or else to act."""
    if not start:
        yield from [(0, False)] * max(WARM_UP_STEPS, ENOUGH_ROWS // settings.copies)
    for update in range(start, settings.updates):
        if update % UPDATES_PER_STEP == 0:
            yield update, False
        yield update, True


def copies_of(env: Any, check: Callable[[Any], AnyEnv], count: int) -> list[AnyEnv]:
    """Return copies of `env`, or what it makes if it is a function, each as `check` returns it."""
    if callable(env):
        envs = [check(env()) for _ in range(count)]
        if len({id(each.env if isinstance(each, Split) else each) for each in envs}) < count:
            raise ValueError("env must return a new environment each time that it is called")
        return envs
    model = check(env)
    try:
        return [copy.deepcopy(model) for _ in range(count)]
    except TypeError as error:
        raise TypeError(f"env cannot be copied ({error}); pass a function that makes a new one") from error


def _parallel(env: Any, columns: Columns | None, actor: str | None) -> ParallelEnv:
    if columns is not None:
        return Split(env, columns, actor)
    if isinstance(env, gymnasium.Env | str) or actor is not None:
        raise TypeError("a Gymnasium env, and actor, need columns, such as {'a': [0, 1], 'b': [2, 3]}")
    if not isinstance(env, ParallelEnv):
        raise TypeError(f"env must be a PettingZoo ParallelEnv or a Gymnasium Env, got {type(env).__name__}")
    return env


def new_federation(
    env: ParallelEnv,
    settings: Settings,
    encoders: Mapping[str, nn.Module] | None,
    myopic: Collection[str] | None,
    rng: np.random.Generator,
    party_class: type[Party] = Party,
) -> Federation:
    """Return an untrained federation with a party for each agent of `env`."""
    names = [str(agent) for agent in env.possible_agents]
    own = check_encoders(encoders, names)
    if myopic is None:
        myopic = getattr(env, "metadata", {}).get("myopic", ())
    if isinstance(myopic, str) or not isinstance(myopic, Collection):
        raise TypeError(f"myopic must be a list of parties' names, got {myopic!r}")
    for name in myopic:
        check_choice("a party in myopic", name, names)
    coordinator = Coordinator(names, settings, seed=int(rng.integers(2**63)))
    parties = [
        party_class(
            name,
            env.observation_space(agent),
            env.action_space(agent),
            settings,
            encoder=own.get(name),
            myopic=name in myopic,
            seed=int(rng.integers(2**63)),
        )
        for name, agent in zip(names, env.possible_agents, strict=True)
    ]
    return Federation(coordinator, parties)
