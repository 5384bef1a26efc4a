"""The kernels refuse what would make them read or write outside their arrays."""

import contextlib
from functools import partial

import numpy as np
import pytest

from cython_ext import batches, bitstream, entropy, learning, streams, variants
from cython_ext.agents import Agents
from cython_ext.broadcasts import Broadcasts
from cython_ext.compression import Compression
from cython_ext.distances import Reference
from cython_ext.estimates import Estimates, trimmed_mean
from cython_ext.messages import Sending, Total
from cython_ext.model import Model
from cython_ext.rounds import Rounds

KEY, TABLE = (1, 2), np.ones(6, np.float32)
REFUSALS = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
ODD_VALUES = [None, "text", -1, 0, np.nan, (), (1,), (-1, None), [None], np.zeros(0), np.zeros((3, 3, 3))]


def model_arguments(states=3, actions=2):
    size = states * actions
    outcomes = [np.ones(size), np.zeros(size, np.int32), np.ones(size), np.zeros(size, np.uint8)]
    return [actions, np.arange(size + 1), *outcomes, np.ones(states, np.uint8), 0.5, 0.5]


def fused_run(models, compression, reference, seed, agents, active, epochs, threads, start, rates, out, team):
    learners = Agents(models, compression, seed=seed, count=agents, epochs=epochs, feedback=True)
    kernel = Rounds(learners, reference, asked=active, gamma=0.5, server_rate=1, threads=threads)
    return kernel.advance(start, rates, out, team)


def robust_run(agents, size, cut, tallied, patience, threads, dropout, quorum, newest_shares):
    rule = {"cut": cut, "tallied": tallied, "patience": patience, "fewest": 9}
    estimates = Estimates(agents, size, **rule, factor=1, whole=False, threads=threads)
    learners = Agents([MODEL], TOP_2, seed=KEY, count=20, epochs=1, feedback=False, estimates=estimates)
    links = {"asked": 20, "dropout": dropout, "quorum": quorum}
    kernel = Rounds(learners, REFERENCE, **links, gamma=0.5, server_rate=1, threads=2)
    return kernel.advance(0, TABLE, np.zeros((6, 5)), 2, newest_shares)


MODEL, TOP_2, REFERENCE = Model(*model_arguments()), Compression("topk", 6, 35, 2), Reference(6, 6, TABLE)
AGENTS, ROWS = np.arange(2), np.stack([TABLE, TABLE])
STREAMS = batches.AgentStreams(KEY, 0, AGENTS, 0)
CALLS = {
    "Model": (lambda *arguments: learning.sample(Model(*arguments), KEY, 2), model_arguments()),
    "Compression": (lambda *arguments: Compression(*arguments).apply(TABLE, KEY), ["topk", 6, 35, 2]),
    "apply": (TOP_2.apply, [TABLE, KEY]),
    "Reference": (lambda *arguments: Reference(*arguments).measure(TABLE, TABLE), [6, 6, TABLE]),
    "measure": (REFERENCE.measure, [TABLE, TABLE]),
    "bellman_max": (learning.bellman_max, [TABLE]),
    "sample": (learning.sample, [MODEL, KEY, 2]),
    "local_progress": (
        batches.local_progress,
        [[MODEL], batches.Start(MODEL, TABLE, 0.5, 0.5), STREAMS, 2, list(np.zeros((2, 64), "f4"))],
    ),
    "move": (batches.Start(MODEL, TABLE, 0.5, 0.5).move, [TABLE, 0.5, 0.5]),
    "Start": (batches.Start, [MODEL, TABLE, 0.5, 0.5]),
    "AgentStreams": (lambda *arguments: batches.AgentStreams(*arguments).uniform(), [KEY, 0, AGENTS, 1]),
    "mean_targets": (batches.mean_targets, [[MODEL, MODEL], ROWS, STREAMS, 0.5, 2]),
    "first_not_finite": (batches.first_not_finite, [ROWS]),
    "Sending": (lambda *arguments: Sending(*arguments, True).tables(ROWS, AGENTS, STREAMS), [TOP_2, 2]),
    "tables": (Sending(TOP_2, 2, True).tables, [ROWS, AGENTS, STREAMS]),
    "random tables": (Sending(Compression("randk", 6, 32, 2), 2, False).tables, [ROWS, AGENTS, STREAMS]),
    "message": (Sending(TOP_2, 2, True).tables(ROWS).message, [1]),
    "lists": (Sending(Compression("topk", 2**14, 46, 2), 2, True).lists, [np.ones((2, 2**14), "f4"), AGENTS]),
    "add_rows": (lambda size, rows: Total(size).add_rows(rows), [6, ROWS]),
    "trimmed_mean": (trimmed_mean, [np.stack([TABLE] * 3), 1, 1]),
    "add_entries": (Total(6).add_entries, [np.arange(6, dtype=np.uint32), TABLE]),
    "Broadcasts": (partial(Broadcasts, seed=KEY, purpose=3, factor=1, agents=2), [TOP_2, TABLE]),
    "encode": (entropy.encode, [np.arange(-2, 3, dtype=np.int32), 2]),
    "decode": (entropy.decode, [entropy.encode(np.arange(-2, 3, dtype=np.int32), 2)[0], 5, 2]),
    "decode_elias": (entropy.decode_elias, [entropy.encode_elias(np.arange(3, dtype=np.int32))[0], 3, 2]),
    "raw_draws": (streams.raw_draws, [KEY, 5]),
    "key": (streams.key, [KEY, 0, 1, 2]),
    "participants": (streams.participants, [KEY, 0, 5, 2]),
    "normal_quantiles": (streams.normal_quantiles, [np.arange(6, dtype=np.int32), 1.0, 1.0]),
    "pack": (bitstream.pack, [[(np.arange(4), 3)]]),
    "read": (lambda data, *fields: bitstream.Reader(data).read(*fields), [b"abcd", 4, 8]),
    "read_rising": (lambda *fields: bitstream.Reader(b"abcd").read_rising(*fields), [4, 8]),
    "Rounds": (fused_run, [[MODEL], TOP_2, REFERENCE, KEY, 20, 10, 2, 2, 0, TABLE, np.zeros((6, 5)), 2]),
    "robust Rounds": (robust_run, [20, 6, 4, 4, 9, 2, 0.3, 5, TABLE]),
}
MAY_BE_NONE = {("Reference", 2), ("tables", 1), ("tables", 2), ("lists", 1), ("random tables", 1)}
MAY_BE_NONE |= {("tables", 0), ("lists", 0), ("local_progress", 4), ("robust Rounds", 8)}


