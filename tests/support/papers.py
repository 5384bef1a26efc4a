"""The papers' settings, for tests whose figures are worked out for them."""

import cfrl

RATES = {"gamma": 0.8, "learning_rate": 0.01, "server_rate": 0.8, "rounds": 1000}
SETTINGS = {
    "compfedrl": RATES | {"local_epochs": 10},
    "fedasynq": RATES | {"local_steps": 1000, "behaviour": "uniform"},
    "speedy": {"gamma": 0.8, "samples": 10_000},
    "pooled": {"gamma": 0.8, "samples": 10_000},
    "fewshot": {"gamma": 0.8, "samples": 10_000},
}


def settings(algorithm="compfedrl", **keywords):
    """Return the keywords, with the paper's for those that are not given."""
    usual = SETTINGS[algorithm] if isinstance(algorithm, str) else {"gamma": 0.8}
    return {"algorithm": algorithm} | usual | keywords


def run(env, algorithm="compfedrl", **keywords):
    return cfrl.run(env, **settings(algorithm, **keywords))
