"""All that the files of earlier releases omit or spell differently.

Readers pass what they have read through here, and then know only today's format. The values below are
history: they stay as they are when a default changes. docs/formats.md lists the versions.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from cfrl.io.archive import Arrays
from cfrl.io.leb128 import pack_leb128, read_leb128

_OWN = "own"  # stands for the name of any user's algorithm
_BUILT_IN = ("compfedrl", "fedasynq", "fewshot", "speedy", "offline", "linear", "deep")

# Settings

_LOSSES = {"dropout": 0.0, "quorum": None, "secure": False, "secure_limit": 1e6}
_RULE = {"aggregator": "mean", "trim": 0.2, "attack": None, "attackers": None}
_WHOLE_DOWNLINK = {"downlink": "none", "downlink_k": None}
_FIRST_Q_LAMBDA = {"exploration_steps": 1, "stretch": False, "final_episodes": 0}

# What a stored config means where it lacks a setting. A new setting is added here, with the value under which
# a run goes on as it did.
_OMITTED: dict[str, dict[str, Any]] = {
    "compfedrl": _LOSSES | _RULE | _WHOLE_DOWNLINK | {"decay_rounds": 0},
    "fedasynq": _LOSSES | _RULE | _WHOLE_DOWNLINK | {"decay_rounds": 0},
    "fewshot": {},
    "speedy": _LOSSES | _RULE,
    "offline": _LOSSES | _RULE | {"epsilon": None, "delta": None, "penalty": "bernstein"},
    "linear": _LOSSES | _RULE | _FIRST_Q_LAMBDA,
    "deep": _LOSSES | _RULE | _FIRST_Q_LAMBDA | {"downlink_feedback": True},
    _OWN: _LOSSES | _RULE | _WHOLE_DOWNLINK,
}

_PLAIN = {"compressor": "none", "participation": 1.0, "rounds": 1000, "q0": None}
_Q_AVERAGING = _PLAIN | {"learning_rate": 0.01, "server_rate": 0.8}
_ROUNDING = {"compressor": "rounding", "downlink": "rounding", "participation": 1.0}
_Q_LAMBDA = _ROUNDING | {
    "rounds": 200,
    "bounds": None,
    "local_steps": 32,
    "trace_decay": 0.9,
    "exploration": 0.05,
    "evaluation_episodes": 4,
}
# The defaults of 0.2.0, whose hubs stored only the keywords that they were given.
_DEFAULTS_0_2: dict[str, dict[str, Any]] = {
    "compfedrl": _Q_AVERAGING | {"local_epochs": 10},
    "fedasynq": _Q_AVERAGING | {"local_steps": 1000, "behaviour": "uniform", "averaging": "importance"},
    "fewshot": {"samples": 10_000},
    "speedy": _ROUNDING | {"samples": 10_000, "q0": None},
    "offline": {"participation": 1.0, "pessimism": 0.25},
    "linear": _Q_LAMBDA | {"features": "tiles", "copies": 8, "learning_rate": 0.4, "evaluate_every": 20},
    "deep": _Q_LAMBDA
    | {"network": "perceptron", "minibatches": 4, "copies": 16, "learning_rate": 0.01, "evaluate_every": 10},
    _OWN: _PLAIN,
}
_ARGUMENTS_0_2: dict[str, dict[str, Any]] = {
    "sparsified": {"probabilities": "proportional"},
    "qsgd": {"levels": 1, "coding": "fixed"},
    "lq": {"norm": 2},
    "rounding": {"levels": 3},
}
_BIASED_0_2 = ("topk", "sign", "rounding")
_LINKS = {"compressor": "", "downlink": "downlink_"}  # with the prefix of their arguments


def complete_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored config with the settings that its release left out, or did not have."""
    return dict(config) | {name: value for name, value in _omitted(config).items() if name not in config}