def replaced(name, place, value):
    function, arguments = CALLS[name]
    return function(*arguments[:place], value, *arguments[place + 1 :])


@pytest.mark.parametrize("name", CALLS)
def test_none_is_refused_in_every_place(name):
    function, arguments = CALLS[name]
    function(*arguments)
    for place in range(len(arguments)):
        if (name, place) not in MAY_BE_NONE:
            with pytest.raises(TypeError):
                replaced(name, place, None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
def test_no_odd_value_crashes_the_interpreter(name):
    for place, usual in enumerate(CALLS[name][1]):
        is_array = isinstance(usual, np.ndarray)
        forms = [usual[::-1], usual[:0], usual[None], usual.astype(np.int8), -usual] if is_array else []
        for value in [*ODD_VALUES, *forms]:
            with contextlib.suppress(*REFUSALS):
                replaced(name, place, value)


@pytest.mark.parametrize("name", ["Model", "apply", "Reference", "measure", "local_progress", "Rounds"])
def test_an_array_of_another_length_is_refused(name):
    for place, usual in enumerate(CALLS[name][1]):
        if isinstance(usual, np.ndarray):
            for value in (usual[:-1], np.concatenate([usual, usual])):
                with pytest.raises(ValueError, match="must"):
                    replaced(name, place, value)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("Model", 1, np.array([0, 1, 9, 3, 4, 5, 6])),
        ("Model", 1, np.arange(7) + 1),
        ("Model", 3, np.full(6, 3, np.int32)),
        ("Model", 3, np.full(6, -1, np.int32)),
        ("Compression", 3, 7),
        ("participants", 3, 6),
        ("read", 1, 5),
        ("Rounds", 0, [Model(*model_arguments(4, 2))]),
        ("Rounds", 0, [MODEL] * 19),
        ("Rounds", 0, [MODEL] * 19 + [Model(*model_arguments(2, 3))]),
        ("Rounds", 1, Compression("dense", 7, 32)),
        ("Rounds", 2, Reference(5, 5, None)),
        ("Rounds", 5, 21),
        ("Rounds", 7, 10**6),
        ("Rounds", 10, np.zeros((6, 3))),
        ("Rounds", 11, 3),
        ("robust Rounds", 0, 19),
        ("robust Rounds", 1, 7),
        ("robust Rounds", 3, 5),
        ("robust Rounds", 5, 1),
        ("robust Rounds", 6, 1.0),
        ("robust Rounds", 7, 21),
        ("robust Rounds", 8, None),
        ("robust Rounds", 8, TABLE[1:]),
        ("trimmed_mean", 1, 2),
    ],
)
def test_values_that_do_not_fit_together_are_refused(name, place, value):
    with pytest.raises(ValueError, match=r"must|do not fit|too short"):
        replaced(name, place, value)


def test_an_unknown_variant_changes_nothing():
    usual = variants.current()
    for name in (None, "", "avx1024"):
        with pytest.raises((TypeError, ValueError)):
            variants.use(name)
    assert variants.current() == usual
