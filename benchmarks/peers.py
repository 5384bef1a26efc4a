"""What a researcher would write in place of cfrl: Algorithm 1 in NumPy, Numba and JAX.

Each peer does the whole job in float32 on an open n x n grid: fresh clipped Gaussian noise for every sample,
K local epochs, compression, the server's step and the RMSE after every round. Calling a peer compiles it, and
returns a function that does the job and returns the last RMSE. Make them faster if you can, never slower.
"""

from typing import Any

import numpy as np
from measuring import Work
from numpy.typing import NDArray

Array = Any  # NumPy's, Numba's or JAX's
Grid = tuple[NDArray[Any], ...]

GAMMA, SIGMA, CLIP = 0.8, 0.5, 0.5


def open_grid(n: int) -> Grid:
    """Return next state, mean reward and a non-terminal mask per (s, a) pair, and Q*."""
    row, col = np.divmod(np.arange(n * n), n)
    rows, cols = row[:, None] + [-1, 1, 0, 0], col[:, None] + [0, 0, -1, 1]
    bump = (rows < 0) | (rows >= n) | (cols < 0) | (cols >= n)
    nxt = np.where(bump, np.arange(n * n)[:, None], rows * n + cols)
    reward = np.where(bump, -1.0, nxt == n * n - 1)
    live = np.ones((n * n, 4))
    nxt[-1], reward[-1], live[-1] = n * n - 1, 0, 0
    q = np.zeros((n * n, 4))
    for _ in range(200):
        q = reward + GAMMA * q.max(1)[nxt]
    return (nxt.ravel().astype(np.int32), *(x.ravel().astype(np.float32) for x in (reward, live, q)))


def numpy_peer(
    grid: Grid, compressor: str, k: int, agents: int, rounds: int, epochs: int, eta: float, beta: float
) -> Work:
    nxt, reward, live, q_star = grid
    d = nxt.size

    def run() -> float:
        rng = np.random.Generator(np.random.SFC64(0))
        q_bar, memory = np.zeros(d, np.float32), np.zeros((agents, d), np.float32)
        rmse, rows = np.empty(rounds), np.arange(agents)[:, None]
        for t in range(rounds):
            q = q_bar[None]
            for _ in range(epochs):
                v = np.maximum(np.maximum(q[:, 0::4], q[:, 1::4]), np.maximum(q[:, 2::4], q[:, 3::4]))
                step = rng.standard_normal((agents, d), np.float32)
                np.clip(step, -CLIP / SIGMA, CLIP / SIGMA, out=step)
                step *= live * np.float32(SIGMA * eta)
                step += q + np.float32(eta) * (reward + np.float32(GAMMA) * v[:, nxt] - q)
                q = step
            q -= q_bar
            if compressor == "topk":
                memory += q
                kept = np.argpartition(np.abs(memory), d - k, axis=1)[:, d - k :]
                total = np.bincount(kept.ravel(), memory[rows, kept].ravel(), d)
                memory[rows, kept] = 0
            elif compressor == "sparsified":
                total = (q * (rng.random((agents, d), np.float32) < k / d)).sum(0) * (d / k)
            else:
                total = q.sum(0)
            q_bar += (beta / agents * total).astype(np.float32)
            rmse[t] = np.sqrt(np.mean((q_bar - q_star) ** 2))
        return rmse[-1]

    return run


def numba_peer(
    grid: Grid, compressor: str, k: int, agents: int, rounds: int, epochs: int, eta: float, beta: float
) -> Work:
    import numba

    mode = ["none", "topk", "sparsified"].index(compressor)

    @numba.njit(parallel=True, fastmath=True)
    def train(nxt: Array, reward: Array, live: Array, q_star: Array, rngs: Any, rounds: int) -> float:
        d, threads = nxt.size, len(rngs)
        q_bar, memory = np.zeros(d, np.float32), np.zeros((agents, d), np.float32)
        totals, rmse = np.zeros((threads, d), np.float32), np.empty(rounds)
        for t in range(rounds):
            for thread in numba.prange(threads):
                rng, total = rngs[np.int64(thread)], totals[thread]
                q, v = np.empty(d, np.float32), np.empty(d // 4, np.float32)
                total[:] = 0
                for i in range(thread, agents, threads):
                    q[:] = q_bar
                    for _ in range(epochs):
                        for s in range(d // 4):
                            v[s] = max(q[4 * s], q[4 * s + 1], q[4 * s + 2], q[4 * s + 3])
                        for j in range(d):
                            noise = min(max(SIGMA * rng.standard_normal(), -CLIP), CLIP) * live[j]
                            q[j] += eta * (reward[j] + noise + GAMMA * v[nxt[j]] - q[j])
                    if mode == 1:
                        for j in range(d):
                            memory[i, j] += q[j] - q_bar[j]
                            q[j] = abs(memory[i, j])
                        cut, left = np.partition(q, d - k)[d - k], k
                        for j in range(d):
                            if q[j] >= cut and left:
                                total[j] += memory[i, j]
                                memory[i, j] = 0
                                left -= 1
                    else:
                        for j in range(d):
                            if mode == 0:
                                total[j] += q[j] - q_bar[j]
                            elif rng.random() < k / d:
                                total[j] += (q[j] - q_bar[j]) * d / k
            error = 0.0
            for j in range(d):
                for thread in range(threads):
                    q_bar[j] += beta / agents * totals[thread, j]
                error += (q_bar[j] - q_star[j]) ** 2
            rmse[t] = np.sqrt(error / d)
        return rmse[-1]

    rngs = numba.typed.List(np.random.Generator(np.random.SFC64(i)) for i in range(numba.get_num_threads()))
    train(*grid, rngs, 1)
    return lambda: train(*grid, rngs, rounds)


def jax_peer(
    grid: Grid, compressor: str, k: int, agents: int, rounds: int, epochs: int, eta: float, beta: float
) -> Work:
    import jax
    import jax.numpy as jnp

    nxt, reward, live, q_star = map(jnp.asarray, grid)
    d = nxt.size

    def epoch(q: Array, key: Array) -> tuple[Array, None]:
        noise = jnp.clip(SIGMA * jax.random.normal(key, q.shape), -CLIP, CLIP) * live
        return q + eta * (reward + noise + GAMMA * q.reshape(agents, -1, 4).max(2)[:, nxt] - q), None

    def one_round(carry: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
        q_bar, memory = carry
        keys = jax.random.split(key, epochs + 1)
        delta = jax.lax.scan(epoch, jnp.broadcast_to(q_bar, (agents, d)), keys[1:])[0] - q_bar
        if compressor == "topk":
            memory += delta
            rows, kept = jnp.arange(agents)[:, None], jax.lax.top_k(jnp.abs(memory), k)[1]
            total = jnp.zeros(d).at[kept].add(memory[rows, kept])
            memory = memory.at[rows, kept].set(0)
        elif compressor == "sparsified":
            total = (delta * jax.random.bernoulli(keys[0], k / d, delta.shape)).sum(0) * d / k
        else:
            total = delta.sum(0)
        q_bar += beta / agents * total
        return (q_bar, memory), jnp.sqrt(jnp.mean((q_bar - q_star) ** 2))

    def train(key: Array) -> Array:
        start = jnp.zeros(d), jnp.zeros((agents, d))
        return jax.lax.scan(one_round, start, jax.random.split(key, rounds))[1]

    compiled = jax.jit(train).lower(jax.random.key(0)).compile()
    return lambda: float(compiled(jax.random.key(0))[-1])


PEERS = {"numpy": numpy_peer, "numba": numba_peer, "jax": jax_peer}
