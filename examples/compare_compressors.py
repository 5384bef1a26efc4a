"""Which compressor reaches an RMSE of 0.05 with the fewest bits? Writes compressors.csv and compressors.png.

The runs are kept in the folder `compressors`, so a second call does only what you have added.
"""

import cfrl

grids = [
    {"compressor": ["none", "sign"]},
    {"compressor": ["topk", "sparsified"], "k": [5, 50]},
]
study = cfrl.sweep("NoisyGrid-11x11-v0", grids, seeds=3, out="compressors", gamma=0.8, rounds=340)

runs = study.to_frame(target=0.05)
bits = runs.groupby(["compressor", "k"], dropna=False).bits_to_target.agg(["count", "median"])
print(bits.sort_values("median").rename(columns={"count": "seeds that reach it", "median": "bits"}))

study.to_csv("compressors.csv", target=0.05)
study.plot("bits").savefig("compressors.png")
