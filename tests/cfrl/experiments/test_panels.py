"""A sweep's figures against any setting, with baselines, metrics and the user's own labels."""

from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from matplotlib import pyplot

import cfrl

ENV = "NoisyGrid-5x5-v0"
SLIPS = [gymnasium.make("NoisyGrid-5x5w-v0", slip=slip) for slip in (0, 0.8)]
QUICK = {"gamma": 0.8, "rounds": 30, "learning_rate": 0.1, "local_epochs": 4, "threads": 1}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def curves(figure):
    return {line.get_label(): line.get_xydata().T for line in figure.axes[0].lines}


@pytest.fixture(scope="module")
def by_agents():
    return cfrl.sweep(ENV, {"agents": [16, 1, 4]}, algorithm="speedy", samples=400, gamma=0.8, threads=1)


def test_the_error_against_the_agents_follows_the_line_of_linear_speed_up(by_agents):
    figure = by_agents.plot("agents")
    (agents, errors), (_, line) = curves(figure).values()
    assert agents.tolist() == [1, 4, 16]
    np.testing.assert_allclose(errors, by_agents.to_frame().groupby("agents").rmse.mean())
    np.testing.assert_allclose(line, np.cbrt(8 * np.prod(errors)) / np.array([1, 2, 4]))
    np.testing.assert_allclose(errors, line, rtol=0.4)
    assert (figure.axes[0].get_xscale(), figure.axes[0].get_yscale()) == ("log", "log")


def test_any_column_stands_against_any_setting():
    grid = {"env_kwargs": [{"slip": 0.0}, {"slip": 0.3}], "compressor": ["none", "sign"]}
    study = cfrl.sweep(ENV, grid, seeds=1, agents=2, **QUICK)
    frame = study.to_frame()
    drawn = curves(study.plot("slip", "total_bits"))
    assert drawn["sign"].tolist() == [[0, 0.3], frame.total_bits[frame.compressor == "sign"].tolist()]
    [axes] = study.plot("compressor", "max_error").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["none", "sign"]
    assert [line.get_label() for line in axes.lines] == ["slip=0.0", "slip=0.3"]


@pytest.mark.parametrize("keywords", [{"x": "agent"}, {"y": "rsme"}, {"labels": ["a", "b"]}, {"labels": "a"}])
def test_a_wrong_axis_or_label_is_named(by_agents, keywords):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(keywords))}"):
        by_agents.plot(**keywords)


@pytest.mark.parametrize(
    "labels",
    [["16", "1", "4"], {f"agents={n}": str(n) for n in (16, 1, 4)}, lambda settings: settings["agents"]],
)
def test_curves_and_rows_take_the_users_names(by_agents, labels):
    assert list(curves(by_agents.plot(labels=labels))) == ["16", "1", "4"]
    rows = by_agents.to_latex(labels=labels).splitlines()[4:7]
    assert [row.partition(" &")[0] for row in rows] == ["16", "1", "4"]


def test_the_value_is_drawn_along_the_run_also_from_a_folder(tmp_path):
    for reused in (0, 1):
        study = cfrl.sweep(SLIPS, {}, seeds=1, out=tmp_path, **QUICK)
        [(samples, values)] = curves(study.plot("samples", "value")).values()
        assert study.reused == reused
        assert (len(values), samples[7]) == (26, study.results[0].samples[7])
        after_seven = cfrl.run(SLIPS, seed=0, **QUICK | {"rounds": 7})
        assert values[7] == pytest.approx(cfrl.evaluate(SLIPS, after_seven).by_agent.mean())


def test_metrics_are_columns_and_curves_and_an_edit_runs_again(tmp_path):
    def sweep(metric):
        return cfrl.sweep(ENV, {}, seeds=2, out=tmp_path, agents=2, metrics={"$top": metric}, **QUICK)

    study = sweep(lambda result: result.q.max())
    tops = [result.q.max() for result in study.results]
    assert study.to_frame()["$top"].tolist() == tops
    figure = study.plot("total_bits", "$top")
    assert figure.axes[0].lines[0].get_ydata()[-1] == pytest.approx(np.mean(tops))
    assert figure.axes[0].get_ylabel() == r"\$top"
    assert r"\$top" in study.to_latex(columns=["$top"])
    assert sweep(lambda result: result.q.min()).reused == 0


