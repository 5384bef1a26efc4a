"""Algorithm 1 of the paper in plain NumPy and float64. It takes only its random draws from the library."""

import math
from fractions import Fraction

import numpy as np

from cfrl.compressors.names import as_compressor
from cfrl.problems.mdp.kernel_model import kernel_model
from cfrl.streams import COMPRESSION, SAMPLING, Streams
from cython_ext.learning import sample


def local_update(mdp, q_bar, key, gamma, rate, epochs):
    """Lines 8 to 12: return Q_K − Q̄, with 0 where infeasible."""
    q = q_bar = np.where(mdp.feasible, np.asarray(q_bar, np.float64), 0)
    for next_state, reward in zip(*sample(kernel_model(mdp), key, epochs), strict=True):
        values = np.append(np.where(mdp.feasible, q, -np.inf).max(axis=1), 0)  # state S: terminated
        target = (reward + gamma * values[next_state]).reshape(q.shape)  # equation (7)
        q = np.where(mdp.feasible, (1 - rate) * q + rate * target, 0)  # equation (6)
    return q - q_bar


def top_k(v, k):
    """Equation (9)."""
    kept = np.argsort(-np.abs(v), kind="stable")[:k]
    return np.where(np.isin(np.arange(v.size), kept), v, 0)


def probabilities(v, k, kind):
    """Return k/d, or min(1, c·|v|) with the c that makes the sum k."""
    if kind == "uniform":
        return np.full(v.size, k / v.size)
    if np.count_nonzero(v) <= k:
        return (v != 0).astype(float)
    ordered = np.sort(np.abs(v, dtype=np.float64))[::-1]
    c = max((k - certain) / ordered[certain:].sum() for certain in range(k))
    return np.minimum(1, c * np.abs(v, dtype=np.float64))


def compress(v, rng, compressor="none", **options):
    """The paper's three compressors are stated here. For the others the library's own stands in."""
    if compressor == "none":
        return v
    if compressor == "topk":
        return top_k(v, options["k"])
    theirs = as_compressor(compressor, options)(v, rng).astype(np.float64)
    if compressor != "sparsified":
        return theirs
    p = probabilities(v, options["k"], options.get("probabilities", "proportional"))
    return np.divide(v, p, out=np.zeros_like(v), where=theirs != 0)  # equation (8), with their coins


def algorithm_one(
    mdps, *, seed, gamma, rounds, local_epochs, learning_rate, server_rate, error_feedback,
    q0=0, participation=1, **compression,
):  # fmt: skip
    """Return the server's table after each round, from round 0, with 0 where infeasible."""
    streams, feasible = Streams(seed), mdps[0].feasible
    active = math.ceil(Fraction(str(participation)) * len(mdps))
    tables, errors = [np.where(feasible, q0, 0.0)], np.zeros((len(mdps), feasible.size))
    for t, rate in enumerate(np.broadcast_to(learning_rate, rounds)):
        messages = []
        for i in streams.participants(t, len(mdps), active).tolist():
            u = local_update(mdps[i], tables[t], streams.key(SAMPLING, i, t), gamma, rate, local_epochs)
            v = u.ravel() + errors[i]
            messages.append(compress(v, streams.generator(COMPRESSION, i, t), **compression))  # 14, 17
            if error_feedback:
                errors[i] = v - messages[-1]  # line 18
        step = server_rate * np.mean(messages, axis=0).reshape(feasible.shape)
        tables.append(np.where(feasible, tables[t] + step, 0))  # line 21
    return np.array(tables)
