"""The parts that cannot work together, each with its reason."""

from typing import Any

from cfrl.compressors import Identity
from cfrl.errors import require_extra

MOST_SECURE_AGENTS = 1000


def check_secure(values: dict[str, Any], agents: int, active: int) -> None:
    """Refuse settings under which a secure sum would hide nothing, or could not be formed."""
    if type(values["compressor"]) is not Identity:
        raise ValueError(
            "secure=True takes no compressor: masks make every message dense, and the server can add only "
            "fixed-point numbers. Leave compressor out; downlink may still be compressed"
        )
    if active < 2 or agents > MOST_SECURE_AGENTS:
        raise ValueError(
            f"secure=True needs at least 2 agents in each round, as the sum of one hides nothing, and at "
            f"most {MOST_SECURE_AGENTS} agents in all; got {active} of {agents}"
        )
    if values["quorum"] is not None and values["quorum"] <= active // 2:
        raise ValueError(
            f"with secure=True, quorum must be at least {active // 2 + 1}, more than half of a round's "
            "agents: or else two halves could each reveal one of an agent's two masks"
        )
    require_extra("secure", "cryptography", "Crypto")


def refuse_secure(algorithm: str, needs: str, remedy: str) -> None:
    """Refuse a secure sum for an algorithm whose server `needs` more than sums."""
    raise ValueError(f"secure=True lets the server see only sums, but {algorithm} needs {needs}; {remedy}")