def terms_of_0_2(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's terms as 0.2.0 wrote them. Its hubs and sites know their run by a digest of those."""
    omitted = _omitted(terms["settings"])
    if terms["settings"].get("downlink") != "none":
        omitted.pop("downlink_k", None)
    settings = {
        name: value
        for name, value in terms["settings"].items()
        if name not in omitted or value != omitted[name]
    }
    if settings["algorithm"] == "offline":
        settings["k"] = None
    return {name: terms[name] for name in ("release", "shape", "feasible", "labels")} | {"settings": settings}


def hub_settings_of_0_2(stored: Mapping[str, Any], sites: Sequence[str]) -> dict[str, Any]:
    """Return a hub's settings in today's version. 0.2.0 stored what was given, and any seed that it drew."""
    keywords = stored["keywords"]
    resolved = _hub_keywords_of_0_2(keywords["plain"], keywords["own"], len(sites))
    given = {name: value for name, value in keywords["plain"].items() if value is not None}
    if given["seed"] >= 2**32:  # it drew 53 bits
        del given["seed"]
    return dict(stored) | {
        "sites": list(sites),
        "keywords": keywords | {"plain": resolved},
        "given": keywords | {"plain": given},
        "reading": {},
        "max_update": None if stored["max_update"] == 1e9 else stored["max_update"],
        "judged": None,
        "sites_before": [],
    }


def hub_state(header: dict[str, Any], arrays: Arrays) -> None:
    """Bring a hub's state to today's version, in place. In version 1 it outlasted the run."""
    if header["version"] == 1:
        header |= {"attempt": 1, "left": []}
        arrays["sites"], arrays["delivered"] = arrays["sites"][:3], arrays["sites"][3]


def _hub_keywords_of_0_2(given: Mapping[str, Any], own: Mapping[str, Any], sites: int) -> dict[str, Any]:
    """Return the keywords of a hub of 0.2.0 with that release's defaults. `own` are the user's objects."""
    algorithm = given.get("algorithm", _OWN)
    given = {name: value for name, value in given.items() if value is not None}
    keywords: dict[str, Any] = {"gamma": 0.8} | _OMITTED[algorithm] | _DEFAULTS_0_2[algorithm]
    if given.get("secure") and "compressor" in keywords:
        keywords["compressor"] = "none"
    keywords = {name: value for name, value in (keywords | given).items() if name not in own}

    for link, prefix in _LINKS.items():
        arguments = _ARGUMENTS_0_2.get(keywords.get(link, ""), {})
        if algorithm in ("linear", "deep") and keywords.get(link) == "rounding":
            arguments = {"levels": 2}
        keywords = {prefix + name: value for name, value in arguments.items()} | keywords
    if "compressor" in keywords:
        tracked = algorithm == "speedy" or keywords.get("aggregator") != "mean"
        compressor = keywords["compressor"]
        keywords.setdefault("error_feedback", compressor != "none" if tracked else compressor in _BIASED_0_2)
    if keywords.get("secure") and keywords["dropout"] and keywords["quorum"] is None:
        keywords["quorum"] = _asked(keywords, sites) // 2 + 1
    return _length_of_0_2(algorithm, keywords, sites) | keywords


def _omitted(config: Mapping[str, Any]) -> dict[str, Any]:
    algorithm = config.get("algorithm")
    is_own = algorithm not in _BUILT_IN and "compressor" in config and "q0" in config
    omitted = {"personal": False} | _OMITTED.get(_OWN if is_own else str(algorithm), {})
    for link, prefix in _LINKS.items():
        if config.get(link) == "qsgd":
            omitted[prefix + "coding"] = "fixed"
    return omitted


def _asked(keywords: Mapping[str, Any], agents: int) -> int:
    share = Fraction(keywords.get("participation", 1.0)).limit_denominator(10**12)
    return max(1, math.ceil(share * agents))


def _length_of_0_2(algorithm: str, keywords: Mapping[str, Any], sites: int) -> dict[str, int]:
    """Return the default rounds or corrections, where they followed from the other settings."""
    gamma = keywords["gamma"]
    if algorithm == "fewshot":
        horizon, samples = 1 / (1 - gamma), keywords["samples"]
        if sites == 1 or horizon * math.sqrt(sites / samples) <= 2:
            return {"corrections": 1}
        needed = math.ceil(math.log(sites * horizon) / math.log1p(samples / 8))
        return {"corrections": min(max(needed, 2), 30)}

    asked, dropout, others = _asked(keywords, sites), keywords["dropout"], (keywords["quorum"] or 1) - 1
    presence = asked / sites * (1 - dropout)
    if others and dropout:
        from scipy.special import bdtr

        presence *= float(bdtr(asked - 1 - others, asked - 1, dropout))
    if algorithm == "speedy":
        gamma, samples = max(gamma, 0.75), keywords["samples"]
        folds = min(7.7 - 2 * math.log(1 - gamma), 12.5) + max(0, math.log(samples * sites / 5e5) / 2)
        return {"rounds": min(math.ceil(folds / -math.log(gamma) / presence), samples)}
    if algorithm != "offline":
        return {}
    if keywords["epsilon"] is not None:
        return {"rounds": 12}
    if keywords["secure"] and presence < 1:
        return {"rounds": 200}
    return {"rounds": min(math.ceil(40 / (1 - gamma) / presence**2) + 100, 10**6)}


# Results

_WARNING_CODES = {
    "the run is diverging": "diverging",
    "the table has stalled": "stalled",
    "rounds=": "unsettled",
    "the table has not settled": "unsettled",
    "the run has far too few samples": "few samples",
    "value_range cuts off": "cut off",
}


def result_header(header: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Return a result's header in today's version. Version 1 held a table, and 2 a Q-function."""
    if header["version"] > 2:
        return header
    config = header["config"]
    header = _implied_baseline(config, arrays) | {"warnings": [], "own_settings": []} | header
    if header["version"] == 2:
        kind = "network" if header["family"] in ("perceptron", "network") else "linear"
        policy = {
            "kind": kind,
            "family": header["family"],
            "actions": header["actions"],
            "seed": config["seed"],
            "reward_unit": 1.0,
        }
        header["returns"], arrays["usual"] = {}, arrays["bounds"].astype(np.float32)
    elif "coverage" in header:
        labels = {name: header["coverage"][name] for name in ("states", "actions")}
        policy = {"kind": "labelled table", "holds_chances": False, **labels}
        header["coverage"] = header["coverage"] | {
            "noisy": "privacy" in header,
            "dropped": 0,
            "hides_few": False,
        }
        arrays["acted"] = np.any(arrays["counts"], axis=-1)
    else:
        policy = {"kind": "table"}
    if "aggregator" in config:
        header.setdefault("suspects", [])
    sections = [kind for kind in ("returns", "coverage", "suspects", "privacy") if kind in header]
    codes = [
        next((code for start, code in _WARNING_CODES.items() if str(text).startswith(start)), "")
        for text in header["warnings"]
    ]
    return header | {"policy": policy, "sections": sections, "warning_codes": codes}


def _implied_baseline(config: Mapping[str, Any], arrays: Arrays) -> dict[str, Any]:
    """0.1.0 left these facts to the algorithm's name."""
    table = 32 * arrays["q"].size
    if config["algorithm"] == "fewshot":
        return {"baseline": [table, table, "one float32 table"], "round_name": "exchange"}
    if config["algorithm"] != "fedasynq":
        return {"baseline": None, "round_name": "round"}
    # Its broadcasts were never compressed. The visit counts among its compressed bits up are not known.
    up, down = (float(arrays[name].max(initial=0)) for name in ("uplink_bits", "downlink_bits"))
    if config["compressor"] != "none":
        share = _asked(config, config["agents"]) / config["agents"]
        up = table * (arrays["uplink_bits"].size - 1) * share
    return {"baseline": [up, down, "with no compression"], "round_name": "round"}


# An agent's last answer, which it sends again if the server has lost it

ANY_QUESTION = "any"  # in place of the digest of a broadcast whose format has changed since
ANY_CHECKSUM = -2  # likewise


def site_state(header: dict[str, Any], arrays: Arrays) -> None:
    """Bring a site's state to today's version, in place.

    In version 1 an answer had the site's samples beside its payload, as 0 unless only the site could count
    them. They now lead its statistics. Q(λ)'s broadcast began with another byte.
    """
    if header["version"] > 1:
        return
    header |= {"attempt": 1, "first_round": 0, "left": [], "problem": None}
    if not (message := arrays["answer"].tobytes()):
        return
    round, at = read_leb128(message, 1)
    samples, at = read_leb128(message, at)
    bits, at = read_leb128(message, at)
    counted = np.array(samples, "<f8").tobytes() if samples else b""
    message = message[:1] + pack_leb128(round) + pack_leb128(bits) + counted + message[at:]
    arrays["answer"] = np.frombuffer(message, np.uint8)
    if "agent/scale" in arrays:
        header["opening"] = ANY_QUESTION


def side_state(header: dict[str, Any], arrays: Arrays) -> None:
    """The same for the state of a `Server` or an `Agent`. Version 1 did not keep the samples."""
    config = header["config"] = complete_config(header["config"])
    if header["version"] > 1 or "last_answer" not in arrays or config.get("secure"):
        return
    is_q_lambda = config["algorithm"] in ("linear", "deep")
    if is_q_lambda or config["algorithm"] not in _BUILT_IN:
        arrays["last_answer"] = np.concatenate([np.zeros(8, np.uint8), arrays["last_answer"]])
    if is_q_lambda and arrays["last_exchange"][0] >= 0:
        arrays["last_exchange"] = np.array([ANY_CHECKSUM, arrays["last_exchange"][1]])


def importance_averaging(state: Arrays) -> Arrays:
    """Return the state of FedAsynQ's server. 0.1.0 did not count the bits that it spent on the weights."""
    return {"weighing_bits": np.zeros(2)} | state


# The state of a run under masks


def masked_server(state: Arrays) -> Arrays:
    """Return a server's state with what 0.2.0 lacked: the sums' scale, their samples, and an epoch."""
    state = {"samples_each": np.zeros(())} | state
    if "mask_scale" in state:
        return state
    return state | {"mask_scale": np.zeros((), np.float32), "epoch": np.zeros((), np.int64)}


def masked_agent(state: Arrays, fresh: Arrays) -> Arrays:
    """The same for an agent, given the arrays that it has today.

    In 0.2.0 it kept G in float32, and could take an answer back only under a quorum.
    """
    if "masked_in" in state:
        return state
    added = {"masked_in": np.array(state.get("answered", 0) - 1, np.int64)}
    added |= {"scaled_in": np.array([-1, 0], np.int64), "mask_scale": np.zeros((), np.float32)}
    if "tracked" in state:
        tracked = state["tracked"].astype(np.float64)
        before = state.get("tracked_before", tracked).astype(np.float64)
        epochs = dict.fromkeys(("epoch", "epoch_before"), np.zeros((), np.int64))
        return state | added | epochs | {"tracked": tracked, "tracked_before": before}
    return {name: np.zeros_like(array) for name, array in fresh.items()} | state | added
