import dataclasses
import json
import math

import numpy as np
import pandas as pd
import pytest
from commands import mistake, output
from matplotlib import pyplot

import cfrl
from cfrl.algorithms import ALGORITHMS
from cfrl.compressors.names import BUILT_IN
from cfrl.experiments.frontier import measuring
from cfrl.experiments.frontier.drawing import ALONE, POOLED, draw
from cfrl.experiments.frontier.study import PAPER, STUDY, UNTUNED, Comparison, Contender, Task
from cfrl.experiments.frontier.tuning import Constant, Decaying, climb
from cfrl.runs.planning import make_plan

SMALL = Comparison(
    tasks=(Task("small", "NoisyGrid-v0", 0.5, {"layout": ["S..", "..G"], "slip": 0.2}),),
    methods=(
        Contender("Top-3", {"compressor": "topk", "k": 3}, (1, 10)),
        Contender("walking", {"algorithm": "fedasynq"}, (20,)),
    ),
    agents=8,
    samples=200,
)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontier")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "STUDY", SMALL)
        printed = output(f"reproduce --frontier --out {folder} --seeds 2 --threads 1")
    return folder, printed, pd.read_csv(folder / "frontier.csv")


def test_the_study_has_every_algorithm_and_compressor_on_equal_samples():
    algorithms, compressors = {"pooled", *UNTUNED.values()}, set()
    for point in STUDY.points():
        keywords = STUDY.keywords(point)
        plan = make_plan(keywords.pop("env"), **keywords)
        algorithms.add(plan.config.algorithm)
        compressors.add(plan.config.compressor)
        drawn = plan.method.samples_drawn(plan.setup, 0) * plan.config.rounds
        assert (drawn, plan.config.agents) == (10_000 * plan.setup.pairs, 50)
    of_models = set(ALGORITHMS) - {"offline", "linear", "deep", "ppo"}
    assert (algorithms, compressors) == (of_models, set(BUILT_IN))


def test_the_command_writes_a_picture_and_a_row_for_every_point(drawn):
    folder, printed, table = drawn
    assert printed.split() == [str(folder / "frontier.png"), str(folder / "frontier.csv")]
    assert pyplot.imread(folder / "frontier.png").std() > 0
    counts = {"Speedy": 1, "few-shot": 1, PAPER.label: 1, "Top-3": 4, "walking": 2, POOLED: 1, ALONE: 1}
    assert table.method.value_counts().to_dict() == counts
    assert set(table.samples_drawn.dropna()) == {200 * 24}
    error = table.groupby("method").rmse.min()
    assert max(error[POOLED], error["Speedy"]) < error[ALONE] < error[PAPER.label]
    assert error["Top-3"] < error[PAPER.label]


def test_a_row_is_the_mean_of_plain_runs_on_the_seeds_shown(drawn):
    (row,) = drawn[2].query("method == 'Top-3' and epochs == 10 and schedule == 'constant'").itertuples()
    keywords = {"compressor": "topk", "k": 3, "agents": 8, "gamma": 0.5, "rounds": 20, "server_rate": 1}
    env, rate = SMALL.tasks[0].problem, float(row.learning_rate)
    results = [cfrl.run(env, learning_rate=rate, local_epochs=10, seed=seed, **keywords) for seed in range(2)]
    assert row.rmse == pytest.approx(np.mean([result.rmse[-1] for result in results]), rel=1e-5)
    assert (row.uplink_bits, row.downlink_bits) == (20 * 3 * 37, 20 * 24 * 32)


def test_rates_are_chosen_on_a_seed_that_is_not_shown(drawn):
    tried = {}
    for result in map(cfrl.load, (drawn[0] / "runs").glob("*.npz")):
        config = result.config
        if config.get("k") == 3 and config.local_epochs == 10 and np.ndim(config.learning_rate) == 0:
            tried.setdefault(config.seed, {})[config.learning_rate] = result.rmse[-1]
    (tuning,) = (errors for seed, errors in tried.items() if seed not in (0, 1))
    best = min(tuning, key=tuning.get)
    assert {best / 2, best * 2} <= tuning.keys()
    assert list(tried[0]) == list(tried[1]) == [best]


