"""Try an idea for a compressor against Top-K. Writes own_compressor.png.

Edit `strong_signs` and call the script again: only its runs are done again.
"""

import numpy as np

import cfrl
from cfrl.compressors import Function, TopK

K = 10


def strong_signs(v):
    """Keep the signs of the K largest entries, and give them all their mean magnitude."""
    kept = np.argsort(-np.abs(v))[:K]
    sent = np.zeros_like(v)
    sent[kept] = np.copysign(np.abs(v[kept]).mean(), v[kept])
    return sent


# One float32, and for each entry a sign and an index among the map's 100 pairs.
mine = Function(strong_signs, bits=32 + K * (1 + 7))
grid = {"compressor": [mine, TopK(K)]}
study = cfrl.sweep("NoisyGrid-5x5-v0", grid, seeds=2, out="own_compressor", agents=10, rounds=200)
print(study)
study.plot("bits").savefig("own_compressor.png")
