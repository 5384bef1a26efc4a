"""Users' own compressors and environments: never a stale result, and no needless run."""

import copyreg
import functools
import importlib
import os
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from runs import Simulated, assert_same_bits

import cfrl
from cfrl.algorithms import ALGORITHMS
from cfrl.compressors import Function
from cfrl.experiments.digest import digest
from cfrl.experiments.grid import combinations
from cfrl.experiments.serialised import serialise

ENV = "NoisyGrid-5x5-v0"
QUICK = {"seeds": 1, "rounds": 4, "agents": 2}

# No edit below changes what the compressor does to a small vector, so only its code can tell.
SOURCE = """
import functools
import numpy as np
from cfrl.compressors import Compressor, Function, Identity

LIMIT = 101

def helper(v, most=102):
    return np.clip(v, -most, LIMIT)

class Base(Compressor):
    floor = -103

    def decode(self, data, size, rng=None):
        return Identity().decode(data, size).clip(self.floor, self.roof)

    @property
    def roof(self):
        return min(104, self.attic)

    @functools.cached_property
    def attic(self):
        return 500

class Mine(Base):
    def __init__(self, inner, level):
        self.inner, self.level = inner, level

    def encode(self, v, rng=None):
        return Identity().encode(np.minimum(self.inner(helper(v)), self.level))

def closure(bound):
    return lambda v: np.array([min(x, bound, 105) for x in v])

def limited(v, limit):
    return np.minimum(closure(106)(v), limit)

compressor = Mine(Function(functools.partial(limited, limit=107), bits=108), level=109)
compressor.attic = 110
"""


def cell(source, monkeypatch):
    """Run some code as a notebook does, and return its namespace."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(source, vars(main))
    return main


def sweep(compressor, out, **keywords):
    return cfrl.sweep(ENV, {"compressor": [compressor]}, out=out, **{"threads": 1, **QUICK, **keywords})


def test_any_edit_that_a_compressor_can_reach_makes_a_new_run(tmp_path, monkeypatch):
    def reused(source):
        study = sweep(cell(source, monkeypatch).compressor, tmp_path)
        assert all(study.results)
        return study.reused

    unrelated = "# A comment, and a global that is named like an attribute.\nlevel = 1"
    assert (reused(SOURCE), reused(unrelated + SOURCE)) == (0, 1)
    assert [number for number in range(101, 111) if reused(SOURCE.replace(str(number), "200"))] == []


def test_a_function_inside_a_ufunc_counts():
    def capped(limit):
        return digest(np.frompyfunc(lambda x: min(x, limit), 1, 1))

    assert capped(1) == capped(1) != capped(2)


def test_a_part_of_the_grid_finds_its_runs(tmp_path):
    compressor, envs = Function(lambda v: v / 2, 1), [ENV, "NoisyGrid-6x6w-v0"]
    for part, reused in ((envs, 0), (envs[1:], 1)):
        study = cfrl.sweep(None, {"env": part}, out=tmp_path, threads=1, compressor=compressor, **QUICK)
        assert study.reused == reused


def test_a_sweep_leaves_a_class_tied_to_its_globals(monkeypatch):
    main = cell(SOURCE, monkeypatch)
    sweep(main.compressor, None)
    with ThreadPoolExecutor(1) as executor:
        sweep(main.compressor, None, executor=executor)
    main.LIMIT = 2
    assert main.compressor([3.0]) == 2


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "own_module.py").write_text(source)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("own_module", None)


def test_workers_run_the_code_that_was_imported_not_what_its_file_says_now(write_module):
    write_module("def shrink(v):\n    return v / 2")
    compressor = Function(importlib.import_module("own_module").shrink, 1)
    write_module("def shrink(v):\n    return v / 4")
    result = sweep(compressor, None, seeds=2, threads=2).results[0]
    assert_same_bits(result, cfrl.run(ENV, compressor=compressor, rounds=4, agents=2, seed=0))


def test_an_import_inside_a_function_counts(tmp_path, write_module):
    def clipped(v):
        from own_module import LIMIT

        return v.clip(-LIMIT, LIMIT)

    reused = []
    for limit in (100, 100, 200):
        write_module(f"LIMIT = {limit}")
        sys.modules.pop("own_module", None)
        reused.append(sweep(Function(clipped, 1), tmp_path / "study").reused)
    assert reused == [0, 1, 0]


def test_a_file_that_the_code_names_counts(tmp_path):
    path, reused = tmp_path / "limit.txt", []
    for text in ("100", "100", "200"):
        path.write_text(text)
        compressor = Function(lambda v: v.clip(None, float(path.read_text())), 1)
        reused.append(sweep(compressor, tmp_path / "study").reused)
    assert reused == [0, 1, 0]


def test_what_the_code_fetches_as_it_runs_counts(tmp_path, monkeypatch):
    reused, compressor = [], Function(lambda v: v, lambda _: int(os.getenv("COST")))
    for cost in ("1", "1", "2"):
        monkeypatch.setenv("COST", cost)
        reused.append(sweep(compressor, tmp_path).reused)
    assert reused == [0, 1, 0]


def test_use_before_a_sweep_changes_nothing(tmp_path):
    env = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs)
    settings = {"algorithm": "fedasynq", "local_steps": 5, "compressor": Function(lambda v: v, 1), **QUICK}
    cfrl.sweep(env, {}, out=tmp_path, threads=1, **settings)
    env.reset()
    env.step(1)
    settings["compressor"]([1.0])
    assert cfrl.sweep(env, {}, out=tmp_path, threads=1, **settings).reused == 1


def test_an_object_that_cannot_be_copied_runs_here_and_is_never_reused(tmp_path):
    env = Simulated()
    env.lock = threading.Lock()
    assert digest(env) is None
    for _ in range(2):
        study = cfrl.sweep(env, {}, out=tmp_path, **QUICK | {"seeds": 2})
        assert study.reused == 0
    assert_same_bits(study.results[1], cfrl.run(Simulated(), rounds=4, agents=2, seed=1))


def test_each_run_gets_its_own_copy():
    class Tiring(Simulated):
        calls = 0

        def sample_all(self, rng):
            self.calls += 1
            next_state, reward, terminated = super().sample_all(rng)
            return next_state, reward / self.calls, terminated

    study = cfrl.sweep(env := Tiring(), {}, threads=1, **QUICK | {"seeds": 2})
    assert env.calls == 0
    assert_same_bits(study.results[1], cfrl.run(Tiring(), rounds=4, agents=2, seed=1))


def test_another_process_finds_the_same_runs(tmp_path):
    script = f"""{SOURCE}
