"""With lost answers or a robust rule, the fused kernel has the agent-and-server loop's bits and state."""

from collections import defaultdict

import numpy as np
import pytest
from runs import COMPRESSORS, PROBLEMS, assert_same_bits, grid, open_grid, trace

import cfrl
from cfrl.compressors import TopK
from cfrl.engines.fused import FusedEngine
from cfrl.engines.local import LocalEngine
from cfrl.federation import round_method
from cfrl.federation.robust.estimates import TooFewEstimatesError
from cfrl.problems import optimal_q
from cfrl.results.history import History
from cfrl.runs.planning import make_plan
from cython_ext.distances import Reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SMALL = {"agents": 19, "rounds": 8, "local_epochs": 1, "learning_rate": 0.1, "seed": 5}
FEDERATIONS = {
    "lost answers": {"dropout": 0.3},
    "a quorum": {"quorum": 10},
    "a quorum that is often missed": {"dropout": 0.4, "quorum": 12},
    "few asked, and most lost": {"dropout": 0.8, "participation": 0.2},
    "lost answers and a downlink": {"dropout": 0.3, "quorum": 12, "downlink": TopK(9), "participation": 0.9},
    "trimmed": {"aggregator": "trimmed"},
    "median": {"aggregator": "median", "local_epochs": 2, "agents": 18},
    "trimmed, with absentees": {"aggregator": "trimmed", "dropout": 0.3, "participation": 0.6, "quorum": 7},
    "median and a downlink": {"aggregator": "median", "downlink": "rounding", "dropout": 0.2},
}
each_federation = pytest.mark.parametrize("federation", FEDERATIONS.values(), ids=FEDERATIONS)


def assert_engines_agree(env, threads=2, **keywords):
    fused, local = (trace(engine, env, threads, 10**9, **SMALL | keywords) for engine in ("fused", "local"))
    assert_same_bits(fused.result, local.result)
    assert fused.result.suspects == local.result.suspects
    np.testing.assert_array_equal(fused.memory, local.memory)


@each_federation
@pytest.mark.parametrize("compression", COMPRESSORS.values(), ids=COMPRESSORS)
def test_every_compressor(compression, federation):
    assert_engines_agree(PROBLEMS["grid"], **compression, **federation)


@each_federation
@pytest.mark.parametrize("name", ["none", "topk", "qsgd"])
def test_infeasible_pairs_and_agents_that_differ(name, federation):
    assert_engines_agree(PROBLEMS["infeasible"], **COMPRESSORS[name], **federation)
    worlds = [grid(), grid(slip=0.3), grid(noise_std=0)] * 6
    assert_engines_agree(worlds, **COMPRESSORS[name], **federation | {"agents": 18})


@each_federation
def test_a_long_table(federation):
    assert_engines_agree(open_grid(65), 3, compressor="topk", k=300, rounds=3, **federation)


@pytest.mark.parametrize("name", ["none", "topk"])
def test_lost_answers_among_many_agents(name):
    assert_engines_agree(grid(), agents=1500, rounds=2, dropout=0.3, **COMPRESSORS[name])


def test_too_few_estimates_stop_both_engines_in_the_same_round(monkeypatch):
    monkeypatch.setattr(round_method, "_PATIENCE", 0.5)
    errors = []
    for engine in ("fused", "local"):
        with pytest.raises(TooFewEstimatesError) as stop:
            trace(engine, grid(), **SMALL | {"aggregator": "trimmed", "trim": 0.45, "dropout": 0.5})
        errors.append((str(stop.value), stop.value.silent))
    assert errors[0] == errors[1]


def states(engine):
    named = {"server": engine.server_state(), **dict(engine.agent_states())}
    return {who: {name: array.copy() for name, array in state.items()} for who, state in named.items()}


@each_federation
@pytest.mark.parametrize("name", ["none", "topk", "qsgd"])
def test_each_engine_goes_on_from_the_others_state(name, federation):
    mdp = PROBLEMS["slip"]
    plan = make_plan(mdp, **SMALL | COMPRESSORS[name] | federation | {"rounds": 20})
    reference = Reference(60, 60, optimal_q(mdp, plan.setup.gamma))
    saved, histories = None, [History(20), History(20)]
    for history in histories:
        history.extend([[0] * 6])
    steady = LocalEngine(plan, reference)
    for turn, stop in enumerate([4, 5, 9, 10, 15, 20]):
        engine = (LocalEngine if turn % 2 else FusedEngine)(plan, reference, 1)
        if saved:
            engine.restore(saved["server"], defaultdict(dict, saved).__getitem__)
        for one, history in zip((engine, steady), histories, strict=True):
            one.advance(history, stop)
        saved = states(engine)
        np.testing.assert_equal(saved["server"], states(steady)["server"])
    np.testing.assert_equal(*(history.rows for history in histories))


@each_federation
def test_such_a_run_takes_the_fused_engine(federation):
    assert cfrl.run(grid(), **SMALL | federation).engine == "fused"


@pytest.mark.parametrize(
    "keywords",
    [{"aggregator": lambda estimates: estimates.mean(axis=0)}, {"attack": "flip", "attackers": 2}],
    ids=["a rule of one's own", "an attack"],
)
def test_what_the_kernel_lacks_takes_the_local_engine(keywords):
    assert cfrl.run(grid(), **SMALL | keywords).engine == "local"
