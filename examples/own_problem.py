"""When should a machine be replaced? A problem given as arrays, learnt by 20 agents."""

import numpy as np

import cfrl

AGES, KEEP, REPLACE = 8, 0, 1

# A machine that is kept ages with probability 0.6, and earns less the older it is. A new one costs 0.5.
P, R = np.zeros((AGES, 2, AGES)), np.zeros((AGES, 2))
for age in range(AGES):
    P[age, KEEP, age] += 0.4
    P[age, KEEP, min(age + 1, AGES - 1)] += 0.6
    P[age, REPLACE, 0] = 1
    R[age] = 1 - 0.15 * age, -0.5
mdp = cfrl.MDP.from_arrays(P, R)

result = cfrl.run(mdp, gamma=0.9, agents=20, compressor="topk", k=2, seed=0)
print(result)
print("Learnt: replace from age", result.policy.argmax())
print("Exact:  replace from age", cfrl.solve(mdp, gamma=0.9).argmax(axis=1).argmax())
