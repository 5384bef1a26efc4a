"""`cfrl run`."""

import argparse
from pathlib import Path

import cfrl
from cfrl.cli.flags import add_setting_flags, setting_files, settings_from
from cfrl.cli.parsing import (
    Commands,
    add_problem_flags,
    check_inputs_survive,
    print_json,
    problem_files,
    problem_from,
)
from cfrl.cli.plot import picture_path, save_picture
from cfrl.cli.scheduler import add_scheduler_flag, connect
from cfrl.io.files import check_destination
from cfrl.problems import Problem
from cfrl.problems.logs.policy_table import is_json
from cfrl.results.summary import summary


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "run",
        help="let agents learn one policy together",
        description="Let agents learn one policy together, and print what it is worth and the bits sent.",
        epilog="examples:\n"
        "  cfrl run NoisyGrid-11x11-v0 --compressor topk --k 50 --out run.npz --plot run.png\n"
        "  cfrl run NoisyGrid-17x17w-v0 --env-kwarg slip=0.2 --compressor sparsified --k 50 --json\n"
        "  cfrl run north.csv south.csv --algorithm offline --gamma 0.99 --policy policy.csv",
    )
    add_problem_flags(parser)
    add_setting_flags(parser, without=["gamma"])
    add_scheduler_flag(parser)
    parser.add_argument(
        "--workers", metavar="NAME,...", help="with --scheduler, a worker's name for each agent"
    )
    output = parser.add_argument_group("output")
    output.add_argument("--out", metavar="FILE", help="save the result, for cfrl.load and cfrl plot")
    output.add_argument("--plot", metavar="FILE", help="save its picture, as .png, .pdf or .svg")
    output.add_argument(
        "--policy", metavar="FILE", help="save a table's policy as .json; or, from logs, as CSV"
    )
    output.add_argument("--json", action="store_true", help="print one JSON object in place of the summary")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Run, save and print."""
    out = None if arguments.out is None else check_destination("--out", arguments.out)
    picture = picture_path("--plot", arguments.plot)
    policy = None if arguments.policy is None else check_destination("--policy", arguments.policy)
    outputs = {"--out": out, "--policy": policy, "--plot": picture, "--checkpoint": arguments.checkpoint}
    check_inputs_survive([*problem_files(arguments), *setting_files(arguments)], outputs)
    if arguments.workers is not None and arguments.scheduler is None:
        raise ValueError("--workers names the workers of a Dask cluster, so it needs --scheduler")
    keywords = settings_from(arguments)
    problem = problem_from(arguments, keywords.get("algorithm"))
    if policy is not None:
        _check_has_table(problem, policy)
    if arguments.workers is not None:
        keywords["workers"] = [name.strip() for name in arguments.workers.split(",")]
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
    if policy is not None:
        result.save_policy(policy)
    if picture is not None:
        save_picture(result.plot(), picture)
    print_result(result, arguments.json)


def _check_has_table(problem: Problem, path: Path) -> None:
    has_measurements = bool(problem.logs) and problem.logs[0].measurements is not None
    if has_measurements or not problem.spec.is_finite:
        raise ValueError("--policy writes a table, and measurements give a function; --out holds it")
    if not problem.logs and not is_json(path):
        raise ValueError("--policy writes CSV only for a run on logs; give it a name that ends in .json")


def print_result(result: cfrl.Result, as_json: bool) -> None:
    """Print the summary, or one JSON object."""
    if as_json:
        print_json(
            {"env": result.name, "engine": result.engine, **summary(result), "config": {**result.config}}
        )
    else:
        print(result)
