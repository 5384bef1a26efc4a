"""A sweep's folder. docs/formats.md describes the format."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from cfrl.experiments.job import DIVERGED, FAILED, FINISHED, Outcome
from cfrl.io.archive import check_version
from cfrl.io.files import atomic_write, check_path, make_folder
from cfrl.results.result import load

VERSION = 1
_FORMAT = "cfrl sweep"
_ENDINGS = {FINISHED: ".npz", DIVERGED: ".diverged.npz", FAILED: ".failed.txt"}
_ABANDONED = 60  # seconds after which a half-written file is a killed sweep's, not a running one's


def check_folder(name: str, path: object) -> Path:
    """Return the path of a folder that holds a sweep, or can be made to. Nothing is written yet."""
    folder = check_path(name, path)
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise ValueError(f"{name} must name a folder, but {str(nearest)!r} is a file")
    if not os.access(nearest, os.W_OK):
        raise ValueError(f"{name}: the folder {str(nearest)!r} is not writable")
    if (label := folder / "sweep.json").exists():
        try:
            header = json.loads(label.read_bytes())
            found, version = header["format"], header["version"]
        except (KeyError, RecursionError, TypeError, ValueError):
            found = version = None
        if found != _FORMAT:
            raise ValueError(f"{name}: {label} is not from a sweep; choose another folder")
        check_version(f"{name}: {folder}", "sweep", version, VERSION)
    return folder


class Folder:
    """One file for each run, named by its key. A file is whole or absent, and there is no index to keep."""

    def __init__(self, path: Path) -> None:
        self._runs = path / "runs"
        make_folder(self._runs)
        if not (label := path / "sweep.json").exists():
            with atomic_write(label) as file:
                file.write(json.dumps({"format": _FORMAT, "version": VERSION}).encode() + b"\n")
        for draft in self._runs.glob(".*.part"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED:
                    draft.unlink()

    def _path(self, key: str, status: str) -> Path:
        return self._runs / f"{key}{_ENDINGS[status]}"

    def find(self, key: str) -> Outcome | None:
        """Return a saved run. One that failed, or whose file is damaged, is to be done again."""
        for status in (FINISHED, DIVERGED):
            try:
                return Outcome(status, load(self._path(key, status)))
            except (FileNotFoundError, ValueError):
                continue
        return None

    def keep(self, key: str, outcome: Outcome) -> None:
        """Save a run."""
        if outcome.result is None:
            with atomic_write(self._path(key, FAILED)) as file:
                file.write(outcome.traceback.encode(errors="backslashreplace"))
        else:
            outcome.result.save(self._path(key, outcome.status))
            self._path(key, FAILED).unlink(missing_ok=True)
