import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from cfrl.spaces import Encoding, describe, rebuild

FINITE = [
    (Discrete(3, start=-1), 3),
    (MultiDiscrete([2, 3], start=[5, -1]), 6),
    (MultiDiscrete([[2, 3], [1, 2]]), 12),
    (MultiBinary(3), 8),
    (Tuple([Discrete(4), Discrete(3, start=1), Discrete(2)]), 24),
    (Dict([("z", Box(-1, 1, (2,), np.int64)), ("a", Tuple([Discrete(2), MultiBinary(1)]))]), 36),
]
ENDLESS = [
    Box(-np.inf, np.float32([1, np.inf])),
    Dict(position=Box(-1, 1, (2, 2)), gear=Discrete(3, start=-1)),
    Tuple([Box(0, 255, (7, 7, 3), np.uint8), MultiDiscrete([2, 3])]),
]
ALL = [space for space, _ in FINITE] + ENDLESS


@pytest.mark.parametrize(("space", "count"), FINITE)
def test_each_element_has_a_number_of_its_own(space, count):
    encoding = Encoding(space)
    assert encoding.count == count
    elements = [encoding.element(number) for number in range(count)]
    assert all(element in space for element in elements)
    assert [encoding.number(element) for element in elements] == list(range(count))
    batch = encoding.elements(np.arange(count))
    assert [encoding.number(one) for one in iterate(batch_space(space, count), batch)] == list(range(count))


def test_numbers_are_those_of_ravel_multi_index():
    blackjack = Encoding(Tuple([Discrete(32), Discrete(11), Discrete(2)]))
    assert blackjack.number((14, 3, True)) == np.ravel_multi_index((14, 3, 1), (32, 11, 2))


@pytest.mark.parametrize("space", ALL)
def test_flattening_agrees_with_gymnasium(space):
    space.seed(0)
    encoding, elements = Encoding(space), [space.sample() for _ in range(5)]
    expected = np.array([spaces.flatten(space, element) for element in elements], np.float32)
    np.testing.assert_array_equal([encoding.flatten(element) for element in elements], expected)
    batch = concatenate(space, elements, create_empty_array(space, 5))
    np.testing.assert_array_equal(encoding.flatten_batch(batch, 5), expected)
    flat = spaces.flatten_space(space)
    np.testing.assert_array_equal(encoding.bounds, [flat.low, flat.high])
    assert (encoding.count is None) == any(space is other for other in ENDLESS)


@pytest.mark.parametrize("space", ALL)
def test_a_space_survives_json(space):
    again = rebuild(json.loads(json.dumps(describe(space), allow_nan=False)))
    assert again == space
    assert describe(again) == describe(space)  # a Dict's order decides the numbers, and == ignores it


@pytest.mark.parametrize("damaged", [None, {}, {"kind": "Discrete", "n": -1, "start": 0}, {"kind": "Graph"}])
def test_a_damaged_description_is_refused(damaged):
    with pytest.raises(ValueError, match="describes no space"):
        rebuild(damaged)


@pytest.mark.parametrize("wrong", [(4, 1, 0), (0, 0, 0), (0, 1), (0.5, 1, 0), "abc", 3, None])
def test_what_is_not_in_the_space_is_refused(wrong):
    encoding = Encoding(FINITE[4][0], "the observation")
    for translate in (encoding.number, encoding.flatten):
        with pytest.raises(ValueError, match="the observation must be in Tuple"):
            translate(wrong)


def test_the_mask_is_no_part_of_the_state():
    encoding = Encoding(Dict(observation=Discrete(3), action_mask=MultiBinary(2)))
    observation = {"observation": 2, "action_mask": [0, 1]}
    assert (encoding.count, encoding.number(observation)) == (3, 2)
    assert encoding.flatten(observation).tolist() == [0, 0, 1]
    assert encoding.mask(observation, {}) == [0, 1]
    assert Encoding(Discrete(3)).mask(2, {"action_mask": [1, 0]}) == [1, 0]
    assert Encoding(Discrete(3)).mask(2, {}) is None


@pytest.mark.parametrize(
    "mask", [(np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1], np.array([[0, 0, 0], [1, 0, 1]])]
)
def test_masks_of_actions_with_several_integers(mask):
    assert Encoding(MultiDiscrete([2, 3])).allowed(mask).tolist() == [0, 0, 0, 1, 0, 1]


def test_a_mask_of_another_length_is_refused():
    with pytest.raises(ValueError, match="action_mask must have a flag for each action"):
        Encoding(Discrete(3)).allowed([1, 0])


def test_texts_are_told_apart_by_their_words():
    encoding = Encoding(Dict(mission=Text(40)))
    red, blue = (encoding.flatten({"mission": f"go to the {colour} ball"}) for colour in ("red", "blue"))
    assert red.sum() == blue.sum() == 5
    assert (red != blue).any()


def test_a_space_without_a_fixed_size_is_refused():
    with pytest.raises(ValueError, match="Sequence space"):
        Encoding(Tuple([Discrete(2), spaces.Sequence(Discrete(2))]))
