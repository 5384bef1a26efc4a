import gymnasium
import pytest

from gym_noisygrid import NoisyGridEnv, generate_maze
from gym_noisygrid.discount import steps_to_goal


@pytest.mark.parametrize(
    ("name", "discount"), [("5x5", 0.8), ("5x5w", 0.8), ("6x6w", 0.8), ("11x11", 0.95), ("17x17w", 0.969)]
)
def test_the_maps_state_their_discount(name, discount):
    assert gymnasium.make(f"NoisyGrid-{name}-v0").metadata["discount"] == discount
    assert "discount" not in NoisyGridEnv.metadata


@pytest.mark.parametrize(
    ("layout", "steps"),
    [
        (["S#G", ".#.", "..."], 6),
        (["SHG", "..."], 4),
        (["G.S....S"], 7),
        (["S.G......G"], 2),
        (generate_maze(31, 31, seed=4), 100),
    ],
)
def test_steps_go_round_walls_and_holes_from_the_farthest_start(layout, steps):
    assert steps_to_goal(NoisyGridEnv(layout).dynamics.layout) == steps


def test_a_start_that_reaches_no_goal_does_not_count():
    with pytest.warns(UserWarning, match="goal"):
        assert NoisyGridEnv(["S#" + "." * 30 + "SG"]).metadata["discount"] == 0.8
