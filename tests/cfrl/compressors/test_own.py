"""Users' own compressors, and the check that tests them."""

import numpy as np
import pytest

import cfrl
from cfrl.compressors import Compressor, Function, RandK, Sign, Sparsified, TopK, check

ENV = "NoisyGrid-5x5-v0"
SHORT = {"agents": 3, "rounds": 20, "learning_rate": 0.01, "local_epochs": 10, "seed": 0}


class Half(Compressor):
    def encode(self, v, rng=None):
        return np.asarray(v, "<f2").tobytes(), 16 * len(v)

    def decode(self, data, size, rng=None):
        return np.frombuffer(data, "<f2").astype(np.float32)


def largest(v):
    return np.where(np.arange(v.size) == abs(v).argmax(), v, 0)


def test_a_function_gets_feedback_and_its_stated_bits():
    own = cfrl.run(ENV, compressor=Function(largest, bits=39), **SHORT)
    built_in = cfrl.run(ENV, compressor="topk", k=1, **SHORT)
    assert own.config.error_feedback
    assert own.config.compressor == "Function(largest, bits=39)"
    np.testing.assert_array_equal(own.q, built_in.q)
    np.testing.assert_array_equal(own.uplink_bits, built_in.uplink_bits)


@pytest.mark.parametrize("bits", [159.0, 158.2, lambda sent: sent.size * np.log2(3)])
def test_a_cost_from_a_formula_is_rounded_up(bits):
    assert cfrl.run(ENV, compressor=Function(np.sign, bits), **SHORT).uplink_bits[1] == 159


def test_a_random_function_draws_from_the_runs_stream():
    own = Function(lambda v, g: Sparsified(9)(v, g), lambda h: 39 * np.count_nonzero(h), unbiased=True)
    result, built_in = (cfrl.run(ENV, compressor=compressor, **SHORT) for compressor in (own, Sparsified(9)))
    np.testing.assert_array_equal(result.q, built_in.q)
    np.testing.assert_array_equal(result.uplink_bits, built_in.uplink_bits)


@pytest.mark.parametrize("f", [np.round, np.rint, lambda v, digits=0: v.round(digits)])
def test_a_function_with_optional_parameters_gets_no_rng(f):
    assert Function(f, 8)([0.4, 1.7]).tolist() == [0, 2]


def test_a_function_may_write_into_its_argument():
    v = np.float32([1, 2])
    assert Function(lambda v: np.negative(v, out=v), 1)(v).tolist() == [-1, -2]
    assert v.tolist() == [1, 2]


def test_a_class_runs_with_its_own_bytes():
    result = cfrl.run(ENV, compressor=Half(), **SHORT)
    assert result.uplink_bits[-1] == 20 * 16 * 100
    np.testing.assert_allclose(result.q, cfrl.run(ENV, **SHORT).q, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: largest, r"Function\(f, bits\)"),
        (lambda: Function(3, 3), "f must be a function"),
        (lambda: Function(largest, -1), r"bits must be in \[0"),
        (lambda: Function(largest, lambda h: np.nan), "bits must be in"),
        (lambda: Function(largest, lambda h: None), "bits must be a number"),
        (lambda: Function(lambda v: v[:3], 1), "must return 100 entries"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cfrl.run(ENV, compressor=make(), **SHORT)


def test_check_gives_the_constants_of_lemma_2():
    report = check(TopK(1), [4, -3, 0], draws=100)
    assert report.ok
    assert (report.alpha, report.q_inf, report.q2, report.bits) == (0.25, 0.75, 1, 34)
    assert report.bias == pytest.approx(3 / 5)


def test_check_reports_the_worst_of_its_vectors():
    assert check(TopK(1), [[4, -1], [4, -3], [4, 2]], draws=100).q_inf == 0.75


def test_check_gives_the_constants_of_lemma_1():
    report = check(Sparsified(1, "uniform"), [1, 2, -3, 4])
    assert (report.problems, report.bias, report.q_inf) == ((), 0, 3)
    assert report.q2 == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("compressor", [Half(), Sign(), RandK(1), "terngrad"])
def test_check_passes_sound_compressors(compressor):
    assert str(check(compressor, draws=100)).startswith("ok\nbias")


def test_check_does_not_take_a_seldom_sent_entry_for_bias():
    assert check(RandK(1), np.eye(100)[:3], draws=100).ok


class Boasting(Half):
    def encode(self, v, rng=None):
        return super().encode(v)[0], len(v)


class Truncating(Half):
    def decode(self, data, size, rng=None):
        return super().decode(data, size)[:-1]


@pytest.mark.parametrize(
    ("compressor", "finding"),
    [
        (Boasting(), "counts 3 bits, but sends 6 bytes"),
        (Truncating(), "must return 3 entries"),
        (Function(lambda v, rng: v * rng.uniform(0.6, 1.8, v.size), 1, unbiased=True), "its mean is not v"),
        (Function(lambda v: v * np.random.default_rng().random(), 1), "one stream gives two results"),
        (Function(lambda v: v + 1, 1), "on zeros: the result is not zero"),
        (Function(lambda v: v * (1 / float(v.max())), 1), "on zeros: ZeroDivisionError"),
    ],
)
def test_check_finds_each_kind_of_fault(compressor, finding):
    report = check(compressor, [1, -2, 3], draws=200)
    assert not report.ok
    assert finding in str(report)
