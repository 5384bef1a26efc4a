"""Records without their zeros."""

import numpy as np
import pytest

from cfrl.federation.sparse import pack_sparse, read_sparse

LAYOUT = np.dtype([("few", "<f8", (3,)), ("counts", "<u4", (20, 50)), ("sums", "<f4", (1000,))])


def filled(share, largest):
    rng, (record,) = np.random.default_rng(0), np.zeros(1, LAYOUT)
    used = rng.random(1000) < share
    record["few"], record["counts"], record["sums"] = [0, 1, 2], (largest * used).reshape(20, 50), -0.5 * used
    return record


@pytest.mark.parametrize(
    ("share", "largest", "most_bytes"), [(0, 1, 27), (0.01, 255, 200), (0.5, 256, 3400), (1, 2**32 - 1, 8029)]
)
def test_a_record_comes_back_and_costs_what_it_holds(share, largest, most_bytes):
    data, (read,) = pack_sparse(filled(share, largest)), np.zeros(1, LAYOUT)
    assert read_sparse(data + b"an update", read) == len(data) <= most_bytes
    assert read == filled(share, largest)


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_damage_is_refused(share):
    data = pack_sparse(filled(share, 9))
    for length in range(0, len(data), 7):
        with pytest.raises(ValueError, match="ends"):
            read_sparse(data[:length], np.zeros(1, LAYOUT)[0])
    with pytest.raises(ValueError, match="lists 16383 entries of 1000"):
        read_sparse(data[:24] + b"\xff\x7f" + data[26:], np.zeros(1, LAYOUT)[0])
    with pytest.raises(ValueError, match="places"):
        read_sparse(data[:27] + b"\xff\xff" + data[29:], np.zeros(1, LAYOUT)[0])
