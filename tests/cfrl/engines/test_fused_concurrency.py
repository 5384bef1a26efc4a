"""Runs beside each other, in a forked child, and under Ctrl-C."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from runs import assert_same_bits, grid, open_grid, trace

import cfrl

FORKING = """
import os, signal, cfrl
def run():
    return cfrl.run("NoisyGrid-11x11-v0", compressor="topk", k=9, rounds=20, threads=2, seed=1).q.tobytes()
first = run()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if run() == first else 3)
raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) or run() != first)
"""


def test_runs_from_several_python_threads_share_a_model_and_disturb_nothing():
    mdp = open_grid(11, slip=0.1)

    def run(seed):
        return cfrl.run(mdp, compressor="topk", k=20, rounds=40, threads=2, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(8)))
    for seed, result in enumerate(together):
        assert_same_bits(result, run(seed))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_in_a_parent_and_then_in_its_forked_child():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("engine", "threads", "size"),
    [
        ("fused", 1, {"rounds": 10**6}),
        ("fused", 2, {"rounds": 10**6}),
        ("fused", 1, {"rounds": 1, "local_epochs": 10**7}),
        ("fused", 2, {"rounds": 1, "local_epochs": 10**7}),
        ("fused", 2, {"rounds": 1, "local_epochs": 1, "agents": 10**9}),
        ("fused", 1, {"rounds": 3000, "local_epochs": 1, "agents": 10**6, "participation": 1e-6}),
        ("local", 1, {"rounds": 10**4}),
        ("local", 1, {"rounds": 1, "local_epochs": 10**9, "agents": 1}),
    ],
    ids=str,
)
def test_ctrl_c_stops_a_run_however_its_work_is_divided(engine, threads, size):
    """Each run would take many seconds. This thread's CPU time is a clock that other work leaves alone."""
    gc.collect()  # a signal is lost if it comes while a finalizer of some other test's objects runs
    mdp, usual = grid(), signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.15, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    began = time.thread_time()
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            trace(engine, mdp, threads, every=10**9, **size)
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, usual)
    assert time.thread_time() - began < 1.15
    assert cfrl.run(mdp, rounds=2).rounds == 2
