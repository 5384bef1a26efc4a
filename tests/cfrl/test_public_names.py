"""What is public must be kept working for good, so a change to it is made here too, on purpose."""

import argparse
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cfrl
from cfrl.algorithms import ALGORITHMS
from cfrl.cli import COMMANDS
from cfrl.compressors.names import BUILT_IN

NAMES = {
    "cfrl": "MDP Agent Algorithm DivergenceError Evaluation Result Server Sweep compressors evaluate load "
    "benchmark run solve sweep theory Learner Log collect read_log",
    "cfrl.compressors": "QSGD Compressor Function Identity Lq RandK Rounding Sign Sparsified "
    "TernGrad TopK check",
    "cfrl.theory": "Bound Certificate Recipe Setting biased_bound biased_corollary biased_recipe certificate "
    "memory_bound round_contraction sparsified_constants topk_alpha unbiased_bound unbiased_corollary "
    "unbiased_recipe value_bound",
    "cfrl.network": "dry_run init join next_run serve stop",
    "cfrl.vertical": "Coordinator Federation Maze Meter Microgrid Party Plant Profiles ProtocolError "
    "Settings coordinate read_profiles take_part train",
    "cfrl.vertical.hosts": "Actor init join serve serve_actions",
    "gym_noisygrid": "NoisyGridEnv generate_maze",
}
RUN = (
    "env algorithm agents gamma seed threads progress q_star callback callback_every metrics "
    "metrics_every checkpoint checkpoint_every client workers settings"
)
ROBUST = "aggregator trim attack attackers"
AVERAGING = (
    "compressor rounds learning_rate server_rate error_feedback q0 participation "
    "k probabilities levels norm coding dropout quorum secure secure_limit "
    "downlink downlink_k downlink_probabilities downlink_levels downlink_norm downlink_coding " + ROBUST
)
APPROXIMATE = AVERAGING.replace(" server_rate", "").replace(" q0", "") + (
    " bounds copies local_steps trace_decay exploration exploration_steps evaluate_every evaluation_episodes"
    " stretch final_episodes"
)
SETTINGS = {
    "linear": f"{APPROXIMATE} features",
    "deep": f"{APPROXIMATE} network minibatches device downlink_feedback",
    "compfedrl": f"{AVERAGING} decay_rounds local_epochs",
    "fedasynq": f"{AVERAGING} decay_rounds local_steps behaviour averaging",
    "speedy": AVERAGING.replace("learning_rate server_rate", "samples"),
    "ppo": AVERAGING.replace(" q0", "")
    + " copies local_steps local_epochs minibatches trace_decay clip_range"
    " entropy_bonus hidden_units downlink_feedback final_episodes",
    "fewshot": "samples corrections",
    "pooled": f"{ROBUST} samples rounds participation dropout quorum secure secure_limit",
    "offline": f"{ROBUST} "
    "rounds participation dropout quorum secure secure_limit pessimism penalty value_range epsilon delta",
}
RESULT = (
    "act returns evaluations score weights suspects value optimal_value by_agent warnings "
    "q q_star config rmse max_error update_size uplink_bits downlink_bits samples name layout engine rounds "
    "total_bits total_saving policy to_frame plot save coverage counts policy_table save_policy privacy "
    "gain own_gain verdict contributors metrics personal"
)
MEMBERS = {
    "Server": "rounds finished q act terms participants broadcast collect state restore",
    "Agent": "check respond discard state restore",
    "Sweep": "plot to_csv to_frame to_latex",
    "Algorithm": "local combine learns_q",
    "Learner": "get_weights set_weights learn act",
    # The last three are what every kind of world has, for the library's own use.
    "Log": "name states actions state action reward next_state terminated dropped to_frame "
    "measurements next_measurements propensity starts_known "
    "feasible fingerprint reason",
    "Result": RESULT,
}
COMPRESSORS = "none topk sparsified randk qsgd terngrad lq sign rounding"
COMMAND_NAMES = (
    "run evaluate report act solve plot sweep reproduce vertical "
    "init next serve stop join key status invite revoke"
)
HEAVY = "pandas matplotlib scipy torch dask distributed loky tqdm psutil pettingzoo cryptography pygame"
HEAVY += " websockets jinja2"


@pytest.mark.parametrize("name", NAMES)
def test_the_names_of_each_package(name):
    if name.startswith("cfrl.vertical"):
        pytest.importorskip("torch")
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(NAMES[name].split())
    assert all(getattr(module, public).__doc__ for public in module.__all__)


@pytest.mark.parametrize("name", MEMBERS)
def test_the_members_of_each_class(name):
    kind = getattr(cfrl, name)
    members = {*getattr(kind, "__dataclass_fields__", ()), *dir(kind)}
    assert {member for member in members if not member.startswith("_")} == set(MEMBERS[name].split())


def test_the_keywords_the_compressors_and_the_commands():
    assert list(inspect.signature(cfrl.run).parameters) == RUN.split()
    assert {name: set(kind.settings()) for name, kind in ALGORITHMS.items()} == {
        name: set(words.split()) for name, words in SETTINGS.items()
    }
    assert set(BUILT_IN) == set(COMPRESSORS.split())
    commands = argparse.ArgumentParser().add_subparsers()
    for module in COMMANDS:
        module.add_parser(commands)
    assert list(commands.choices) == COMMAND_NAMES.split()


def test_the_interface_page_names_all_of_them():
    page = (Path(__file__).parents[2] / "docs" / "interface.md").read_text("utf-8")
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    lists = [*NAMES.values(), RUN, *SETTINGS.values(), RESULT, COMPRESSORS, COMMAND_NAMES]
    assert set(" ".join(lists).split()) - shown == set()


def test_importing_cfrl_and_a_plain_run_load_no_heavy_library():
    script = (
        "import sys, cfrl, cfrl.cli; print(*sys.modules); "
        "str(cfrl.run('NoisyGrid-5x5-v0', compressor='topk', k=5, rounds=2)); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    after_import, after_run = (set(line.split()) for line in done.stdout.splitlines())
    assert "gym_noisygrid" in after_import
    assert after_import & set(HEAVY.split()) == set()
    assert after_run & set(HEAVY.split()) == set()
