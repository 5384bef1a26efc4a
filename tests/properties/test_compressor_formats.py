"""A payload decodes to the kernel's result, and any other bytes are decoded or refused."""

import numpy as np
import pytest
from families import SIZES, compressors, vectors, with_compressor
from hypothesis import given, settings
from hypothesis import strategies as st

from cfrl.streams import draw_key

SEEDS = st.integers(0, 2**32)


@settings(max_examples=300)
@given(with_compressor(vectors()), SEEDS)
def test_decoding_gives_the_kernels_result_in_exactly_the_counted_bits(case, seed):
    v, compressor = case
    kernel_result, *_, counted = compressor._kernel(v.size).apply(v, draw_key(np.random.default_rng(seed)))
    data, bits = compressor.encode(v, seed)
    assert bits == counted
    assert len(data) == (bits + 7) // 8
    assert int.from_bytes(data, "little") >> bits == 0
    np.testing.assert_array_equal(compressor.decode(data, v.size, seed), kernel_result)
    np.testing.assert_array_equal(compressor(v, seed), kernel_result)


def decodes_or_refuses(compressor, data, size):
    try:
        dense = compressor.decode(data, size, 0)
    except ValueError as error:
        return "data" in str(error)
    return dense.shape == (size,) and dense.dtype == np.float32 and np.isfinite(dense).all()


@settings(max_examples=400)
@given(SIZES.flatmap(lambda size: st.tuples(st.just(size), compressors(size))), st.binary(max_size=80))
def test_any_bytes_decode_to_finite_entries_or_are_refused(case, data):
    size, compressor = case
    assert decodes_or_refuses(compressor, data, size)


@settings(max_examples=400)
@given(with_compressor(vectors()), st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=4))
def test_damaged_payloads_decode_to_finite_entries_or_are_refused(case, damage):
    v, compressor = case
    data = bytearray(compressor.encode(v, 0).data)
    for place, byte in damage if data else ():
        data[place % len(data)] = byte
    assert decodes_or_refuses(compressor, bytes(data), v.size)


@settings(max_examples=200)
@given(with_compressor(vectors()))
def test_a_byte_more_or_less_is_refused(case):
    v, compressor = case
    data = compressor.encode(v, 0).data
    for wrong in [data + b"\0", data[:-1]] if data else [b"\0"]:
        with pytest.raises(ValueError, match=r"length|too short"):
            compressor.decode(wrong, v.size, 0)
