"""Limits of control groups, read from a tree of our own."""

import os

import pytest

from cfrl import machine

MB = 10**6


@pytest.fixture
def groups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000", "c/cpu.max": "1 1"}, 3),
        ("3:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_the_cpu_quota(groups, membership, files, cores):
    groups(membership, files)
    assert machine.usable_cores() == cores


def test_the_tightest_memory_limit_above_the_process_counts_what_others_hold(groups):
    job = {"memory.max": 50 * MB, "memory.current": 45 * MB, "memory.stat": f"anon 1\ninactive_file {5 * MB}"}
    step = {"job/step/memory.max": 30 * MB, "job/step/memory.current": MB, "memory.max": "max"}
    groups("0::/job/step", {f"job/{name}": text for name, text in job.items()} | step)
    assert machine.free_memory() == 10 * MB
    with pytest.raises(ValueError, match=r"0\.0 GB is free"):
        machine.check_memory({"a table": 100 * MB})


def test_a_memory_limit_in_the_first_version(groups):
    files = {"memory/job/memory.limit_in_bytes": 50 * MB, "memory/job/memory.usage_in_bytes": 20 * MB}
    groups("4:memory:/job\n0::/", files)
    assert machine.free_memory() == 30 * MB