import cfrl, gym_noisygrid

class Halved(gym_noisygrid.NoisyGridEnv):
    names = {{"some", "words", "in", "no", "order"}}

    def sample_all(self, rng):
        next_state, reward, terminated = super().sample_all(rng=rng)
        return next_state, reward / 2, terminated

study = cfrl.sweep(Halved(), {{"compressor": [compressor, "none"]}}, out="study", threads=1, **{QUICK})
print(study.reused, all(study.results))
"""
    printed = [
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) for _ in range(2)
    ]
    assert printed == ["0 True\n", "2 True\n"]


def test_a_sweep_teaches_pickle_nothing():
    sweep(Function(lambda v: v, 1), None, executor=ThreadPoolExecutor(1))
    assert functools.cached_property not in copyreg.dispatch_table


def test_a_class_with_a_cached_property_can_leave_the_process(monkeypatch):
    [combination] = combinations(ENV, {"compressor": cell(SOURCE, monkeypatch).compressor}, {}, 1)
    assert b"attic" in serialise(combination).data


def test_a_changed_subclass_of_a_built_in_algorithm_runs_again(tmp_path, monkeypatch):
    source = "from cfrl.algorithms import ALGORITHMS\nclass Mine(ALGORITHMS['fedasynq']):\n name = 'mine'\n"
    reused = []
    for rate in (0.01, 0.01, 0.5):
        mine = cell(f"{source} def rate(self, round): return {rate}", monkeypatch).Mine
        monkeypatch.setitem(ALGORITHMS, "mine", mine)
        study = cfrl.sweep(ENV, {"algorithm": "mine"}, out=tmp_path, threads=1, **QUICK)
        assert_same_bits(study.results[0], cfrl.run(ENV, "mine", rounds=4, agents=2, seed=0))
        reused.append(study.reused)
    assert reused == [0, 1, 0]


ALGORITHM = """
import dataclasses, cfrl

@dataclasses.dataclass(frozen=True)
class Mine(cfrl.Algorithm):
    rate: float = 0.1
    value: object = abs

    def local(self, q, agents):
        return self.rate * (agents.sample().bellman(q) - q).clip(None, 100)
"""


def test_a_users_algorithm_is_swept_by_its_fields_and_runs_again_when_edited(tmp_path, monkeypatch):
    def swept(source, **grid):
        mine = cell(source, monkeypatch).Mine
        return mine, cfrl.sweep(ENV, {"algorithm": mine(), **grid}, out=tmp_path, threads=1, **QUICK)

    mine, study = swept(ALGORITHM, rate=[0.1, 0.5])
    assert_same_bits(study.results[1], cfrl.run(ENV, mine(0.5), rounds=4, agents=2, seed=0))
    frame = study.to_frame()[["algorithm", "rate", "value_setting"]]
    assert frame.to_numpy().tolist() == [["Mine", 0.1, "abs"], ["Mine", 0.5, "abs"]]
    sources = [ALGORITHM, ALGORITHM.replace("100", "200"), ALGORITHM.replace("abs", "lambda: 1")]
    assert [swept(source)[1].reused for source in (*sources, sources[-1])] == [1, 0, 0, 1]


def test_algorithms_that_differ_only_in_a_function_have_a_curve_each(monkeypatch):
    mine = cell(ALGORITHM, monkeypatch).Mine
    grid = {"algorithm": ["compfedrl", mine(value=lambda: 1), mine(value=lambda: 2)]}
    assert len(set(cfrl.sweep(ENV, grid, threads=1, **QUICK)._labels)) == 3
