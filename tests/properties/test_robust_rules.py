"""With no more attackers than are trimmed, every entry of the aggregate lies within the honest range."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cfrl
from cfrl.compressors import Identity

NUMBERS = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, 1.0])


@given(st.integers(3, 12), st.booleans(), st.data())
def test_whatever_the_attackers_send(agents, median, data):
    cut = (agents - 1) // 2 if median else data.draw(st.integers(1, (agents - 1) // 2))
    rule = {"aggregator": "median"} if median else {"aggregator": "trimmed", "trim": cut / agents}
    links = {"compressor": "none", "downlink": "none", "max_update": 3.5e38}
    server = cfrl.Server((2, 2), algorithm="speedy", agents=agents, seed=0, **rule, **links)
    attackers = list(data.draw(st.sets(st.integers(0, agents - 1), max_size=cut)))
    for round in range(2):
        estimates = data.draw(arrays(np.float32, (agents, 4), elements=NUMBERS))
        server.collect(round, {i: Identity().encode(estimate) for i, estimate in enumerate(estimates)})
        honest, q = np.delete(estimates, attackers, axis=0), server.q.ravel()
        assert (honest.min(axis=0) <= q).all()
        assert (q <= honest.max(axis=0)).all()