def test_a_second_call_does_no_run_again(drawn, monkeypatch):
    folder, _, table = drawn
    before = {path: path.stat().st_mtime_ns for path in (folder / "runs").iterdir()}
    monkeypatch.setattr(measuring, "STUDY", SMALL)
    printed = json.loads(output(f"reproduce --frontier --out {folder} --seeds 2 --threads 1 --json"))
    assert len(printed["files"]) == 2
    assert {path: path.stat().st_mtime_ns for path in (folder / "runs").iterdir()} == before
    pd.testing.assert_frame_equal(pd.read_csv(folder / "frontier.csv"), table)


def test_the_picture_shows_the_tables_figures_and_leaves_out_what_diverged(drawn):
    table = drawn[2].copy()
    table.loc[(table.method == "Top-3") & (table.epochs == 1), "rmse"] = math.inf
    table.loc[(table.method == "Top-3") & (table.schedule == "decaying"), "rmse"] += 1
    figure = draw(SMALL, table, 2)
    pyplot.close(figure)
    (row,) = table.query("method == 'Top-3' and epochs == 10 and schedule == 'constant'").itertuples()
    for axes, bits in zip(figure.axes, (row.uplink_bits + row.downlink_bits, row.uplink_bits), strict=True):
        lines = {line.get_label(): line for line in axes.lines}
        assert lines["Top-3"].get_xydata().tolist() == [[bits, row.rmse]]
        assert lines["Speedy"].get_ydata().tolist() == table.rmse[table.method == "Speedy"].tolist()
        assert lines[POOLED].get_ydata()[0] == table.rmse[table.method == POOLED].item()


def test_a_failed_run_is_an_error_and_not_a_gap():
    def broken(round, q):
        raise OSError("no room")

    study = dataclasses.replace(SMALL, methods=(Contender("broken", {"callback": broken}, (100,)),))
    with pytest.raises(RuntimeError, match="runs failed, the first with OSError: no room"):
        measuring.measure(study, 1, threads=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--seeds 0", "seeds must be"), ("--seeds 99999", "seeds must be"), ("--figure 1", "not allowed with")],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, flags, message):
    assert message in mistake(f"reproduce --frontier --out {tmp_path / 'new'} {flags}")
    assert not (tmp_path / "new").exists()


def test_climbing_finds_each_optimum_and_tries_nothing_twice():
    tried = []

    def error(key, schedule):
        if key == "decaying":
            return abs(math.log(schedule.scale / 40)) + abs(math.log(schedule.ceiling / 0.1))
        diverges = key == "hopeless" or (key == "wild" and schedule.rate > 0.002)
        return math.inf if diverges else abs(math.log(schedule.rate / (0.001 if key == "wild" else 0.07)))

    def errors(trials):
        tried.extend(trials)
        return [error(*trial) for trial in trials]

    starts = {"decaying": Decaying(5), **dict.fromkeys(("tame", "wild", "hopeless"), Constant(0.016))}
    best = climb(starts, errors)
    assert (best["decaying"], best["tame"], best["wild"]) == (
        Decaying(40, 1 / 8),
        Constant(0.064),
        Constant(0.001),
    )
    assert len(tried) == len(set(tried))


def test_climbing_leaps_over_ceilings_that_change_nothing():
    def errors(trials):
        return [abs(math.log(s.scale / 4)) / 10 if s.ceiling < 0.1 else 1 for _, s in trials]

    assert climb({0: Decaying(8)}, errors) == {0: Decaying(4, 1 / 64)}


def test_a_decaying_rate_follows_the_epochs_up_to_the_middle_of_each_round():
    np.testing.assert_allclose(Decaying(4).learning_rate(3, 1), [1, 4 / 5, 4 / 6])
    np.testing.assert_allclose(Decaying(4, 0.5).learning_rate(3, 3), [0.5, 0.5, 4 / 11])
