"""Vertical federated reinforcement learning: parties that each see part of one world learn together."""

# ruff: noqa: E402
from cfrl.errors import require_extra as _require_extra

_require_extra("vertical", "torch", "pettingzoo", "cryptography")

from cfrl.privacy.errors import ProtocolError
from cfrl.vertical.meters.meter import Meter
from cfrl.vertical.meters.profiles import Profiles
from cfrl.vertical.meters.reading import read_profiles
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.federation import Federation
from cfrl.vertical.protocol.party import Party
from cfrl.vertical.protocol.transport import coordinate, take_part
from cfrl.vertical.settings import Settings
from cfrl.vertical.training import train
from cfrl.vertical.worlds.grid_sides import register as _register_sides
from cfrl.vertical.worlds.maze import Maze
from cfrl.vertical.worlds.microgrid import Microgrid
from cfrl.vertical.worlds.plant import Plant

_register_sides()

__all__ = [
    "Coordinator",
    "Federation",
    "Maze",
    "Meter",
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
