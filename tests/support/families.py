"""Hypothesis strategies for vectors, and for every built-in compressor that fits them."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cfrl.compressors import QSGD, Identity, Lq, RandK, Rounding, Sign, Sparsified, TernGrad, TopK

SIZES = st.integers(1, 150)
ANY_ENTRY = st.floats(-(2.0**60), 2.0**60, width=32)  # subnormals and -0.0 too
TAME_ENTRY = st.just(0.0) | st.floats(0.25, 4, width=32) | st.floats(-4, -0.25, width=32)

QUANTISERS = (
    st.builds(QSGD, st.integers(1, 9) | st.integers(1, 2**20), st.sampled_from(["fixed", "elias"]))
    | st.just(TernGrad())
    | st.builds(Lq, st.sampled_from([0.5, 1, 1.5, 2, 3, 40, np.inf]))
)


def vectors(entry=ANY_ENTRY, sizes=SIZES):
    return arrays(np.float32, sizes, elements=entry)


def compressors(size):
    k = st.integers(1, size)
    return st.one_of(
        st.just(Identity()),
        st.builds(TopK, k),
        st.builds(Sparsified, k, st.sampled_from(["proportional", "uniform"])),
        st.builds(RandK, k),
        st.just(Sign()),
        st.builds(Rounding, st.integers(1, 9) | st.integers(1, 4096)),
        QUANTISERS,
    )


def with_compressor(vector_strategy):
    return vector_strategy.flatmap(lambda v: st.tuples(st.just(v), compressors(v.size)))
