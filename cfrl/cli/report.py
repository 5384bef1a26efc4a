"""`cfrl report`."""

import argparse
from pathlib import Path

import cfrl
from cfrl.cli.parsing import Commands, check_inputs_survive
from cfrl.errors import printable
from cfrl.io.files import atomic_write, check_destination


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "report",
        help="write one page about a result, for a review board",
        description="Write one HTML file about a saved result. It loads nothing, and prints well.",
        epilog="example:\n  cfrl report result.npz --out report.html --against january.npz",
    )
    parser.add_argument("result", metavar="RESULT", help="a hub's or a site's result, or cfrl run's --out")
    parser.add_argument("--out", metavar="FILE", help="the page (default: RESULT, as .html)")
    parser.add_argument("--against", metavar="OLD", help="an earlier result, to show what has changed since")
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Write the page, and print its path."""
    from cfrl.results.report.page import render

    result = cfrl.load(arguments.result)
    earlier = None if arguments.against is None else cfrl.load(arguments.against)
    out = check_destination("--out", arguments.out or Path(arguments.result).with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out must end in .html, got {out.name!r}; for a PDF, print the page in a browser")
    check_inputs_survive([("RESULT", arguments.result), ("--against", arguments.against)], {"--out": out})
    page = render(result, earlier)
    with atomic_write(out) as file:
        file.write(page.encode(errors="backslashreplace"))
    print(printable(str(out)))
