"""Vertical federated reinforcement learning: parties that each see part of one world learn together."""

# ruff: noqa: E402
from cfrl.errors import require_extra as _require_extra

_require_extra("vertical", "torch", "pettingzoo", "cryptography")

from cfrl.vertical.channel import ProtocolError
from cfrl.vertical.coordinator import Coordinator
from cfrl.vertical.federation import Federation
from cfrl.vertical.maze import Maze
from cfrl.vertical.meters import read_profiles
from cfrl.vertical.microgrid import Microgrid
from cfrl.vertical.party import Party
from cfrl.vertical.plant import Plant
from cfrl.vertical.profiles import Profiles
from cfrl.vertical.settings import Settings
from cfrl.vertical.training import train
from cfrl.vertical.transport import coordinate, take_part

__all__ = [
    "Coordinator",
    "Federation",
    "Maze",
    "Microgrid",
    "Party",
    "Plant",
    "Profiles",
    "ProtocolError",
    "Settings",
    "coordinate",
    "read_profiles",
    "take_part",
    "train",
]
