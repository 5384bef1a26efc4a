"""What a federation is compared with: each agent alone, and all the data in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cfrl.algorithms.own.method import Own
from cfrl.arguments import check_choice
from cfrl.experiments.grid import Combination, combine
from cfrl.federation.links import Links
from cfrl.federation.rule import Rule
from cfrl.runs.planning import resumed_keywords
from cfrl.settings import declared

ALONE, POOLED, OPTIMUM = "alone", "pooled", "optimum"
WORDS = {ALONE: "each agent alone", POOLED: "all data pooled", OPTIMUM: "optimum"}
# What only a federation has.
OF_THE_FEDERATION = (*Links.settings(), *declared(Rule), "personal")

_DRAW_EVERY_PAIR = ("compfedrl", "speedy", "fewshot", "pooled")


def check_baselines(names: Any) -> tuple[str, ...]:
    """Return the names of baselines, each once."""
    if not isinstance(names, Sequence):
        raise TypeError(f"baselines must list some of {', '.join(map(repr, WORDS))}, got {names!r:.60}")
    listed = [names] if isinstance(names, str) else names
    return tuple(dict.fromkeys(check_choice("each of baselines", name, WORDS) for name in listed))


def alone(federation: Combination) -> list[Combination]:
    """Return a run for each world, in which one agent does what it does in the federation."""
    problem, keywords = federation.plan.problem, _with_plain_links(federation) | {"agents": 1}
    if len(problem.worlds) > 1:
        keywords.pop("q_star", None)  # each is measured against its own
    problems = [replace(problem, worlds=(world,), agents=None) for world in problem.worlds]
    return [combine(own, keywords, federation.env_kwargs, federation.named) for own in problems]


def pooled(federation: Combination) -> Combination:
    """Return the run that solves for as many samples; or, where there is none, the one with plain links."""
    plan, keywords = federation.plan, _with_plain_links(federation)
    if plan.method.name in _DRAW_EVERY_PAIR:
        draws = sum(plan.method.samples_drawn(plan.setup, round) for round in range(plan.rounds))
        keywords = pooled_keywords(keywords, draws // plan.setup.pairs)
    return combine(plan.problem, keywords, federation.env_kwargs, federation.named)


def pooled_keywords(keywords: Mapping[str, Any], samples: int) -> dict[str, Any]:
    """Return those of the run that solves for so many samples of each pair from each agent."""
    kept = {name: keywords[name] for name in ("agents", "gamma", "q_star", "metrics") if name in keywords}
    return kept | {"algorithm": POOLED, "samples": samples}


def counts_its_samples(federation: Combination) -> bool:
    """Return whether only running it tells how many samples it draws."""
    return isinstance(federation.plan.method, Own)


def _with_plain_links(federation: Combination) -> dict[str, Any]:
    """Return the federation's keywords with its defaults spelt out, and with nothing compressed or lost."""
    config = federation.plan.config
    keywords = resumed_keywords(federation.keywords, config)
    kept = {name: value for name, value in keywords.items() if name not in (*OF_THE_FEDERATION, "seed")}
    return kept | {link: "none" for link in ("compressor", "downlink") if link in config}
