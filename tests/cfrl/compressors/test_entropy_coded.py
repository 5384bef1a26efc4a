"""The two formats of variable length: rounding's range code, and QSGD's Elias code."""

import struct
from fractions import Fraction

import numpy as np
import pytest

import cfrl
from cfrl.compressors import QSGD, Rounding

SHAPES = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "heavy": lambda rng, size: rng.standard_t(3, size),
    "skewed": lambda rng, size: 100 + rng.exponential(1, size),
    "sparse": lambda rng, size: rng.standard_normal(size) * (rng.random(size) < 0.02),
    "two values": lambda rng, size: 1.0 * (rng.random(size) < 0.3),
    "sorted": lambda rng, size: np.sort(rng.standard_normal(size)),
}


def packed(floats, digits):
    """Return a payload of float32 values and then single bits, written in the order of sending."""
    digits = digits.replace(" ", "")
    data = int(digits[::-1] or "0", 2).to_bytes((len(digits) + 7) // 8, "little")
    return struct.pack(f"<{len(floats)}f", *floats) + data, 32 * len(floats) + len(digits)


def test_rounding_takes_out_the_median_and_rounds_to_the_nearest_level():
    assert Rounding(3)([10, 16, 7.2, 10.9, 9]).tolist() == [10, 16, 8, 10, 10]
    assert Rounding(1)([0, 1, 3, 10]).tolist() == [2, 2, 2, 10]
    assert Rounding().encode([7] * 1000) == packed([7, 0], "")


def test_roundings_format_is_as_documented():
    # The levels 0, 1, 0, 0, 0 have the counts 0, 4, 1, the roots 0, 2, 1 and so the weights 0, 4, 1.
    table = "1 1  001 00  01 00"
    low = Fraction(4, 5) * Fraction(4, 5)
    width = Fraction(4, 5) ** 4 / 5
    assert Fraction(1, 16) < width < Fraction(1, 8)
    assert Fraction(0b10100, 32) < low <= Fraction(0b10101, 32) < Fraction(0b10110, 32) < low + width
    assert Rounding(1).encode([5, 7, 5, 5, 5]) == packed([5, 2], table + "10101")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("size", "levels"), [(484, 1), (484, 3), (484, 7), (5001, 15), (5000, 127), (100_000, 300)]
)
def test_rounding_is_its_definition_in_a_tenth_more_than_the_entropy(shape, size, levels):
    v = SHAPES[shape](np.random.default_rng(size), size).astype(np.float32)
    centre = np.float32(np.median(v.astype(float)))
    scale = abs(v - centre).max()
    symbols = np.rint((v - centre) / scale * levels)
    counts = np.unique(symbols, return_counts=True)[1]
    data, bits = Rounding(levels).encode(v)
    np.testing.assert_array_equal(Rounding(levels).decode(data, size), centre + symbols * (scale / levels))
    entropy = -counts @ np.log2(counts / size)
    naming = 4 * counts.size if np.median(counts) == 1 else 0  # which multiples occur is not in the entropy
    assert entropy < bits < 1.1 * entropy + 160 + naming


def test_rounding_finds_the_median_although_every_sample_misleads():
    size = 4001
    v, left = np.zeros(size, np.float32), list(range(size))
    for step in range(14):  # the sampled places hold the least entries that are left
        for place in sorted({i * 0x9E3779B9 % 2**32 * len(left) >> 32 for i in range(32)}, reverse=True):
            v[left.pop(place)] = step - 14
    v[left] = np.random.default_rng(0).random(len(left))
    assert struct.unpack("<f", Rounding().encode(v).data[:4]) == (np.median(v),)


def test_a_spread_that_overflows_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        Rounding().encode([3e38, 3e38, -3e38])


def test_the_elias_format_is_as_documented():
    # Distance 2, plus, level 3; distance 2, minus, level 4; distance 3 to one past the end.
    expected = packed([5], "10 0  0  11 0    10 0  1  10 100 0    11 0")
    assert QSGD(5, "elias").encode([0, 3, 0, -4, 0, 0], 0) == expected


def test_the_elias_code_changes_only_the_bits():
    fixed, elias = (
        cfrl.run("NoisyGrid-11x11-v0", compressor="qsgd", levels=4, rounds=20, seed=0, **coding)
        for coding in ({}, {"coding": "elias"})
    )
    np.testing.assert_array_equal(elias.q, fixed.q)
    assert elias.uplink_bits[-1] < 0.7 * fixed.uplink_bits[-1]
    assert (elias.config["coding"], fixed.config["coding"]) == ("elias", "fixed")


@pytest.mark.parametrize(
    "compressor", [Rounding(1), Rounding(), Rounding(4096), QSGD(4, "elias"), QSGD(2**20, "elias")], ids=repr
)
def test_damaged_bytes_are_refused_unless_they_are_another_whole_message(compressor):
    rng, refused, tries = np.random.default_rng(0), 0, 0
    for size in (2, 9, 100, 484):
        for shape in SHAPES.values():
            data = compressor.encode(shape(rng, size), 0).data
            for _ in range(20):
                at, junk = rng.integers(len(data)), rng.bytes(rng.integers(1, 12))
                head, tail = data[:at], data[at + 1 :]
                flipped = bytes([data[at] ^ 1 << rng.integers(8)])
                for short_or_long in (head, data + junk):
                    with pytest.raises(ValueError, match="data"):
                        compressor.decode(short_or_long, size)
                for middle in (flipped, junk, bytes(len(junk)), b"\xff" * 40):
                    tries += 1
                    try:
                        dense = compressor.decode(head + middle + tail, size)
                    except ValueError:
                        refused += 1
                    else:
                        assert dense.shape == (size,)
                        assert np.isfinite(dense).all()
    assert refused > tries / 2


@pytest.mark.parametrize("compressor", [Rounding(), QSGD(1, "elias"), QSGD()], ids=repr)
def test_a_few_bytes_do_not_claim_more_memory_than_there_is(compressor, monkeypatch):
    monkeypatch.setattr("cfrl.machine.free_memory", lambda: 10**6)
    with pytest.raises(ValueError, match="size=2000000000"):
        compressor.decode(bytes(8), 2_000_000_000)
