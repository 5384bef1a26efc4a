import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cython_ext.integers import decode, dither, encode, nearest

numbers = st.one_of(st.just(0.0), st.floats(-5, 5), st.floats(-1e9, 1e9), st.floats(-(2.0**399), 2.0**399))
lists = st.lists(numbers, max_size=40).map(lambda values: nearest(np.array(values, float)))


def packed(digits):
    """Return the payload of these bits, written in the order in which they are sent."""
    digits = digits.replace(" ", "")
    return int(digits[::-1], 2).to_bytes((len(digits) + 7) // 8, "little"), len(digits)


@pytest.mark.parametrize(
    ("values", "digits"),
    [
        ([0, 1, -1, 0, 0, 5], "0 1  1  01 0  01 1  1  1  0001 100"),  # dense, usual length 0
        ([0] * 20 + [-3] + [0] * 9, "1 010 010  00001 1010 1 11"),  # sparse: one number, after a gap of 21
        ([0] * 1000, "1 1"),
    ],
)
def test_the_bits_are_those_of_the_documented_format(values, digits):
    assert encode(np.array(values, float)) == packed(digits)
    assert decode(*packed(digits), len(values))[0].tolist() == values


@given(st.lists(lists, max_size=3))
def test_lists_come_back_from_exactly_the_bits_counted(arrays):
    data, bits = encode(*arrays)
    assert len(data) == (bits + 7) // 8
    for sent, received in zip(arrays, decode(data, bits, *map(len, arrays)), strict=True):
        np.testing.assert_array_equal(received, sent)


@given(lists.filter(len), st.integers(1, 9), st.booleans())
def test_a_stream_that_is_cut_or_goes_on_is_refused(values, change, longer):
    data, bits = encode(values)
    other = bits + change if longer else max(bits - change, 0)
    stream = (int.from_bytes(data, "little") % 2**other).to_bytes((other + 7) // 8, "little")
    with pytest.raises(ValueError, match="goes on after" if longer else r"ends too soon|out of range"):
        decode(stream, other, len(values))


@settings(max_examples=600)
@given(st.binary(max_size=24), st.integers(0, 7), st.integers(0, 12))
@example(bytes(24), 0, 3)
def test_any_bytes_are_refused_or_give_whole_numbers(data, spare, count):
    # Random bytes seldom end where their numbers do, so every prefix is tried.
    whole = int.from_bytes(data, "little")
    for bits in range(max(8 * len(data) - spare, 0) + 1):
        try:
            (values,) = decode((whole % 2**bits).to_bytes((bits + 7) // 8, "little"), bits, count)
        except ValueError:
            continue
        assert np.isfinite(values).all()
        np.testing.assert_array_equal(nearest(values), values)
        assert encode(values)[1] <= bits + 2 * count


@pytest.mark.parametrize(
    ("payload", "count", "message"),
    [
        ((b"\x03", 9), 1, "cannot hold"),
        ((b"\x03\x00", 2), 1, "cannot hold"),
        ((b"", -1), 0, "cannot hold"),
        ((b"\x83", 2), 1, "goes on after"),  # a bit set in the filling
        (packed("1 00100"), 2, "out of range"),  # three numbers of two
        (packed("1 010 1 011 1 0"), 2, "out of range"),  # the third place of two
        (packed("0 1 000000 000000001 11111111"), 1, "516 binary digits"),
    ],
)
def test_malformed_streams_are_refused(payload, count, message):
    with pytest.raises(ValueError, match=message):
        decode(*payload, count)


@pytest.mark.parametrize("value", [0.5, 1.5, 2.25, 1e-310, 2.0**26 + 1, 2.0**400, np.inf, np.nan])
def test_a_number_that_would_not_come_back_is_refused(value):
    with pytest.raises(ValueError, match="cannot carry"):
        encode(np.array([value]))


@given(numbers)
def test_nearest_rounds_to_a_whole_number_of_26_binary_digits(value):
    (rounded,) = nearest(np.array([value]))
    assert rounded == round(rounded)
    assert abs(rounded - value) <= max(0.5, abs(value) * 2.0**-26)


@pytest.mark.parametrize("deviation", [1, 30, 1e6])
def test_normal_numbers_of_any_size_cost_little_more_than_their_entropy(deviation):
    values = nearest(np.random.default_rng(0).normal(0, deviation, 5000))
    entropy = np.log2(2 * np.pi * np.e * (deviation**2 + 1 / 12)) / 2
    assert encode(values)[1] / len(values) < entropy + 0.6


def test_dither_is_uniform_and_independent_and_fixed_by_its_key():
    one, other = dither((1, 2), 100_003), dither((1, 3), 100_003)
    np.testing.assert_array_equal(dither((1, 2), 11), one[:11])
    assert np.abs(one).max() < 0.5
    assert np.abs(np.sort(one) - np.linspace(-0.5, 0.5, len(one))).max() < 0.01
    for pair in [(one, other), *((one[lag:], one[:-lag]) for lag in (1, 4, 8))]:
        assert abs(np.corrcoef(*pair)[0, 1]) < 0.02
