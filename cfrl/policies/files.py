"""The policy in a result's file."""

from pathlib import Path

from cfrl.arguments import check_number
from cfrl.io import upgrade
from cfrl.io.archive import read_archive, reading
from cfrl.policies.base import Policy

RESULT_VERSION = 3


def read_policy(path: Path) -> tuple[Policy, float]:
    """Return a saved result's policy, and the discount that it was learnt for."""
    header, arrays = read_archive(path, "result", RESULT_VERSION)
    with reading(path):
        header = upgrade.result_header(header, arrays)
        policy = Policy.of_kind(header["policy"]["kind"]).from_stored(header["policy"], arrays)
        return policy, check_number("gamma", header["config"]["gamma"], 0, 1, "[]")
