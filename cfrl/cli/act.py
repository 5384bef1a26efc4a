"""`cfrl act`."""

import argparse
import zipfile

import cfrl
from cfrl.arguments import check_choice
from cfrl.cli.logs import add_encoding_flag, column_names
from cfrl.cli.parsing import Commands, check_distinct
from cfrl.errors import printable, warn_caller
from cfrl.federation.personal import PersonalPolicy
from cfrl.io.files import check_destination, check_path
from cfrl.problems.logs.formats import is_csv
from cfrl.problems.logs.gain import UNDECIDED
from cfrl.problems.logs.labels import Labels
from cfrl.problems.logs.options import ReadingOptions
from cfrl.problems.logs.policy import LabelledPolicy
from cfrl.results.service import LogPolicy, decide_for_file
from cfrl.words import counted

_MOST_ACTIONS = 12  # in the printed summary


def add_parser(commands: Commands) -> None:
    """Describe the command."""
    parser = commands.add_parser(
        "act",
        help="decide for a file of new records",
        description="Decide for new records, by a policy that was learnt from logs. The output has the "
        "records' own columns, then the action, and whether the decision is left to practice.",
        epilog="example:\n  cfrl act result.npz today.csv --out decisions.csv",
    )
    parser.add_argument("result", metavar="RESULT", help="the result of a run on logs")
    parser.add_argument("records", metavar="NEW", help="a table with the state's columns, in a log's formats")
    parser.add_argument("--out", metavar="FILE", required=True, help="the CSV file to write")
    parser.add_argument(
        "--column",
        metavar="state=NAME,...",
        action="append",
        default=[],
        help="the file's names for the state's columns, in their order, if the logs had other names",
    )
    parser.add_argument(
        "--agent",
        metavar="N|shared",
        help="with personal policies, whose to take (default: a site's own, or else the shared one)",
    )
    add_encoding_flag(parser)
    parser.set_defaults(handle=handle)


def handle(arguments: argparse.Namespace) -> None:
    """Decide, write, and print how often each action was chosen."""
    out = check_destination("--out", arguments.out)
    if not is_csv(out) or out.suffix.lower() in (".json", ".gz", ".bz2", ".xz", ".npz", ".xls"):
        raise ValueError(f"--out is written as CSV, so it cannot end in {out.suffix}")
    check_distinct({"RESULT": arguments.result, "NEW": arguments.records, "--out": out})
    options = ReadingOptions.of({"columns": column_names(arguments.column), "encoding": arguments.encoding})
    saved = check_path("RESULT", arguments.result)
    if saved.suffix.lower() in (".csv", ".json") and not zipfile.is_zipfile(saved):
        raise ValueError(f"RESULT must be the file from cfrl run --out, and not the policy table {saved}")
    result = cfrl.load(arguments.result)
    policy = result._policy
    if not isinstance(policy, LogPolicy):
        raise ValueError(f"{arguments.result} was not learnt from logs; in Python, result.act() decides")

    if isinstance(policy, LabelledPolicy) and not policy.acted.any():
        raise ValueError(f"{arguments.result} decides in no state; its run's summary says why")
    if own := _personal_policy(result, arguments.agent):
        assert isinstance(own._policy, LogPolicy)
        policy = own._policy
    source = check_path("NEW", arguments.records)
    names = _state_names(options, policy.state_labels)
    counts = decide_for_file(policy, source, out, names, options.encoding or "utf-8")

    records, left = counts.total(), counts.pop(None)
    whose = ""
    if result.personal:
        whose = f", by agent {own.agent}'s own policy" if own else ", by the shared policy"
    print(f"{printable(str(out))}: {counted(records, 'record')}{whose}")
    for action, count in counts.most_common(_MOST_ACTIONS):
        print(f"  {count:>9,}  {printable(str(action))}")
    if len(counts) > _MOST_ACTIONS:
        print(f"  {sum(sorted(counts.values())[:-_MOST_ACTIONS]):>9,}  other actions")
    print(f"  {left:>9,}  left to practice")
    if result.verdict and result.verdict.reason.startswith(UNDECIDED):
        warn_caller(result.verdict.reason)
    elif records and left == records:
        warn_caller("the policy decides for none of the records; are their labels and units the logs' own?")


def _personal_policy(result: cfrl.Result, agent: str | None) -> PersonalPolicy | None:
    """Return the one that --agent asks for, or None for the shared one. A site's result has only its own."""
    policies = {str(own.agent): own for own in result.personal or ()}
    if agent is None:
        return next(iter(policies.values())) if len(policies) == 1 else None
    return policies.get(check_choice("--agent", agent, ["shared", *policies]))


def _state_names(options: ReadingOptions, labels: Labels) -> list[str]:
    if others := options.columns.keys() - {"state"}:
        raise ValueError(f"--column can name only the state here, got {min(others)}")
    names = options.columns.get("state", list(labels.all_columns))
    if len(names) != len(labels.all_columns):
        raise ValueError(f"--column state= must give a name for each of {list(labels.all_columns)!r:.200}")
    return names
