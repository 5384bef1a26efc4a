"""The paper's experiments: its figures and its claims, declared as data on top of `cfrl.sweep`."""
