"""From the arguments of `cfrl.run` to a plan, before any work is done."""

import dataclasses
import secrets
from collections.abc import Collection, Mapping
from typing import Any

from gymnasium.spaces import Box

from cfrl.algorithms import ALGORITHMS
from cfrl.algorithms.choice import usual_agents, usual_algorithm, usual_gamma
from cfrl.algorithms.own.method import Algorithm, Own, own_settings
from cfrl.algorithms.own_learner.method import OwnLearner
from cfrl.arguments import suggestion
from cfrl.compressors.names import with_defaults
from cfrl.engines.plan import Plan
from cfrl.errors import keeping_warnings, warn_caller
from cfrl.federation.combinations import check_combination, check_needs, why_no_setting
from cfrl.federation.links import Links
from cfrl.federation.method import Method
from cfrl.federation.rule import Rule
from cfrl.federation.setup import Setup
from cfrl.policies.learner import Learner, is_learner_class
from cfrl.problems import Problem
from cfrl.problems.logs.reading import refuse_reading_options
from cfrl.problems.problem import problem_for
from cfrl.problems.spec import Access, RewardSurvey, Spec
from cfrl.results.config import Config
from cfrl.runs.options import Options, Shared
from cfrl.runs.own_learner import (
    make_recipe,
    own_setting_names,
    stated_defaults,
    stored_settings,
    with_first_weights,
)
from cfrl.settings import Choice, Declaration, check_settings, declared

# Words that people bring from the paper and from other libraries, which no spelling check would find.
_SYNONYMS = {
    "I": "agents",
    "T": "rounds",
    "K": "local_epochs",
    "eta": "learning_rate",
    "lr": "learning_rate",
    "alpha": "learning_rate",
    "beta": "server_rate",
    "discount": "gamma",
}
_RUN_KEYWORDS = (
    *declared(Shared),
    *declared(Options),
    "callback",
    "callback_every",
    "metrics",
    "metrics_every",
    "client",
    "workers",
)


def every_setting() -> dict[str, Declaration]:
    """Return each keyword that flags and study files can give; of several declarations, the first."""
    settings: dict[str, Declaration] = {}
    for group in (declared(Shared), declared(Options), *(kind.settings() for kind in ALGORITHMS.values())):
        for name, declaration in group.items():
            settings.setdefault(name, declaration)
    return settings


def make_plan(env: Any, /, algorithm: object = None, **keywords: Any) -> Plan:
    """Check the arguments of `cfrl.run` that determine its tables, and fill in the defaults."""
    keywords["algorithm"] = algorithm
    given = {name: value for name in declared(Shared) if (value := keywords.pop(name, None)) is not None}
    shared = Shared(**check_settings(declared(Shared), given))
    if shared.algorithm in (None, "offline"):
        refuse_reading_options(env, keywords)
    problem = problem_for(shared.algorithm, env, agents=shared.agents)
    algorithm = usual_algorithm(problem.spec) if shared.algorithm is None else shared.algorithm
    kind, name, own = _choose_method(algorithm, keywords)
    if is_learner_class(algorithm):
        stated = stated_defaults(algorithm)
        keywords = with_defaults(keywords, {"rounds": stated["rounds"]} if "rounds" in stated else {})
        if shared.gamma is None and "gamma" in stated:
            shared = dataclasses.replace(
                shared, gamma=declared(Shared)["gamma"].check("gamma", stated["gamma"])
            )

    if shared.gamma == 1 and not kind.needs.undiscounted:
        raise ValueError(
            f"gamma must be in [0, 1) for algorithm {name!r}; only logs whose episodes end take 1"
        )
    problem = _as_learnt_by(kind, problem)
    gamma = usual_gamma(problem.spec) if shared.gamma is None else shared.gamma
    agents = shared.agents or problem.agents or len(problem.logs) or usual_agents(problem.spec)
    if problem.agents not in (None, agents):
        raise ValueError(f"agents must be {problem.agents}, the length of the list env, got {agents}")
    check_needs(kind.needs, name, problem)
    # 53 bits survive any JSON reader and any table of floats.
    seed = secrets.randbits(53) if shared.seed is None else shared.seed

    values = check_settings(declared(kind), keywords)
    if is_learner_class(algorithm):
        own["recipe"] = make_recipe(algorithm, keywords, {"gamma": gamma, "agents": agents})
        problem = with_first_weights(problem, own["recipe"], seed, scores=values["final_episodes"] > 0)
    parameters = kind.parameters(problem, seed, {name: values[name] for name in values if name in keywords})
    size = parameters or problem.feasible.size
    rule = Rule.from_keywords(keywords, agents)
    setup = Setup(
        spec=kind.surveyed(problem, values).with_labels(problem.agreement(agents, gamma)),
        agents=agents,
        gamma=gamma,
        seed=seed,
        links=_make_links(kind, keywords, agents, size, rule),
        rule=rule,
        parameters=parameters,
        personal=shared.personal,
    )
    with keeping_warnings() as warnings:
        values = with_defaults(values, kind.defaults(setup, values))
        method = kind(**values, **own).checked(setup)
    check_combination(method, setup)
    for world in problem.worlds:
        method.check_world(world)
    return Plan(problem, method, setup, tuple(warnings))


