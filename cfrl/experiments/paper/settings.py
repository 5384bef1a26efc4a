"""The runs of the paper's experiments, and the values that we chose where its text gives none."""

from dataclasses import asdict, dataclass
from typing import Any

# Each map with the budget k of the paper's figures on it, in the order of Figure 5.
BUDGETS = {"5x5": 5, "5x5w": 5, "6x6w": 5, "11x11": 50, "17x17w": 50}
MAIN_MAP = "11x11"
EPOCHS = 10_000  # T·K
LOCAL_EPOCHS = (1, 10)
FAMILIES = {"topk": "Top", "sparsified": "Sparsified"}

# Ours. The paper has them only in its pictures' legends.
LEVELS = (50, 5)
AGENTS = (1, 10, 50)
AGENTS_AND_RATES = ((1, 0.01), (10, 0.1), (50, 0.5))  # η in proportion to I keeps the mean's variance
# Both pass through η = 0.1, β = 0.8, and both start at a tenth of that, so that they can be compared.
SERVER_RATES = (0.08, 0.2, 0.4, 0.8)
LEARNING_RATES = (0.01, 0.05, 0.1, 0.5)


@dataclass(frozen=True)
class Configuration:
    """One curve's runs. The defaults are those of Figure 1, left."""

    map: str
    compressor: str
    k: int | None
    agents: int = 50
    local_epochs: int = 1
    learning_rate: float = 0.01
    server_rate: float = 0.8
    error_feedback: bool | None = None

    @property
    def env(self) -> str:
        """The environment's id."""
        return f"NoisyGrid-{self.map}-v0"

    @property
    def operator(self) -> str:
        """The compressor, as the paper names it."""
        return "FedRL (no compression)" if self.k is None else f"{FAMILIES[self.compressor]}-{self.k}"

    def grid(self) -> dict[str, Any]:
        """Return the grid of `cfrl.sweep` that holds this one combination."""
        keywords = {name: value for name, value in asdict(self).items() if name != "map"}
        return {"env": self.env, "gamma": 0.8, "rounds": EPOCHS // self.local_epochs, **keywords}


def compression(map: str, local_epochs: int, family: str = "none", k: int | None = None) -> Configuration:
    """Return a curve of Figure 1."""
    return Configuration(map, family, k, local_epochs=local_epochs)


def setup(map: str, agents: int, local_epochs: int) -> Configuration:
    """Return a curve of Figure 2, left."""
    return Configuration(map, "topk", BUDGETS[map], agents, local_epochs, server_rate=1.0)


def speedup(map: str, agents: int, learning_rate: float) -> Configuration:
    """Return a curve of Figure 2, right."""
    return Configuration(map, "topk", BUDGETS[map], agents, learning_rate=learning_rate)


def by_server_rate(map: str, family: str) -> list[Configuration]:
    """Return a panel of Figure 3."""
    return [
        Configuration(map, family, BUDGETS[map], learning_rate=0.1, server_rate=rate) for rate in SERVER_RATES
    ]


def by_learning_rate(map: str, family: str) -> list[Configuration]:
    """Return a panel of Figure 4."""
    return [Configuration(map, family, BUDGETS[map], learning_rate=rate) for rate in LEARNING_RATES]


def policy(map: str) -> Configuration:
    """Return a panel of Figure 6."""
    return Configuration(map, "topk", BUDGETS[map], local_epochs=10)
