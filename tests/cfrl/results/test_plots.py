"""What a result's figure shows."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.quiver import Quiver
from results import result_without_q_star, small_result
from runs import grid, open_grid

import cfrl
from cfrl.results.plots.grid import plot_values
from gym_noisygrid import generate_maze


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def curves(axes):
    return {line.get_label(): line.get_xydata().T.tolist() for line in axes.lines}


def arrows(axes):
    """Return the direction (down, right) of the arrow in each (row, column)."""
    found = [child for child in axes.collections if isinstance(child, Quiver)]
    return {
        (row, column): (np.sign(down), np.sign(right))
        for quiver in found
        for row, column, down, right in zip(quiver.Y, quiver.X, quiver.V, quiver.U, strict=True)
    }


def test_bits_at_an_even_pace_are_a_second_scale_and_not_a_second_panel():
    by_round = (figure := small_result(layout=None).plot()).axes[0]
    figure.draw_without_rendering()
    rmse, largest = [0.5, 0.375, 0.25], [1, 0.875, 0.75]
    assert curves(by_round) == {"RMSE": [[0, 1, 2], rmse], "largest error": [[0, 1, 2], largest]}
    assert (len(figure.axes), by_round.get_xlabel(), by_round.get_yscale()) == (1, "round", "log")
    np.testing.assert_allclose(by_round.child_axes[0].get_xlim(), np.multiply(by_round.get_xlim(), 72 + 384))


def test_bits_at_an_uneven_pace_have_their_own_panel():
    _, by_bits = small_result(layout=None, downlink_bits=np.array([0.0, 384, 400])).plot().axes
    assert curves(by_bits)["RMSE"] == [[0, 456, 544], [0.5, 0.375, 0.25]]
    assert by_bits.get_xlabel() == "bits per agent, up and down"


def test_runs_share_the_users_axes_and_differ_without_colour():
    figure, (left, right) = pyplot.subplots(1, 2)
    assert small_result().plot(ax=left) is figure
    small_result({"k": 3}).plot(y="max_error", ax=left)
    small_result().plot(y="map", ax=right)
    assert [ys for _, ys in curves(left).values()] == [[0.5, 0.375, 0.25], [1, 0.875, 0.75]]
    assert left.lines[0].get_linestyle() != left.lines[1].get_linestyle()
    assert (len(arrows(right)), pyplot.get_fignums()) == (2, [figure.number])


@pytest.mark.parametrize("side", [21, 51])
def test_the_values_of_a_long_maze_can_be_told_apart(side):
    mdp = grid(generate_maze(side, side, seed=0))
    axes = plot_values(cfrl.solve(mdp, 0.8), mdp.layout, "").axes[0]
    shades = axes.images[-1].norm(axes.images[-1].get_array()).compressed()
    assert np.histogram(shades, 4, (0, 1))[0].min() > len(shades) / 8
    if side > 48:  # too fine for arrows
        assert axes.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 0], [side - 1, side - 1]]


def test_without_q_star_or_a_grid_there_is_only_the_size_of_the_updates():
    [by_round] = result_without_q_star().plot().axes
    assert curves(by_round) == {"size of the update (RMS)": [[1, 2], [0.25, 0.125]]}


def test_a_grid_shows_the_learned_values_and_actions():
    axes = small_result().plot().axes[1]
    assert axes.images[-1].get_array().tolist() == [[0.5, 0.75, None]]
    assert arrows(axes) == {(0, 0): (0, 1), (0, 1): (0, -1)}


def test_arrows_lead_round_a_wall_to_the_goal_and_row_zero_is_on_top():
    mdp = grid(["S#G", "...", "H#."])
    axes = plot_values(cfrl.solve(mdp), mdp.layout, "title").axes[0]
    down, right, up = (1, 0), (0, 1), (-1, 0)
    assert arrows(axes) == {(0, 0): down, (1, 0): right, (1, 1): right, (1, 2): up, (2, 2): up}
    assert axes.yaxis_inverted()
    assert axes.collections[0].angles == "xy"  # so the arrows follow that axis
    assert [(text.get_text(), text.get_position()) for text in axes.texts] == [("G", (2, 0))]


def test_a_large_map_has_colours_and_no_arrows():
    axes = cfrl.run(open_grid(60), rounds=1, agents=1).plot().axes[1]
    assert (axes.images[-1].get_array().shape, arrows(axes)) == ((60, 60), {})


def test_the_legend_covers_no_curve_and_a_long_title_stays_inside():
    figure = small_result(name="a map with a long name, " * 8).plot()
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().y1 <= figure.axes[0].get_tightbbox().y0
    assert figure.texts[0].get_window_extent().width <= figure.bbox.width


def test_a_name_is_shown_as_typed():
    figure, picture = small_result(name=r"$5 \oops{ or $6").plot(), io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    assert r"$5 \oops{ or $6: compfedrl, topk k=2 with error feedback, 4 agents" in picture.getvalue()


@pytest.mark.parametrize("kind", ["no error", "no rounds", "huge"])
def test_extreme_results_draw_without_a_warning(kind):
    names = ("rmse", "max_error", "update_size", "uplink_bits", "downlink_bits", "samples")
    changes = {
        "no error": {"q": np.zeros((3, 4), np.float32), **dict.fromkeys(names, np.zeros(3))},
        "no rounds": dict.fromkeys(names, np.ones(1)),
        "huge": {"q": np.float32([[3e38] * 4, [-3e38] * 4, [0] * 4]), "rmse": np.array([0, 1e-3, 3e38])},
    }
    small_result(**changes[kind]).plot().savefig(io.BytesIO(), format="png", dpi=30)
