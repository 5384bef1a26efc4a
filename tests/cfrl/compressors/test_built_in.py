import struct

import numpy as np
import pytest

import cfrl
from cfrl.compressors import QSGD, Identity, Lq, RandK, Rounding, Sign, Sparsified, TernGrad, TopK
from cfrl.compressors.link import Link
from cfrl.federation.uplink import Sender
from cfrl.streams import Streams

ALL = [
    Identity(),
    TopK(2),
    Sparsified(2),
    Sparsified(2, "uniform"),
    RandK(2),
    QSGD(),
    QSGD(7),
    TernGrad(),
    Lq(0.5),
    Lq(3),
    Sign(),
    Rounding(),
    QSGD(7, "elias"),
]
every = pytest.mark.parametrize("compressor", ALL, ids=repr)


def fields(*pairs):
    """Pack (value, width) pairs, lowest bit first; a float is a float32."""
    number = at = 0
    for value, width in pairs:
        word = int.from_bytes(struct.pack("<f", value), "little") if isinstance(value, float) else value
        number, at = number | word << at, at + width
    return number.to_bytes((at + 7) // 8, "little")


def test_topk_ranks_by_magnitude_and_gives_ties_to_the_lowest_index():
    assert TopK(1)([-5, 1, 2]).tolist() == [-5, 0, 0]
    assert TopK(2)([1, 1, 1, 1]).tolist() == [1, 1, 0, 0]


def test_feedback_sends_later_what_was_left_out():
    link = Link(TopK(1), 2, Streams(0), 0)
    sender = Sender(link, [0], feedback=True)
    sent = [link.decode(sender.send(t, [0], np.float32([[3, 2]]))[0], 0, t).tolist() for t in range(2)]
    assert sent == [[3, 0], [0, 4]]


@every
def test_zeros_give_zeros(compressor):
    assert compressor(np.zeros(9)).tolist() == [0] * 9


@pytest.mark.parametrize("compressor", [Identity(), TopK(1), Sparsified(3), QSGD(), TernGrad()], ids=repr)
def test_the_last_of_70000_entries_survives(compressor):
    v = np.zeros(70_000)
    v[-1] = -3
    np.testing.assert_array_equal(compressor.decode(compressor.encode(v, 1).data, v.size, 1), v)


@pytest.mark.parametrize(
    ("compressor", "v", "layout"),
    [
        (Identity(), [1, -2], [(1.0, 32), (-2.0, 32)]),
        (TopK(2), [0, 3, 1, 0, -4], [(1, 3), (4, 3), (3.0, 32), (-4.0, 32)]),
        (Sparsified(2), [0, 0, 5], [(2, 2), (5.0, 32)]),
        (RandK(2), [1, -2], [(1.0, 32), (-2.0, 32)]),
        (Sign(), [1, 0, -1, 2], [(1.0, 32), (0b0100, 4)]),
        (QSGD(5), [0, 3, 0, -4, 0, 0], [(5.0, 32), (2, 3), (1, 3), (3, 3), (0b10, 2), (2, 3), (3, 3)]),
        (TernGrad(), [0, -2, 2], [(2.0, 32), (2, 2), (1, 2), (2, 2), (0b01, 2)]),  # both lists are as long
        (TernGrad(), [2, -2, 0, 2], [(2.0, 32), (3, 3), (2, 2), (0, 2), (1, 2), (2, 2)]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_byte_formats_are_as_documented(compressor, v, layout):
    assert compressor.encode(v, 0) == (fields(*layout), sum(width for _, width in layout))


@pytest.mark.parametrize(
    ("compressor", "size", "layout", "cause"),
    [
        (Identity(), 1, [(float("nan"), 32)], "not finite"),
        (TopK(1), 3, [(3, 2), (1.0, 32)], "index 3"),
        (TopK(2), 4, [(1, 2), (1, 2), (1.0, 32), (1.0, 32)], "repeat"),
        (TopK(1), 4, [(1, 2), (float("inf"), 32)], "not finite"),
        (TopK(1), 4, [(1, 2), (1.0, 32), (1, 1)], "after its last field"),
        (TopK(1), 4, [(2, 2), (0.0, 32)], "zero"),
        (Sparsified(2), 4, [(1, 2), (0.0, 32)], "zero"),
        (RandK(1), 4, [(float("inf"), 32)], "not finite"),
        (Sign(), 3, [(-1.0, 32), (0, 3)], "negative"),
        (Sign(), 3, [(0.0, 32), (1, 3)], "scale is 0"),
        (QSGD(), 4, [(float("nan"), 32), (0, 3)], "not finite"),
        (QSGD(), 4, [(1.0, 32), (5, 3)], "claims 5"),
        (QSGD(3), 8, [(1.0, 32), (1, 4), (0, 3), (0, 1), (3, 2)], "level 4"),
        (QSGD(), 4, [(0.0, 32), (1, 3), (0, 2), (0, 1)], "norm"),
        (TernGrad(), 4, [(1.0, 32), (3, 3), (3, 2), (0, 2), (1, 2), (2, 2)], "level 2"),
        (TernGrad(), 4, [(1.0, 32), (4, 3), (2, 2), (0, 2), (1, 2), (2, 2)], "holds 3"),
        (TernGrad(), 4, [(1.0, 32), (0, 3)], "norm"),
    ],
)
def test_what_no_encoder_makes_is_refused(compressor, size, layout, cause):
    with pytest.raises(ValueError, match=cause):
        compressor.decode(fields(*layout), size, 0)


@every
def test_any_array_gives_the_same_result_and_stays_unchanged(compressor):
    v = np.arange(-6, 6).reshape(3, 4)
    expected = compressor(v.astype(np.float32).ravel(), 3).reshape(3, 4)
    frozen = v.astype(np.float32)
    frozen.flags.writeable = False
    for form in (v, v.tolist(), np.asfortranarray(v), v.repeat(2, axis=1)[:, ::2], frozen):
        np.testing.assert_array_equal(compressor(form, 3), expected)
    assert v.ravel().tolist() == list(range(-6, 6))


@every
@pytest.mark.parametrize("v", [[1, np.nan, 2], [1e39, 0, 0], [], None, "abc"])
def test_a_bad_vector_is_refused_by_name(compressor, v):
    with pytest.raises((TypeError, ValueError), match=r"^v "):
        compressor.encode(v)


@pytest.mark.parametrize("compressor", [QSGD(), Lq(1), RandK(1), Sparsified(1)], ids=repr)
def test_a_result_that_overflows_is_refused(compressor):
    with pytest.raises(ValueError, match="overflows"):
        compressor.encode([3e38] * 4)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: TopK(0), "k"),
        (lambda: RandK(2.5), "k"),
        (lambda: RandK(4)([1, 2, 3]), "k"),
        (lambda: QSGD(0), "levels"),
        (lambda: QSGD(1, "omega"), "coding"),
        (lambda: Rounding(4097), "levels"),
        (lambda: Lq(0), "norm"),
        (lambda: Lq(float("nan")), "norm"),
        (lambda: Sparsified(1, "unifrom"), "probabilities"),
        (lambda: RandK(1).decode(bytes(4), 3), "rng"),
        (lambda: Sign().decode("text", 3), "data"),
        (lambda: Sign().decode(bytes(5), 0), "size"),
    ],
)
def test_a_bad_argument_is_refused_by_name(make, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
        make()


@pytest.mark.parametrize(
    ("keywords", "compressor"),
    [
        ({"compressor": "qsgd", "levels": 4}, QSGD(4)),
        ({"compressor": "terngrad"}, TernGrad()),
        ({"compressor": "lq", "norm": np.inf}, Lq(np.inf)),
        ({"compressor": "randk", "k": 30}, RandK(30)),
        ({"compressor": "sign"}, Sign()),
        ({"compressor": "rounding", "levels": 5}, Rounding(5)),
        ({"compressor": "qsgd", "coding": "elias"}, QSGD(1, "elias")),
    ],
)
def test_a_name_is_its_class_and_learns_on_the_kernel(keywords, compressor, tmp_path):
    result = cfrl.run("NoisyGrid-5x5-v0", rounds=300, seed=1, **keywords)
    assert result.engine == "fused"
    assert result.config.error_feedback is not compressor.unbiased
    assert result.rmse[-1] < result.rmse[0] / 10
    result.save(tmp_path / "run.npz")
    for same in (
        {"compressor": compressor, "rounds": 300, "seed": 1},
        cfrl.load(tmp_path / "run.npz").config,
    ):
        np.testing.assert_array_equal(cfrl.run("NoisyGrid-5x5-v0", **same).q, result.q)


def test_rand_k_refuses_to_decode_into_more_memory_than_there_is(monkeypatch):
    monkeypatch.setattr("cfrl.machine.free_memory", lambda: 10**6)
    with pytest.raises(ValueError, match="size=4000000"):
        RandK(1).decode(bytes(4), 4_000_000, rng=0)
