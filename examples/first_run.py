"""Learn one map with 50 agents, check the answer, and keep it. Writes first_run.npz and first_run.png."""

import gymnasium

import cfrl

env = gymnasium.make("NoisyGrid-11x11-v0")
result = cfrl.run(env, compressor="topk", k=50, seed=0)
print(result)

# This needs the model, but not Q*.
lower, upper, _ = cfrl.theory.certificate(env, result)
print(f"The largest error is certainly between {lower:.3f} and {upper:.3f}.")

result.save("first_run.npz")
result.plot().savefig("first_run.png")
