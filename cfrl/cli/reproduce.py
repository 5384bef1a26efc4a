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
        epilog="examples:\n  cfrl reproduce --out paper\n  cfrl reproduce --out paper --figure 1",
    )
    parser.add_argument("--out", metavar="FOLDER", default="paper", help="(default: %(default)s)")
    parser.add_argument(
        "--figure",
        metavar="N",
        type=int,
        action="append",
        help="draw only this one, as figure-NN.png, and write no report; may be repeated",
    )
    parser.add_argument("--seeds", metavar="N", type=int, default=5, help="how many (default: %(default)s)")
    add_work_flags(parser)
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Run, draw, and print the verdicts and the files."""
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