def test_the_baselines_have_the_federations_samples():
    links = {"compressor": ["none", "sign"]}
    study = cfrl.sweep(SLIPS, links, seeds=2, baselines=["alone", "pooled", "optimum"], **QUICK)
    frame = study.to_frame()
    assert frame.baseline.fillna("").tolist() == [""] * 4 + ["alone"] * 4 + ["pooled"] * 2
    assert set(frame.samples_drawn) == {30 * 4 * 100}
    assert frame.total_bits.isna().tolist() == [False] * 4 + [True] * 6
    assert frame.agent.dropna().tolist() == [0, 1, 0, 1]
    by_itself = cfrl.run(SLIPS[1], agents=1, seed=0, **QUICK)
    np.testing.assert_array_equal(study.results[5].q, by_itself.q)

    drawn = curves(study.plot("total_bits", "value"))
    assert list(drawn) == ["no compression", "sign", "each agent alone", "all data pooled", "optimum"]
    assert drawn["each agent alone"][1, 0] == pytest.approx(frame.value[4:8].mean())
    assert drawn["optimum"][1, 0] == pytest.approx(frame.optimal_value[0])
    assert "each agent alone &" in study.to_latex()
    with pytest.raises(ValueError, match="baselines"):
        cfrl.sweep(ENV, {}, baselines=["lonely"])


def test_baselines_that_differ_by_derived_defaults_are_named_after_their_federations():
    links = [{"compressor": "none"}, {"compressor": "topk", "k": 5}]
    study = cfrl.sweep(ENV, links, seeds=1, agents=2, gamma=0.8, baselines=["pooled"], threads=1)
    assert list(curves(study.plot("round", "rmse")))[2:] == [
        "all data pooled, as for no compression",
        "all data pooled, as for topk, k=5",
    ]


def test_a_benchmarks_instance_follows_the_seed_unless_it_is_given():
    def optima(**keywords):
        return cfrl.sweep("Garnet", {}, seeds=2, agents=2, **QUICK, **keywords).to_frame().optimal_value

    second = cfrl.run(cfrl.benchmark("Garnet", agents=2, seed=1), **QUICK).optimal_value
    assert optima()[0] != optima()[1] == second
    assert optima(env_kwargs={"seed": 1}).tolist() == [second, second]


def test_with_noisy_rewards_one_agent_does_worse_than_the_federation():
    noisy = {"noise_std": 5, "heterogeneity": 0}
    keywords = {"algorithm": "speedy", "samples": 100, "gamma": 0.8, "agents": 25, "threads": 1}
    frame = cfrl.sweep("Garnet", {}, seeds=2, env_kwargs=noisy, baselines="alone", **keywords).to_frame()
    losses = 1 - frame.value / frame.optimal_value
    assert losses[:2].max() < 0.04 < 0.08 < losses[2:].min()


@dataclass(frozen=True)
class TwoDraws(cfrl.Algorithm):
    def local(self, q, agents):
        return 0.1 * ((agents.sample().bellman(q) + agents.sample().bellman(q)) / 2 - q)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_pooled_baseline_of_a_users_algorithm_solves_for_the_samples_that_it_drew(threads):
    keywords = {"algorithm": TwoDraws(), "agents": 3, "rounds": 20, "threads": threads}
    federated, pooled = cfrl.sweep(ENV, {}, seeds=1, baselines=["pooled"], **keywords).results
    np.testing.assert_array_equal(pooled.q, cfrl.run(ENV, "pooled", agents=3, samples=40, seed=0).q)
    assert pooled.rmse[-1] < federated.rmse[-1]
