"""`cfrl run`."""

import argparse
import contextlib
from typing import Any

import cfrl
from cfrl.algorithms import ALGORITHMS
from cfrl.cli.parsing import (
    Commands,
    add_problem_flags,
    check_inputs_survive,
    print_json,
    problem_files,
    problem_from,
    read_npy,
)
from cfrl.cli.plot import picture_path, save_picture
from cfrl.cli.scheduler import add_scheduler_flag, connect
from cfrl.compressors.names import BUILT_IN
from cfrl.io.files import check_destination, check_path
from cfrl.results.summary import summary

# Keywords of cfrl.run, as (type, placeholder, help). A flag that is not given is not passed on.
FLAGS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "the run": {
        "algorithm": (str, "NAME", f"{', '.join(ALGORITHMS)} (default: compfedrl)"),
        "agents": (int, "I", "the number of agents (default: 50)"),
        "seed": (int, "N", "fixes every bit of the result (default: fresh, and printed)"),
        "threads": (int, "N", "the most threads to use (default: as many as pay)"),
        "q_star": (str, "FILE", "an .npy table to measure errors against (default: solved)"),
        "progress": (bool, "", "a bar on standard error (default: for long runs on a terminal)"),
        "checkpoint": (str, "FILE", "save to this file, and go on from it if it exists"),
        "checkpoint_every": (float, "SECONDS", "between saves (default: 30)"),
    },
    "learning": {
        "rounds": (int, "T", "rounds of communication (default: 1000)"),
        "local_epochs": (int, "K", "an agent's sweeps over all pairs in each round (default: 10)"),
        "learning_rate": (str, "ETA", "in (0, 1], or an .npy file with one for each round (default: 0.01)"),
        "server_rate": (float, "BETA", "the server's step, in (0, 1] (default: 0.8)"),
        "participation": (float, "SHARE", "of the agents, in each round (default: 1)"),
        "q0": (str, "FILE", "an .npy table to start from (default: zeros)"),
    },
    "trajectories (fedasynq)": {
        "local_steps": (int, "N", "an agent's steps in each round (default: 1000)"),
        "behaviour": (str, "POLICY", "uniform (default), an epsilon for epsilon-greedy, or an .npy file"),
        "averaging": (str, "NAME", "importance (default) or equal"),
    },
    "fewshot": {
        "samples": (int, "N", "each agent's draws of each pair (default: 10000)"),
        "corrections": (
            int,
            "N",
            "three exchanges each; 3 or more if agents differ (default: by samples, agents and gamma)",
        ),
    },
    "compression": {
        "compressor": (str, "NAME", f"{', '.join(BUILT_IN)} (default: none)"),
        "k": (int, "N", "the entries that an agent sends in a round"),
        "probabilities": (str, "NAME", "for sparsified: proportional (default) or uniform"),
        "levels": (int, "N", "for qsgd (default: 1) and rounding (3): the steps from 0 to the norm"),
        "coding": (str, "NAME", "for qsgd: fixed (default) or elias"),
        "norm": (float, "Q", "for lq: which norm, such as 1, 2 (default) or inf"),
        "error_feedback": (bool, "", "remember what was not sent (default: for biased compressors)"),
    },
}
_ARRAYS = ("q_star", "q0", "learning_rate", "behaviour")  # these may name an .npy file


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "run",
        help="let agents learn a Q-table together",
        description="Let agents learn one Q-table together, and print its error and the bits sent.",
        epilog="examples:\n"
        "  cfrl run NoisyGrid-11x11-v0 --compressor topk --k 50 --out run.npz --plot run.png\n"
        "  cfrl run NoisyGrid-17x17w-v0 --env-kwarg slip=0.2 --compressor sparsified --k 50 --json",
    )
    add_problem_flags(parser)
    for title, flags in FLAGS.items():
        group = parser.add_argument_group(title)
        for keyword, (kind, placeholder, text) in flags.items():
            value = {"type": kind, "metavar": placeholder}
            how = {"action": argparse.BooleanOptionalAction} if kind is bool else value
            group.add_argument(_flag(keyword), help=text, **how)
    add_scheduler_flag(parser)
    parser.add_argument(
        "--workers", metavar="NAME,...", help="with --scheduler, a worker's name for each agent"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--out", metavar="FILE", help="save the result, for cfrl.load and cfrl plot")
    output.add_argument("--plot", metavar="FILE", help="save its picture, as .png, .pdf or .svg")
    output.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Run, save and print."""
    out = None if arguments.out is None else check_destination("--out", arguments.out)
    picture = picture_path("--plot", arguments.plot)
    tables = [(_flag(name), path) for name in _ARRAYS if (path := getattr(arguments, name)) is not None]
    outputs = {"--out": out, "--plot": picture, "--checkpoint": arguments.checkpoint}
    check_inputs_survive([*problem_files(arguments), *tables], outputs)
    if arguments.workers is not None and arguments.scheduler is None:
        raise ValueError("--workers names the workers of a Dask cluster, so it needs --scheduler")
    problem, keywords = problem_from(arguments), _keywords(arguments)
    try:
        with connect(arguments.scheduler) as client:
            result = cfrl.run(problem, client=client, **keywords)
    except cfrl.DivergenceError as error:
        if out is None:
            raise
        error.result.save(out)
        raise cfrl.DivergenceError(f"{error}. The run so far is in {out}", error.result) from None
    if out is not None:
        result.save(out)
    if picture is not None:
        save_picture(result.plot(), picture)
    if arguments.json:
        print_json(
            {"env": result.name, "engine": result.engine, **summary(result), "config": {**result.config}}
        )
    else:
        print(result)


def _keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ["gamma", *(keyword for flags in FLAGS.values() for keyword in flags)]
    keywords = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.workers is not None:
        keywords["workers"] = [name.strip() for name in arguments.workers.split(",")]
    for name in ("learning_rate", "behaviour"):
        with contextlib.suppress(KeyError, ValueError):
            keywords[name] = float(keywords[name])
    if (
        isinstance(rate := keywords.get("learning_rate"), str)
        and not check_path("--learning-rate", rate).exists()
    ):
        raise ValueError(f"--learning-rate: {rate} is neither a number nor a file")
    for name in _ARRAYS:
        if isinstance(keywords.get(name), str) and (name, keywords[name]) != ("behaviour", "uniform"):
            keywords[name] = read_npy(_flag(name), keywords[name])
    return keywords


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
