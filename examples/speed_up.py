"""Two figures that a paper needs: the linear speed-up, and when a policy of its own pays an agent.

Writes speed_up.pdf and personal.pdf.
"""

from matplotlib import pyplot

import cfrl

shared = {"algorithm": "speedy", "gamma": 0.9, "seeds": 5}

# With noisy rewards, one agent's 120 samples of each pair are too few. More agents divide the error by √I.
alike = {"heterogeneity": 0, "noise_std": 1.0}
grid = {"agents": [1, 4, 16, 64]}
study = cfrl.sweep("Garnet", grid, baselines=["pooled"], env_kwargs=alike, samples=120, **shared)
study.plot("agents", "rmse", size="column").savefig("speed_up.pdf")
print(study)

# A personal policy takes as many samples again as its run. So that all draw 240, that run gets 120.
# With half this noise, an agent does about as well alone as with its personal policy.
worlds = [{"heterogeneity": kappa, "noise_std": 40.0, "seed": 0} for kappa in (0, 0.25, 0.5, 0.75, 1)]
shared |= {"env": "WindyCliff", "grid": {"env_kwargs": worlds}, "agents": 10}
plain = cfrl.sweep(**shared, samples=240, baselines=["alone", "optimum"])
personal = cfrl.sweep(**shared, samples=120, personal=True)

figure, ax = pyplot.subplots(figsize=(5, 3.8), layout="constrained")
plain.plot("heterogeneity", "value", labels=["shared", "alone"], ax=ax)
personal.plot("heterogeneity", "personal_value", labels=["personal"], ax=ax)
ax.set_ylabel("mean value in the agents' own worlds")
figure.savefig("personal.pdf")
print(personal.to_frame().groupby("env_heterogeneity")[["value", "personal_value"]].mean())
