"""A sweep as a table, as text, as a CSV file and as a figure."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from runs import Simulated, grid

import cfrl
from cfrl.compressors import Function, TopK
from cfrl.experiments.latex import column_cells
from cfrl.results.plots.style import COLOURS

ENV = "NoisyGrid-5x5-v0"
QUICK = {"rounds": 30, "agents": 3, "learning_rate": 0.1, "threads": 1}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def study():
    return cfrl.sweep(ENV, [{}, {"compressor": "topk", "k": [20, 50]}], **QUICK)


def legend(axes):
    [only] = filter(None, [*axes.figure.legends, *(each.get_legend() for each in axes.figure.axes)])
    return [text.get_text() for text in only.get_texts()]


def test_a_row_for_each_run(study):
    frame = study.to_frame()
    assert len(frame) == len(study) == 9
    assert list(frame.k.dropna()) == [20] * 3 + [50] * 3
    assert frame.k.dtype == "Int64"
    assert list(frame.seed) == [0, 1, 2] * 3
    assert list(frame.rmse) == [result.rmse[-1] for result in study.results]
    assert list(frame.uplink_bits[::3]) == [30 * 3200, 30 * 20 * 39, 30 * 50 * 39]
    assert set(frame.env) == {ENV}
    assert "bits_to_target" not in frame


def test_the_bits_to_reach_an_error():
    loop = cfrl.MDP.from_arrays([[[1]]], [1])  # each round halves the error: 2, 1, 0.5, ...
    study = cfrl.sweep(loop, {}, seeds=1, gamma=0.5, learning_rate=1, server_rate=1, local_epochs=1, rounds=5)
    for target, rounds in {3: 0, 0.5: 2, 0.4: 3, 0.01: np.nan}.items():
        found = study.to_frame(target).loc[0, ["rounds_to_target", "bits_to_target"]]
        np.testing.assert_array_equal(found.astype(float), [rounds, 32 * rounds])
    with pytest.raises(ValueError, match="target must be"):
        study.to_frame(-1)


def test_the_target_can_be_the_largest_error(study):
    first = study.to_frame(0.5, "max_error").rounds_to_target[0]
    assert first == np.flatnonzero(study.results[0].max_error <= 0.5)[0] > 0


def test_it_prints_a_line_for_each_combination(study):
    title, *lines = repr(study).splitlines()
    assert title == "Sweep of 9 runs: 9 finished"
    assert lines[1].split()[:4] == ["topk,", "k=20", "RMSE", f"{study.to_frame().rmse[3:6].mean():.3g}"]
    assert len(lines) == 3


@pytest.mark.parametrize(
    ("values", "texts"),
    [([1 / 3, 0.1 + 0.2], "0.3333 0.3"), ([1e-13, 2e-13], "1e-13 2e-13"), ([0.5, 0.500001], "0.5 0.500001")],
)
def test_numbers_in_labels_are_short_and_stay_apart(values, texts):
    lines = repr(cfrl.sweep(ENV, {"gamma": values}, seeds=1, **QUICK)).splitlines()[1:]
    assert [line.split()[0] for line in lines] == [f"gamma={text}" for text in texts.split()]


def test_csv_keeps_numbers_whole_and_text_as_text(tmp_path):
    names = ["=SUM(A1)", "+1", "-1", "@x", "007", 'a,"b"']
    for name in names:
        (tmp_path / name).write_text("S.G")
    study = cfrl.sweep(None, {"env": [tmp_path / name for name in names]}, seeds=1, **QUICK)
    study.to_csv(tmp_path / "runs.csv", target=0.2)
    with (tmp_path / "runs.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["env"] for row in rows] == ["'=SUM(A1)", "'+1", "'-1", "'@x", "007", 'a,"b"']
    assert [float(row["rmse"]) for row in rows] == list(study.to_frame().rmse)
    assert '\n"007",' in (tmp_path / "runs.csv").read_text()
    assert list(pd.read_csv(tmp_path / "runs.csv")) == list(study.to_frame(0.2))


@pytest.mark.parametrize("x", ["rounds", "bits"])
def test_the_figure_shows_the_mean_in_a_band(study, x):
    [axes] = study.plot(x).axes
    assert legend(axes) == ["no compression", "topk, k=20", "topk, k=50"]
    assert [line.get_color() for line in axes.lines] == list(COLOURS[:3])
    errors = np.array([result.rmse for result in study.results[3:6]])
    np.testing.assert_allclose(
        axes.lines[1].get_xydata().T, [np.arange(31) * (1 if x == "rounds" else 780), errors.mean(axis=0)]
    )
    band = axes.collections[1].get_paths()[0].vertices[:, 1]
    margin = 4.302653 * errors.std(axis=0, ddof=1) / np.sqrt(3)  # Student's t, at two degrees of freedom
    factor = np.exp(margin / errors.mean(axis=0))  # the interval of the mean's logarithm
    for edge in (errors.mean(axis=0) / factor, errors.mean(axis=0) * factor):
        assert np.abs(band[:, None] - edge).min(axis=0).max() < 1e-7
    assert axes.get_legend().get_title().get_text() == "mean of 3 seeds, 95% confidence band"


def test_the_users_axes_get_every_curve_and_keep_their_own(study):
    figure, (left, right) = pyplot.subplots(1, 2)
    right.plot([0, 1e6], [1e-4, 1e-4], label="a bound")
    assert study.plot("total_bits", ax=right) is figure
    assert (pyplot.get_fignums(), len(left.lines)) == ([figure.number], 0)
    assert legend(right) == ["a bound", "no compression", "topk, k=20", "topk, k=50"]
    assert right.lines[2].get_xdata()[-1] == 30 * (780 + 3200)
    assert right.get_ylim()[0] <= 1e-4
    cfrl.sweep(None, {"env": [ENV, "FrozenLake-v1"]}, seeds=1, gamma=0.8, **QUICK).plot(ax=left)
    assert [line.get_label() for line in left.lines] == [ENV, "FrozenLake-v1"]


def test_a_figure_for_one_column_holds_its_legend_and_has_no_type_3_font(study, tmp_path):
    figure = study.plot(size="column")
    figure.savefig(tmp_path / "a.pdf")
    assert figure.get_figwidth() == 3.25
    box = figure.get_tightbbox()
    assert (box.x0 >= 0, box.x1 <= 3.25) == (True, True)
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert (pyplot.rcParams["pdf.fonttype"], pyplot.rcParams["font.size"]) == (3, 10)


@pytest.mark.parametrize("keywords", [{"ax": [1]}, {"size": "tiny"}, {"size": (0, 2)}, {"y": "returns"}])
def test_a_wrong_argument_is_named_and_opens_no_figure(study, keywords):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(keywords))}"):
        study.plot(**keywords)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("values", "cell"),
    [
        ([1, 2, 3], r"$2.0 \pm 2.5$"),
        ([0.0101, 0.0102, np.nan], r"$0.01015 \pm 0.00064$ (2 of 3)"),
        ([2e6, 2e6], r"$2.00 \times 10^{6}$"),
        ([1.0e-5, 1.1e-5, 1.2e-5], r"$(1.10 \pm 0.25) \times 10^{-5}$"),
        ([-784], "$-784$"),
        ([0, 0], "$0.00$"),
        ([np.nan], "--"),
    ],
)
def test_a_cell_is_the_mean_and_the_margin_of_its_interval(values, cell):
    assert column_cells([values]) == [cell]


@pytest.mark.parametrize(
    ("rows", "cells"),
    [
        ([[12.0], [0.5], [np.nan]], ["$12.000$", "$0.500$", "--"]),
        ([[2e6], [3e4]], [r"$2.0000 \times 10^{6}$", r"$0.0300 \times 10^{6}$"]),
        ([[1, 2, 3], [5, 5, 5]], [r"$2.00 \pm 2.48$", r"$5.00 \pm 0.00$"]),
        ([[2e6], [3]], [r"$2.00 \times 10^{6}$", r"$3.00 \times 10^{0}$"]),
    ],
)
def test_a_column_has_one_number_format(rows, cells):
    assert column_cells(rows) == cells


def test_latex_spells_greek_letters_so_that_pdflatex_takes_them(study):
    text = study.to_latex(labels=lambda settings: f"ε ≤ 3, {settings}")
    assert text.isascii()
    assert r"$\varepsilon$ $\leq$ 3" in text


def test_latex_has_a_row_for_each_combination_and_keeps_users_text_as_text(study, tmp_path):
    text = study.to_latex(tmp_path / "a.tex", columns=["rmse", "uplink_bits"])
    errors = column_cells(study.to_frame().rmse.to_numpy().reshape(3, 3))
    assert rf"topk, k=20 & {errors[1]} & $23400$ \\" in text.splitlines()
    assert (tmp_path / "a.tex").read_text() == text
    with pytest.raises(ValueError, match="columns must be"):
        study.to_latex(columns=["gamma"])

    (path := tmp_path / r"[a]_5% & \input{b}#$~^").write_text("S.G")
    row = cfrl.sweep(path, {}, seeds=1, **QUICK).to_latex().splitlines()[4]
    assert row.startswith(
        r"{[}a{]}\_5\% \& \textbackslash{}input\{b\}\#\$\textasciitilde{}\textasciicircum{} &"
    )


def test_each_environment_has_a_panel_and_unknown_errors_give_way_to_the_update():
    envs = [grid(), grid(slip=0.2), Simulated()]
    study = cfrl.sweep(None, {"env": envs, "gamma": [0.5, 0.6]}, seeds=1, **QUICK)
    panels = study.plot().axes
    assert [axes.get_title() for axes in panels] == [envs[0].name, f"{envs[0].name} #2", "Simulated"]
    assert [axes.get_ylabel() for axes in panels] == ["RMSE", "RMSE", "size of the update (RMS)"]
    assert all(legend(axes) == ["gamma=0.5", "gamma=0.6"] for axes in panels)
    assert study.to_frame(0.1).rmse.isna().tolist() == [False] * 4 + [True] * 2
    with pytest.raises(ValueError, match="q_star="):
        study.plot(y="rmse")


def test_users_compressors_are_told_apart_and_their_names_stay_text():
    def named(v):
        return v

    named.__name__ = r"$\nonsense$"
    compressors = [Function(lambda v: v, 9), Function(lambda v: v / 2, 9), Function(named, 9), TopK(5)]
    figure = cfrl.sweep(ENV, {"compressor": compressors}, seeds=1, **QUICK).plot("bits")
    figure.draw_without_rendering()
    assert legend(figure.axes[0]) == [
        "Function(<lambda>, bits=9)",
        "Function(<lambda>, bits=9) #2",
        r"Function(\$\nonsense\$, bits=9)",
        "topk, k=5",
    ]


def test_a_blow_up_is_named_and_does_not_flatten_the_other_curves():
    compressors = ["none", Function(lambda v: -9 * v, 9), Function(lambda v: v[:1], 9)]
    [axes] = cfrl.sweep(ENV, {"compressor": compressors}, seeds=2, **QUICK).plot().axes
    assert [text.partition(" (")[2] for text in legend(axes)] == ["", "2 of 2 diverged)", "2 of 2 failed)"]
    assert axes.get_ylim()[1] < 100 < axes.lines[1].get_ydata().max()


def test_no_two_curves_look_the_same():
    [axes] = cfrl.sweep(ENV, {"agents": range(1, 33)}, seeds=1, rounds=1).plot().axes
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 32
    assert len({(line.get_marker(), line.get_linestyle()) for line in axes.lines}) == 32  # in grey too
    with pytest.raises(ValueError, match="32 curves"):
        cfrl.sweep(ENV, {"agents": range(1, 34)}, seeds=1, rounds=1).plot()


def test_single_points_differ_without_colour_and_hide_no_other():
    [axes] = cfrl.sweep(ENV, {"agents": range(1, 33), "rounds": 1}, seeds=1).plot(y="value").axes
    assert len({(line.get_marker(), line.get_fillstyle()) for line in axes.lines}) == 32
    assert {line.get_fillstyle() for line in axes.lines[:8]} == {"none"}


def test_three_environments_stand_in_a_row_above_the_legend_and_side_by_side_in_the_table():
    envs = {"env": ["Garnet", "RandomMDP", "WindyCliff"]}
    study = cfrl.sweep(None, [envs | {"gamma": 0.5}, envs | {"gamma": 0.6}], seeds=1, **QUICK)
    (figure := study.plot()).draw_without_rendering()
    assert {axes.get_subplotspec().rowspan.start for axes in figure.axes} == {0}
    assert figure.legends[0].get_window_extent().y1 <= figure.axes[0].get_tightbbox().y0
    head, figures, _, *rows = study.to_latex().splitlines()[2:7]
    assert re.findall(r"\{c\}\{(\w+)\}", head) == envs["env"]
    assert figures.count("value & optimal value") == 3
    assert [row.partition(" &")[0] for row in rows] == ["gamma=0.5", "gamma=0.6"]
    assert float(rows[1].split("$")[5]) == pytest.approx(study.results[4].value, rel=0.01)


def test_returns_are_tabulated_and_drawn_where_episodes_ended():
    study = cfrl.sweep("CartPole-v1", {"algorithm": "linear"}, seeds=2, rounds=4, agents=2, threads=1)
    for result, returns in zip(study.results, ([10, np.nan, 30, 40], [20, np.nan, np.nan, 60]), strict=True):
        result.returns[1:] = returns
    [axes] = study.plot("samples").axes
    samples = np.mean([result.samples for result in study.results], axis=0)
    assert axes.lines[0].get_xydata().T.tolist() == [list(samples[[1, 3, 4]]), [15, 30, 50]]
    assert (axes.get_ylabel(), axes.get_yscale()) == ("mean return", "linear")
    assert list(study.to_frame().returns) == [40, 60]
    assert "return 50 (40 to 60)" in repr(study)
    assert r"$50 \pm 127$" in study.to_latex()
    assert [line.get_label() for line in study.results[0].plot().axes[0].lines][:2] == ["exploring", "greedy"]