def make_side_plan(env: Any, keywords: Mapping[str, Any]) -> Plan:
    """The same for a server or an agent. They have only the spaces in common, so those set the defaults."""
    problem = problem_for(keywords.get("algorithm"), env, agents=keywords.get("agents"))
    spaces = dataclasses.replace(problem.spec, access=Access.LOG if problem.logs else None, discount=None)
    usual: dict[str, Any] = {"algorithm": usual_algorithm(spaces), "gamma": usual_gamma(spaces)}
    if is_learner_class(algorithm := keywords.get("algorithm")):
        usual |= stated_defaults(algorithm)
    if problem.worlds and not problem.logs:
        usual["agents"] = problem.agents or usual_agents(spaces)
    in_common = dataclasses.replace(problem.spec, agents_differ=False, survey=RewardSurvey())
    problem = dataclasses.replace(problem, spec=in_common)
    return make_plan(problem, **with_defaults(keywords, usual))


def resumed_keywords(given: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords of a call that goes on with a stored run, whose config supplies what it omits.

    A config only describes a user's own objects, so it cannot supply those. If the call names another
    algorithm, it supplies none of the old one's settings.
    """
    algorithm = given.get("algorithm") or stored["algorithm"]
    settings = declared(Shared)
    if isinstance(algorithm, Algorithm) and type(algorithm).__name__ == stored["algorithm"]:
        settings |= Own.settings()
    elif is_learner_class(algorithm) and algorithm.__name__ == stored["algorithm"]:
        settings |= OwnLearner.settings()
        given = stored_settings(algorithm, stored) | dict(given)
    elif algorithm == stored["algorithm"] and algorithm in ALGORITHMS:
        settings |= ALGORITHMS[algorithm].settings()

    def can_supply(name: str) -> bool:
        kind = settings[name].kind
        return stored[name] is not None and (not isinstance(kind, Choice) or stored[name] in kind.words)

    return with_defaults(
        given, {name: stored[name] for name in settings if name in stored and can_supply(name)}
    )


def _as_learnt_by(kind: type[Method], problem: Problem) -> Problem:
    """To a method for vectors, a bare shape means (numbers in an observation, actions)."""
    spec = problem.spec
    if spec.access is None and spec.is_finite and kind.needs.observations == (Box,):
        return dataclasses.replace(problem, spec=Spec.of_vectors(*spec.shape))
    return problem


def _make_links(kind: type[Method], keywords: Mapping[str, Any], agents: int, size: int, rule: Rule) -> Links:
    given = {name: keywords[name] for name in Links.settings() if name in keywords}
    tracked = kind.needs.estimates or rule.is_robust
    links = Links.from_keywords(with_defaults(given, kind.link_defaults), agents, size, tracked)
    if not kind.needs_everybody(keywords):
        return links
    if links.participation < 1 or links.dropout > 0:
        warn_caller(
            f"participation and dropout do not apply to algorithm={kind.name!r}: all its sums must cover the "
            "same sites, so every site answers in every round"
        )
    return dataclasses.replace(links, participation=1.0, dropout=0.0, quorum=None)


def _choose_method(
    algorithm: object, keywords: Mapping[str, Any]
) -> tuple[type[Method], str, dict[str, Any]]:
    """Return the method's class, its name, and its fields that are no settings. Refuse unknown keywords."""
    if isinstance(algorithm, str):
        _check_keywords(keywords, algorithm, ALGORITHMS[algorithm].settings())
        return ALGORITHMS[algorithm], algorithm, {}
    if is_learner_class(algorithm):
        names = own_setting_names(algorithm, (*_RUN_KEYWORDS, "env", "recipe"))
        _check_keywords(keywords, algorithm.__name__, [*names, *OwnLearner.settings()])
        return OwnLearner, algorithm.__name__, {"own_settings": tuple(names)}
    if isinstance(algorithm, Learner):
        raise TypeError(
            f"algorithm must be the class {type(algorithm).__name__}: each agent makes its own object"
        )
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        raise TypeError(f"algorithm must be an instance, not the class {algorithm.__name__}; call it first")
    if not isinstance(algorithm, Algorithm):
        raise TypeError(
            f"algorithm must be one of {', '.join(map(repr, ALGORITHMS))}, a subclass of cfrl.Learner, "
            f"or an instance of a subclass of cfrl.Algorithm, got {algorithm!r:.60}"
        )
    name, fields = type(algorithm).__name__, own_settings(algorithm)
    for field in fields:
        if field in (*Own.settings(), *_RUN_KEYWORDS, "env", "hooks") or hasattr(Config, field):
            raise TypeError(f"the field {field!r} of {name} has a name that a run uses itself; rename it")
    _check_keywords(keywords, name, [*fields, *Own.settings()])
    if changes := {field: keywords[field] for field in fields if field in keywords}:
        algorithm = dataclasses.replace(algorithm, **changes)  # type: ignore[type-var]
    return Own, name, {"hooks": algorithm}


def _check_keywords(given: Collection[str], algorithm: str, known: Collection[str]) -> None:
    for keyword in given:
        if keyword in known:
            continue
        if reason := why_no_setting(algorithm, keyword):
            hint = f": {reason}"
        elif owners := [name for name, other in ALGORITHMS.items() if keyword in other.settings()]:
            hint = f"; it belongs to {' and '.join(map(repr, owners))}"
        elif keyword in _RUN_KEYWORDS:
            hint = "; only cfrl.run takes it"
        else:
            hint = suggestion(_SYNONYMS.get(keyword, keyword), [*known, *_RUN_KEYWORDS]) or (
                f"; it has {', '.join(known)}. An environment's arguments go to gymnasium.make"
            )
        raise TypeError(f"algorithm {algorithm!r} has no setting {keyword!r}{hint}")
