"""Spanning forests, which tell what is reachable on a map and carve mazes."""

import numpy as np
from numpy.typing import NDArray


def spanning_forest(
    nodes: int, tails: NDArray[np.int32], heads: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return each node's component, and which edges form the forest that prefers earlier edges.

    This is Borůvka's algorithm. Every component takes its earliest outgoing edge at once, so a pass is a
    few array operations and at least halves the components that can still grow. A flood fill would need
    a pass for each cell of a winding corridor.
    """
    component = np.arange(nodes, dtype=np.int32)
    edges = np.arange(len(tails), dtype=np.int32)
    in_forest = np.zeros(len(tails), dtype=np.bool_)
    while len(edges):
        positions = np.arange(len(edges), dtype=np.int32)
        earliest = np.full(nodes, len(edges), dtype=np.int32)
        np.minimum.at(earliest, tails, positions)
        np.minimum.at(earliest, heads, positions)
        growing = np.flatnonzero(earliest < len(edges))
        taken = earliest[growing]
        in_forest[edges[taken]] = True

        itself = np.arange(nodes, dtype=np.int32)
        parent = itself.copy()
        parent[growing] = tails[taken] + heads[taken] - growing  # The edge's other end.
        # The only cycles are two components that took the same edge. The lower one becomes the root.
        is_root = (parent[parent] == itself) & (itself <= parent)
        parent[is_root] = itself[is_root]
        while not is_root[parent].all():
            parent = parent[parent]

        merged = (np.cumsum(is_root, dtype=np.int32) - 1)[parent]
        nodes = int(is_root.sum())
        component, tails, heads = merged[component], merged[tails], merged[heads]
        outgoing = tails != heads
        edges, tails, heads = edges[outgoing], tails[outgoing], heads[outgoing]
    return component, in_forest


def regions(passable: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Label the passable cells of a grid so that two share a label if a path joins them.

    The labels of the other cells mean nothing.
    """
    # The nodes are the horizontal runs of passable cells, of which an open map has few.
    run = np.cumsum(_run_starts(passable), dtype=np.int32).reshape(passable.shape)
    touching = _run_starts(passable[:-1] & passable[1:])
    component, _ = spanning_forest(int(run[-1, -1]) + 1, run[:-1][touching], run[1:][touching])
    return component[run]


def _run_starts(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    starts = mask.copy()
    starts[:, 1:] &= ~mask[:, :-1]
    return starts
