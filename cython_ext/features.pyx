# cython: initializedcheck=False
"""Linear action values: tile coding, the Fourier basis, and Q(λ) on either.

Features come a row for each observation: as int32, the tiles that are active; as float32, every feature's
value. Weights are (actions, features). Every row is summed in one fixed order, whatever rows come with it.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

ctypedef fused Feature:
    int32_t
    float

cdef enum:
    LANES = 8  # partial sums, so that the compiler may use vector instructions


cdef inline float within_unit(float x) noexcept nogil:
    """Clip to [0, 1]. A NaN becomes 0."""
    return (x if x < 1 else 1) if x > 0 else 0


cdef int check_coordinates(const int32_t[:, ::1] coordinates, int64_t size) except -1:
    cdef int64_t i, k
    for i in range(coordinates.shape[0]):
        for k in range(coordinates.shape[1]):
            if not 0 <= coordinates[i, k] < size:
                raise ValueError(f"coordinates must be between 0 and {size - 1}")
    return 0


def tiles(
    const float[:, ::1] points not None,
    const int32_t[:, ::1] coordinates not None,
    const float[:, ::1] offsets not None,
    const int32_t[::1] widths not None,
    const int32_t[:, ::1] strides not None,
    const int32_t[::1] starts not None,
):
    """Return the active tile of each tiling, for points x of the unit cube, as (points, tilings).

    For tiling k: ``starts[k] + Σ_i strides[i, k] floor(x[coordinates[i, k]] widths[k] + offsets[i, k])``.
    """
    cdef int64_t rows = points.shape[0], order = coordinates.shape[0], count = starts.shape[0], row, i, k
    if not (
        coordinates.shape[1] == offsets.shape[1] == strides.shape[1] == widths.shape[0] == count
        and offsets.shape[0] == strides.shape[0] == order
    ):
        raise ValueError(f"the arrays do not all describe {count} tilings of {order} coordinates")
    check_coordinates(coordinates, points.shape[1])
    found = np.empty((rows, count), np.int32)
    cdef int32_t[:, ::1] active = found
    cdef int32_t tile
    cdef float[::1] x = np.empty(points.shape[1], np.float32)
    with nogil:
        for row in range(rows):
            for i in range(points.shape[1]):
                x[i] = within_unit(points[row, i])
            for k in range(count):
                active[row, k] = starts[k]
            for i in range(order):
                for k in range(count):
                    tile = <int32_t>(x[coordinates[i, k]] * widths[k] + offsets[i, k])
                    active[row, k] += strides[i, k] * tile
    return found


def fourier(
    const float[:, ::1] points not None, const float[:, ::1] orders not None, const float[::1] gains not None
):
    """Return ``gains[k] · cos(π Σ_i orders[i, k] x_i)``, to within 1e-4, for points x of the unit cube."""
    cdef int64_t rows = points.shape[0], size = points.shape[1], count = gains.shape[0], row, i, k
    if orders.shape[0] != size or orders.shape[1] != count:
        raise ValueError(f"orders must have shape {(size, count)}, got {np.shape(orders)}")
    found = np.zeros((rows, count), np.float32)
    cdef float[:, ::1] out = found
    cdef float x, square
    with nogil:
        for row in range(rows):
            for i in range(size):
                x = within_unit(points[row, i])
                for k in range(count):
                    out[row, k] += x * orders[i, k]
            for k in range(count):
                # For t ≥ 0, cos πt = sin x with x = π(|t mod 2 − 1| − ½), where Taylor's series is short.
                x = out[row, k] - 2 * <int32_t>(out[row, k] * <float>0.5)
                x = <float>3.14159265 * (abs(x - 1) - <float>0.5)
                square = x * x
                out[row, k] = gains[k] * x * (1 + square * (<float>(-1. / 6) + square * (
                    <float>(1. / 120) + square * (<float>(-1. / 5040) + square * <float>(1. / 362880)))))
    return found


cdef inline float dot(const float *weights, const Feature *row, int64_t width) noexcept nogil:
    cdef float[LANES] parts
    cdef float total = 0
    cdef int64_t blocks = width // <int64_t>LANES, block, k, lane
    for lane in range(LANES):
        parts[lane] = 0
    for block in range(blocks):
        k = block * <int64_t>LANES
        for lane in range(LANES):
            if Feature is float:
                parts[lane] += weights[k + lane] * row[k + lane]
            else:
                parts[lane] += weights[row[k + lane]]
    for k in range(blocks * <int64_t>LANES, width):
        if Feature is float:
            total += weights[k] * row[k]
        else:
            total += weights[row[k]]
    for lane in range(LANES):
        total += parts[lane]
    return total


cdef inline void add(float *weights, const Feature *row, int64_t width, float amount) noexcept nogil:
    cdef int64_t k
    for k in range(width):
        if Feature is float:
            weights[k] += amount * row[k]
        else:
            weights[row[k]] += amount


cdef int check(const Feature *rows, int64_t count, int64_t width, int64_t features) except -1:
    cdef int64_t k
    cdef uint32_t outside = 0, limit = <uint32_t>min(features, 2147483647)
    if Feature is float:
        outside = width != features
    else:
        for k in range(count * width):
            outside |= <uint32_t>rows[k] >= limit
    if outside or not features:
        raise ValueError(f"the features do not fit {features} weights for each action")
    return 0


def values(const float[:, ::1] weights not None, const Feature[:, ::1] features not None):
    """Return the value of every action for each row of features."""
    cdef int64_t rows = features.shape[0], width = features.shape[1], actions = weights.shape[0], row, a
    check(&features[0, 0], rows, width, weights.shape[1])
    found = np.empty((rows, actions), np.float32)
    cdef float[:, ::1] out = found
    with nogil:
        for row in range(rows):
            for a in range(actions):
                out[row, a] = dot(&weights[a, 0], &features[row, 0], width)
    return found


def learn(
    float[:, ::1] weights not None,
    const Feature[:, :, ::1] features not None,
    const uint8_t[:, :, ::1] masks not None,
    const int64_t[:, ::1] actions not None,
    const float[:, ::1] rewards not None,
    const uint8_t[:, ::1] terminated not None,
    const uint8_t[:, ::1] valid not None,
    float gamma,
    float trace_decay,
    float rate,
    float shared,
):
    """Move `weights` towards each step's λ-return, from the last step back to the first.

    The arrays are (steps, copies), with one more step of `features` and `masks`. The taken action's value
    moves by `rate` times its error, whatever the features' scale, and the others' by `shared` times that.
    """
    cdef int64_t steps = actions.shape[0], copies = actions.shape[1], width = features.shape[2]
    cdef int64_t count = weights.shape[0], t, c, a, taken
    found = np.shape(features)[:2], np.shape(masks), np.shape(rewards), np.shape(terminated), np.shape(valid)
    if found != ((steps + 1, copies), (steps + 1, copies, count), *[(steps, copies)] * 3):
        raise ValueError(f"the arrays do not all describe {steps} steps of {copies} copies")
    if not 0 <= np.min(actions) <= np.max(actions) < count:
        raise ValueError(f"actions must be between 0 and {count - 1}")
    check(&features[0, 0, 0], (steps + 1) * copies, width, weights.shape[1])
    cdef float[::1] later = np.zeros(copies, np.float32)
    cdef float ahead, value, norm, change
    cdef const Feature *row
    with nogil:
        for t in range(steps - 1, -1, -1):
            for c in range(copies):
                if not valid[t, c]:
                    continue
                ahead = 0
                if not terminated[t, c]:
                    ahead = -INFINITY
                    for a in range(count):
                        if masks[t + 1, c, a]:
                            value = dot(&weights[a, 0], &features[t + 1, c, 0], width)
                            ahead = value if value > ahead else ahead
                    if t + 1 < steps and valid[t + 1, c]:
                        ahead += trace_decay * (later[c] - ahead)
                later[c] = rewards[t, c] + gamma * ahead
                row, taken = &features[t, c, 0], actions[t, c]
                if Feature is float:
                    norm = dot(row, row, width)
                else:
                    norm = width
                if norm > 0:
                    change = rate * (later[c] - dot(&weights[taken, 0], row, width)) / norm
                    for a in range(count):
                        add(&weights[a, 0], row, width, change if a == taken else shared * change)
