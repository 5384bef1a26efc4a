"""The paper's 22 figures, as data."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

from cfrl.experiments.paper import settings
from cfrl.experiments.paper.settings import BUDGETS, FAMILIES, LOCAL_EPOCHS, MAIN_MAP, Configuration


@dataclass(frozen=True)
class PaperCurve:
    """A curve. `look` is its place among the styles of line, and is the same wherever its label is."""

    label: str
    setting: Configuration
    look: int


@dataclass(frozen=True)
class PaperPanel:
    """Curves of the RMSE against `x`."""

    title: str
    x: str
    lines: tuple[PaperCurve, ...]


@dataclass(frozen=True)
class PaperFigure:
    """Panels of curves; or the five maps, bare or with what was learnt on them."""

    title: str
    caption: str
    panels: tuple[PaperPanel, ...] = ()
    kind: Literal["curves", "maps", "policies"] = "curves"

    def settings(self) -> list[Configuration]:
        """Return the runs that the figure shows."""
        if self.kind == "policies":
            return [settings.policy(map) for map in BUDGETS]
        return [line.setting for panel in self.panels for line in panel.lines]


def _compression(map: str) -> PaperFigure:
    def panel(epochs: int) -> PaperPanel:
        plain = settings.compression(map, epochs)
        lines: list[PaperCurve] = []
        for family in FAMILIES:
            for k in settings.LEVELS:
                setting = settings.compression(map, epochs, family, k)
                lines.append(PaperCurve(setting.operator, setting, len(lines)))
        lines.append(PaperCurve(plain.operator, plain, look=6))
        return PaperPanel(f"K = {epochs}", "uplink_bits", tuple(lines))

    caption = "I = 50, η = 0.01, β = 0.8, T·K = 10,000"
    return PaperFigure(f"Compression on {map}", caption, tuple(panel(epochs) for epochs in LOCAL_EPOCHS))


def _agents(map: str) -> PaperFigure:
    left = tuple(
        PaperCurve(f"I = {agents}, K = {epochs}", settings.setup(map, agents, epochs), look)
        for look, (agents, epochs) in enumerate(product(settings.AGENTS, LOCAL_EPOCHS))
    )
    right = tuple(
        PaperCurve(f"I = {agents}, η = {rate}", settings.speedup(map, agents, rate), look)
        for look, (agents, rate) in enumerate(settings.AGENTS_AND_RATES, start=len(left))
    )
    panels = PaperPanel("η = 0.01, β = 1", "uplink_bits", left), PaperPanel("K = 1, β = 0.8", "round", right)
    return PaperFigure(f"Agents and local epochs on {map}", f"Top-{BUDGETS[map]}, T·K = 10,000", panels)


def _rates(map: str, keyword: str) -> PaperFigure:
    name, symbol, other, curves = {
        "server_rate": ("The federated parameter", "β", "η = 0.1", settings.by_server_rate),
        "learning_rate": ("The learning rate", "η", "β = 0.8", settings.by_learning_rate),
    }[keyword]
    panels = []
    for family in FAMILIES:
        runs = curves(map, family)
        lines = (
            PaperCurve(f"{symbol} = {getattr(run, keyword)}", run, look) for look, run in enumerate(runs)
        )
        panels.append(PaperPanel(runs[0].operator, "round", tuple(lines)))
    return PaperFigure(f"{name} on {map}", f"I = 50, T = 10,000, K = 1, {other}", tuple(panels))


def _four(map: str) -> list[PaperFigure]:
    return [_compression(map), _agents(map), _rates(map, "server_rate"), _rates(map, "learning_rate")]


_IN_ORDER = [
    *_four(MAIN_MAP),
    PaperFigure("The five maps", "S is the start and G the goal; the walls' layouts are ours", kind="maps"),
    PaperFigure(
        "Learnt values and policies", "I = 50, T = 1,000, K = 10, η = 0.01, β = 0.8", kind="policies"
    ),
    *(figure for map in BUDGETS if map != MAIN_MAP for figure in _four(map)),
]
FIGURES = dict(enumerate(_IN_ORDER, start=1))
