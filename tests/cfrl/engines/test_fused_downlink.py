"""With a compressed downlink, the fused kernel has the agent-and-server loop's bits, counts and state."""

import numpy as np
import pytest
from runs import COMPRESSORS, PROBLEMS, assert_same_bits, open_grid, trace

import cfrl
from cfrl.compressors import TopK
from cfrl.compressors.names import as_compressor
from cfrl.engines.fused import FusedEngine
from cfrl.engines.local import LocalEngine
from cfrl.problems import optimal_q
from cfrl.results.history import History
from cfrl.runs.planning import make_plan
from cython_ext.distances import Reference

pytestmark = pytest.mark.filterwarnings("ignore:the run is diverging")

SMALL = {"agents": 11, "rounds": 12, "local_epochs": 2, "learning_rate": 0.2, "seed": 5}
DOWNLINKS = {
    name: as_compressor(keywords["compressor"], {k: v for k, v in keywords.items() if k != "compressor"})
    for name, keywords in COMPRESSORS.items()
    if name != "none"
}
each_downlink = pytest.mark.parametrize("downlink", DOWNLINKS.values(), ids=DOWNLINKS)


def assert_engines_agree(env, **keywords):
    fused, local = (trace(engine, env, 2, 5, **SMALL | keywords) for engine in ("fused", "local"))
    assert_same_bits(fused.result, local.result)


@each_downlink
@pytest.mark.parametrize("participation", [1, 0.2])
@pytest.mark.parametrize("problem", ["slip", "infeasible"])
def test_every_downlink(problem, participation, downlink):
    assert_engines_agree(
        PROBLEMS[problem], compressor="topk", k=5, downlink=downlink, participation=participation
    )


def test_a_first_table_and_messages_that_are_lists():
    q0 = np.random.default_rng(0).normal(size=(70 * 70, 4))
    assert_engines_agree(open_grid(70), compressor=TopK(90), downlink=TopK(300), q0=q0, local_epochs=1)


def states(engine):
    named = {"server": engine.server_state(), **dict(engine.agent_states())}
    return {who: {name: array.copy() for name, array in state.items()} for who, state in named.items()}


@each_downlink
@pytest.mark.parametrize("participation", [1, 0.5, 0.05])
def test_each_engine_goes_on_from_the_others_state(participation, downlink):
    mdp = PROBLEMS["slip"]
    keywords = SMALL | {"rounds": 40, "participation": participation, "compressor": TopK(9)}
    plan = make_plan(mdp, downlink=downlink, **keywords)
    reference = Reference(60, 60, optimal_q(mdp, plan.setup.gamma))
    saved, histories = None, [History(40), History(40)]
    for history in histories:
        history.extend([[0] * 6])
    steady = LocalEngine(plan, reference)
    for turn, stop in enumerate([9, 10, 12, 25, 26, 30, 40]):
        engine = (LocalEngine if turn % 3 == 1 else FusedEngine)(plan, reference, 1)
        if saved:
            engine.restore(saved["server"], saved.__getitem__)
        for one, history in zip((engine, steady), histories, strict=True):
            one.advance(history, stop)
        saved = states(engine)
        np.testing.assert_equal(saved, states(steady))
    np.testing.assert_equal(*(history.rows for history in histories))


def test_only_a_built_in_downlink_runs_in_the_kernel():
    own = cfrl.compressors.Function(lambda v: v / 2, bits=1)
    runs = [cfrl.run(PROBLEMS["grid"], downlink=downlink, **SMALL) for downlink in ("rounding", own)]
    assert [run.engine for run in runs] == ["fused", "local"]
