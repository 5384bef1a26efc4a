"""A file is whole or untouched, on the disk, and held by one run at a time."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from commands import command
from disks import room_for

from cfrl.io.files import atomic_write, exclusive, make_folder


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "solve NoisyGrid-11x11-v0 --out old.npy",  # small enough to fit in C's buffer
        "solve NoisyGrid-17x17w-v0 --out old.npy",
        "run NoisyGrid-5x5-v0 --rounds 300 --out old.npz",
        "solve NoisyGrid-5x5-v0 --plot old.jpg",
        "solve NoisyGrid-5x5-v0 --plot old.pdf",
    ],
)
def test_a_full_disk_keeps_the_old_file_names_it_and_is_not_the_users_mistake(line):
    import cfrl.results.plots.style  # noqa: F401  Matplotlib may write a cache of its own

    old = Path(line.split()[-1])
    old.write_text("precious")
    with room_for(1024):
        status, out, err = command(line)
    assert (status, out) == (1, "")
    assert err.endswith(f"cfrl: error: {old} cannot be written: File too large\n")
    assert (os.listdir(), old.read_text()) == ([old.name], "precious")


def test_an_error_keeps_its_class():
    with pytest.raises(FileNotFoundError, match="no/file cannot be written"), atomic_write(Path("no/file")):
        pass


def test_the_file_is_synced_before_its_rename_and_the_folders_after(monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, Path("a/b/file").exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    make_folder(Path("a/b"))
    with atomic_write(Path("a/b/file")) as file:
        file.write(b"x")
    order = [("a", False), (".", False), ("a/b/file", False), ("a/b", True)]
    assert synced == [(os.stat(name).st_ino, there) for name, there in order]


def test_a_private_file_is_never_open_to_others():
    Path("key").write_text("old")
    Path("key").chmod(0o644)
    with atomic_write(Path("key"), private=True):
        assert [stat.S_IMODE(draft.stat().st_mode) for draft in Path().glob(".*.part")] == [0o600]
    make_folder(Path("keys"), private=True)
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("key", "keys")] == [0o600, 0o700]


def test_a_path_has_one_holder_under_any_of_its_names():
    Path("link").symlink_to("state")
    with exclusive("state", Path("state")), exclusive("state", Path("other")):
        for name in ("state", "link"):
            with pytest.raises(ValueError, match=f"state {name} is in use"), exclusive("state", Path(name)):
                pass
    with exclusive("state", Path("state")):
        pass
    assert os.listdir() == ["link"]


def test_a_lock_dies_with_its_process():
    code = (
        "from cfrl.io.files import Path, exclusive\n"
        "with exclusive('state', Path('state')): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        with pytest.raises(ValueError, match="in use"), exclusive("state", Path("state")):
            pass
        other.kill()
    with exclusive("state", Path("state")):
        pass
    assert os.listdir() == []


def test_a_file_system_without_locks_is_still_used(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(RuntimeWarning, match="cannot be locked"), exclusive("state", Path("state")):
        pass
