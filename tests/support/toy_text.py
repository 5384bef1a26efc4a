"""The ids of toy-text environments whose version depends on the release of Gymnasium."""

import gymnasium

TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
CLIFF = max(name for name in gymnasium.registry if name.startswith("CliffWalking-"))
