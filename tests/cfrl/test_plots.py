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


def test_the_error_against_rounds_and_against_bits():
    by_round, by_bits, *_ = small_result().plot().axes
    rmse, largest = [0.5, 0.375, 0.25], [1, 0.875, 0.75]
    assert curves(by_round) == {"RMSE": [[0, 1, 2], rmse], "largest error": [[0, 1, 2], largest]}
    assert curves(by_bits) == {"RMSE": [[0, 72, 144], rmse], "largest error": [[0, 72, 144], largest]}
    assert (by_round.get_xlabel(), by_bits.get_xlabel()) == ("round", "uplink bits per agent")
    assert by_round.get_yscale() == by_bits.get_yscale() == "log"


def test_without_q_star_or_a_grid_there_is_only_the_size_of_the_updates():
    by_round, _ = result_without_q_star().plot().axes
    assert curves(by_round) == {"size of the update (RMS)": [[1, 2], [0.25, 0.125]]}


def test_a_grid_shows_the_learned_values_and_actions():
    axes = small_result().plot().axes[2]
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
    axes = cfrl.run(open_grid(60), rounds=1, agents=1).plot().axes[2]
    assert (axes.images[-1].get_array().shape, arrows(axes)) == ((60, 60), {})


def test_the_legend_covers_no_curve_and_a_long_title_stays_inside():
    figure = small_result(name="a map with a long name, " * 8).plot()
    figure.draw_without_rendering()
    assert figure.axes[0].get_legend().get_window_extent().y0 >= figure.axes[0].get_window_extent().y1 - 1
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
