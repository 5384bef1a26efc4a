"""`cfrl reproduce`."""

import argparse

from cfrl.cli.parsing import Commands, print_json
from cfrl.cli.sweep import add_work_flags, work_options


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "reproduce",
        help="redraw the paper's figures and test its claims",
        description="Draw the paper's 22 figures, and write report.md with a verdict on each of its claims.\n"
        "Runs are saved in the folder, so a second call does only what is missing.",
        epilog="examples:\n  cfrl reproduce --out paper\n  cfrl reproduce --out paper --figure 1\n"
        "  cfrl reproduce --frontier",
    )
    parser.add_argument("--out", metavar="FOLDER", help="(default: paper, or frontier with --frontier)")
    what = parser.add_mutually_exclusive_group()
    what.add_argument(
        "--frontier",
        action="store_true",
        help="draw the error against the bits of every algorithm and compressor, in place of the paper",
    )
    what.add_argument(
        "--figure",
        metavar="N",
        type=int,
        action="append",
        help="draw only this one, as figure-NN.png, and write no report; may be repeated",
    )
    parser.add_argument("--seeds", metavar="N", type=int, help="how many (default: 5, or 3 with --frontier)")
    add_work_flags(parser)
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Run, draw, and print the verdicts and the files."""
    out, seeds = ("frontier", 3) if arguments.frontier else ("paper", 5)
    arguments.out = out if arguments.out is None else arguments.out
    arguments.seeds = seeds if arguments.seeds is None else arguments.seeds
    if arguments.frontier:
        return _handle_frontier(arguments)

    from cfrl.experiments.paper.reproduction import reproduce

    with work_options(arguments) as options:
        files, findings = reproduce(arguments.out, arguments.figure, arguments.seeds, **options)
    if arguments.json:
        claims = [{"claim": f.text, "verdict": f.verdict, "condition": f.condition} for f in findings]
        print_json({"files": list(map(str, files)), "claims": claims})
        return
    for finding in findings:
        print(f"{finding.verdict:<24} {finding.text}")
    print(*(files[-1:] if findings else files), sep="\n")


def _handle_frontier(arguments: argparse.Namespace) -> None:
    from cfrl.experiments.frontier.measuring import frontier

    with work_options(arguments) as options:
        files = frontier(arguments.out, arguments.seeds, **options)
    if arguments.json:
        print_json({"files": list(map(str, files))})
    else:
        print(*files, sep="\n")
