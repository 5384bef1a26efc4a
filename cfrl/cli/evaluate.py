"""`cfrl evaluate`."""

import argparse

import cfrl
from cfrl.cli.parsing import Commands, add_env_flags, print_json, problem_from


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "evaluate",
        help="say what a policy is worth; on logs, whether it is better than practice",
        description="Say what a saved policy is worth. On logs, say whether it is better than practice.",
        epilog="examples:\n"
        "  cfrl evaluate north.csv south.csv --policy policy.csv --gamma 0.95\n"
        "  cfrl evaluate FrozenLake-v1 --policy run.npz",
    )
    add_env_flags(parser)
    parser.add_argument(
        "--policy",
        metavar="FILE",
        required=True,
        help="a saved result; or, for logs, a CSV or JSON file with the columns of the state and the action",
    )
    parser.add_argument(
        "--gamma", type=float, help="the discount, in [0, 1] (default: a saved result's, or else as for run)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="fixes the rollouts, where there is no model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Evaluate and print."""
    found = cfrl.evaluate(problem_from(arguments), arguments.policy, arguments.gamma, seed=arguments.seed)
    if not arguments.json:
        print(found)
        return
    figures = {name: getattr(found, name) for name in ("value", "interval", "episodes", "coverage")}
    print_json(figures | (found.verdict.to_json() if found.verdict else {}))
