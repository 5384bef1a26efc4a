"""The jobs that the speed benchmark times."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from measuring import Work
from peers import PEERS, open_grid

if TYPE_CHECKING:
    from cfrl import MDP

ETA, BETA, GAMMA = 0.01, 0.8, 0.8  # as in the paper


@dataclass(frozen=True)
class Workload:
    """CompFedRL on an open square map. A peer's process never imports cfrl, so the methods do."""

    compressor: str = "topk"
    k: int | None = 50
    side: int = 11
    rounds: int = 10_000
    epochs: int = 1
    agents: int = 50
    slip: float = 0.0

    @property
    def samples(self) -> int:
        return self.side**2 * 4 * self.agents * self.rounds * self.epochs

    def model(self) -> "MDP":
        import cfrl
        from gym_noisygrid import NoisyGridEnv

        inner = "." * (self.side - 1)
        layout = ["S" + inner, *["." + inner] * (self.side - 2), inner + "G"]
        return cfrl.MDP.from_env(NoisyGridEnv(layout=layout, slip=self.slip))

    def keywords(self) -> dict[str, Any]:
        """Return the arguments of `cfrl.run`. The peers' sparsifier is the uniform one."""
        keywords = {"compressor": self.compressor, "k": self.k, "agents": self.agents, "rounds": self.rounds}
        keywords |= {"local_epochs": self.epochs, "learning_rate": ETA, "server_rate": BETA, "gamma": GAMMA}
        keywords |= {"probabilities": "uniform"} if self.compressor == "sparsified" else {}
        return keywords | {"progress": False}

    def ours(self, **changes: Any) -> Work:
        """Return the whole call of `cfrl.run`, with a fresh seed each time, and the model and Q* ready."""
        import cfrl

        model = self.model()
        keywords = self.keywords() | {"q_star": cfrl.solve(model, GAMMA)} | changes
        # A first, tiny run lays the model out for the kernels.
        cfrl.run(model, agents=1, gamma=GAMMA, rounds=1, local_epochs=1, q_star=keywords["q_star"])
        return lambda: cfrl.run(model, **keywords).rmse[-1]

    def peer(self, name: str) -> Work:
        settings = self.compressor, self.k or 0, self.agents, self.rounds, self.epochs, ETA, BETA
        return PEERS[name](open_grid(self.side), *settings)


TOP_50 = Workload()
LARGE = Workload(k=2600, side=256, rounds=20)
