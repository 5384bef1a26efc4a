"""The discount of a problem whose user gave none."""

from collections.abc import Mapping
from typing import Any

from cfrl.arguments import check_number

USUAL_DISCOUNT = 0.99


def check_discount(name: str, value: object) -> float:
    """Return a discount that a problem states. With 1 it can be solved, but not learnt."""
    return check_number(name, value, 0, 1, "[]")


def stated_by(env: Any, name: str) -> float | None:
    """Return an environment's `metadata["discount"]`, if it has one."""
    metadata = getattr(env, "metadata", None)
    if not isinstance(metadata, Mapping) or metadata.get("discount") is None:
        return None
    return check_discount(f'metadata["discount"] of {name}', metadata["discount"])
