"""An inquiry on the round: who is asked, what is saved, and a run that only judges."""

import dataclasses

import numpy as np
import pytest
from site_logs import LAKES, bandit, learn, log_of

import cfrl
from cfrl.runs.driver import Callbacks
from cfrl.runs.planning import make_plan
from cfrl.runs.running import _run_here


def judging_run(logs, policy, **settings):
    plan = make_plan(logs, "offline", gamma=0.95, seed=0, **settings)
    plan = dataclasses.replace(plan, method=dataclasses.replace(plan.method, judged=policy))
    return _run_here(plan, None, 1, Callbacks(progress=False))


def test_masks_change_nothing_but_the_bits():
    plain, masked = learn(LAKES), learn(LAKES, secure=True)
    np.testing.assert_allclose(masked.q, plain.q, atol=1e-6)
    assert masked.gain.interval == pytest.approx(plain.gain.interval, abs=1e-6)


@pytest.mark.parametrize("settings", [{"participation": 0.2, "secure": True}, {"dropout": 0.5}], ids=str)
def test_every_sum_covers_all_the_sites(settings):
    logs = [log_of([(f"s{site}", row % 2, row % 2, None, True) for row in range(50)]) for site in range(10)]
    with pytest.warns(RuntimeWarning, match="every site answers in every round"):
        result = learn(logs, **settings)
    assert result.coverage.counts.sum() == 500
    assert result.policy.tolist() == [1] * 10
    assert list(result.contributors) == list(range(10))


@pytest.mark.parametrize("by_sums", [False, True])
def test_a_run_goes_on_from_its_checkpoint_after_any_round(tmp_path, monkeypatch, by_sums):
    if by_sums:
        monkeypatch.setattr("cfrl.problems.logs.tabular.pooled.MOST_MOVES", 0)
    whole, every = learn(LAKES, 0.8), 7 if by_sums else 1
    for _ in range(0, whole.rounds + every, every):
        resumed = learn(
            LAKES, 0.8, checkpoint=tmp_path / "run.ckpt", callback=lambda round, q: round % every == 0
        )
    np.testing.assert_array_equal(resumed.q, whole.q)
    np.testing.assert_array_equal(resumed.total_bits, whole.total_bits)
    assert str(resumed) == str(whole)


def test_the_two_sides_give_the_same_and_refuse_unfit_answers():
    shared = {"agents": 3, "seed": 0, "gamma": 0.95}
    result, server = learn(LAKES), cfrl.Server((16, 4), "offline", **shared)
    agents, sent = [cfrl.Agent(log, index, "offline", **shared) for index, log in enumerate(LAKES)], []
    for round in range(result.rounds):
        assert not server.finished
        answers = {index: agent.respond(round, server.broadcast(round)) for index, agent in enumerate(agents)}
        for wrong in (b"", answers[0].data[:-1], bytes([255] * 3000), answers[0].data + b"more"):
            with pytest.raises(ValueError, match="agent 0"):
                server.collect(round, answers | {0: (wrong, 8 * len(wrong))})
        server.collect(round, answers)
        sent.append(np.mean([8 * len(answer.data) for answer in answers.values()]))
    assert server.finished
    idle = server.broadcast(result.rounds)
    server.collect(result.rounds, {i: agent.respond(result.rounds, idle) for i, agent in enumerate(agents)})
    np.testing.assert_array_equal(server.q, result.q)
    np.testing.assert_allclose(np.diff(result.uplink_bits), sent)


def test_a_site_pays_for_its_own_pairs_and_not_for_the_table():
    result = learn([bandit({0: (5, 20), 1: (15, 20)}, state=0, states=5000, actions=10) for _ in range(2)])
    assert result.uplink_bits[-1] < 50_000


def test_the_server_keeps_only_totals():
    """Its state is the same whichever site is which."""
    states = []
    for logs in (LAKES[:2], LAKES[1::-1]):
        shared = {"agents": 2, "seed": 0, "gamma": 0.95}
        server = cfrl.Server((16, 4), "offline", **shared)
        agents = [cfrl.Agent(log, index, "offline", **shared) for index, log in enumerate(logs)]
        for round in range(10):
            question = server.broadcast(round)
            server.collect(round, {i: agent.respond(round, question) for i, agent in enumerate(agents)})
        states.append(server.state())
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("settings", [{}, {"secure": True}], ids=str)
def test_a_run_that_only_judges_gives_what_evaluate_gives(settings):
    policy = {state: {0: 0.5, 1: 0.25, 2: 0.25} for state in range(15)}
    result, expected = judging_run(LAKES, policy, **settings), cfrl.evaluate(LAKES, policy, 0.95)
    assert (result.gain.value, *result.gain.interval) == pytest.approx(
        (expected.gain.value, *expected.gain.interval), abs=1e-7
    )
    own = result._for_members()._judged_by(LAKES[0]).own_gain
    assert own.value == pytest.approx(cfrl.evaluate(LAKES[0], policy, 0.95).gain.value)


def test_a_run_that_judges_knows_the_logs_that_taught_its_policy():
    learnt = learn(LAKES)
    result = judging_run(LAKES, learnt, secure=True)
    assert result.gain.cross_fitted
    assert result.gain.value == pytest.approx(learnt.gain.value, abs=1e-3)
