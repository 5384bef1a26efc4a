"""A pinned agent's checkpoints, which stay on its worker. The driver's checkpoint holds only a receipt."""

import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cfrl import streams
from cfrl.io.archive import Arrays, read_archive, write_archive
from cfrl.io.files import make_folder
from cfrl.problems import Problem
from cfrl.problems.fingerprints import describe_problem, same_dynamics

VERSION = 1
FOLDER = Path("cfrl-checkpoints")  # in the worker's working directory, since Dask deletes its own


class AgentFiles:
    """The files of one agent in one run.

    Every save makes a new file, and the old one goes only when the driver has the new receipt on its disk.
    So whenever either is killed, the driver's checkpoint names a file that exists.
    """

    def __init__(self, agent: int, problem: Problem) -> None:
        self._agent, self._problem = agent, problem
        self._run = self._save = secrets.token_bytes(8)

    def write(self, state: Arrays) -> Arrays:
        """Save a state here, and return the receipt."""
        header = {"streams": streams.VERSION, "problem": self._description}
        self._save = secrets.token_bytes(8)
        make_folder(self._path.parent)
        write_archive(self._path, "agent", VERSION, header, state)
        return {"receipt": np.frombuffer(self._run + self._save, np.uint8)}

    def read(self, receipt: Arrays) -> Arrays:
        """Return the state that a receipt stands for."""
        token = receipt["receipt"].tobytes()
        self._run, self._save = token[:8], token[8:16]
        if not self._path.is_file():
            raise ValueError(f"its state is not in {self._path}; start the worker in the folder that it had")
        header, state = read_archive(self._path, "agent", VERSION)
        if not same_dynamics(header["problem"], self._description, header["streams"]):
            raise ValueError("its function now builds another env than the one that it learnt from")
        return state

    def remove_others(self) -> None:
        """Delete all but the latest save."""
        for path in self._path.parent.iterdir():
            if path != self._path:
                path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return FOLDER.resolve() / f"agent-{self._agent}-{self._run.hex()}" / f"{self._save.hex()}.npz"

    @cached_property
    def _description(self) -> dict[str, Any]:
        return describe_problem(self._problem)
