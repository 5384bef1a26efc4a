"""`cfrl join` and `cfrl key`."""

import argparse
from pathlib import Path

import cfrl
from cfrl.cli import vertical_hosts
from cfrl.cli.parsing import Commands, add_env_flags, check_inputs_survive, env_kwargs_from, problem_files
from cfrl.cli.run import print_result
from cfrl.cli.sites import (
    add_result_flags,
    flags_of,
    given,
    logging_to_stderr,
    own_objects,
    stopping_on_sigterm,
)
from cfrl.io.files import check_destination

_CONSENT = ("peers", "secure", "accept_membership_change", "max_epsilon", "delta")


def add_parser(commands: Commands) -> None:
    """Describe the commands."""
    join = commands.add_parser(
        "join",
        help="be one of a hub's sites",
        description="Take part in a hub's run, and write DIR/result.npz. The same command carries on, and "
        "joins the hub's next run. A log is read as the hub says, unless flags say otherwise.",
        epilog="examples:\n  cfrl join north.json NoisyGrid-5x5-v0 --state north\n"
        "  cfrl join north.json january.csv --state north --dry-run",
    )
    join.add_argument("invitation", metavar="INVITATION", help="this site's file from the hub")
    add_env_flags(join)
    join.add_argument("--state", metavar="DIR", required=True, help="this site's own folder")
    join.add_argument(
        "--proxy", metavar="URL", help="dial through this HTTP proxy, such as http://proxy:3128"
    )
    join.add_argument(
        "--wait", action="store_true", help="after a finished run, wait for the next, however long that takes"
    )
    join.add_argument("--device", metavar="NAME", help="for deep: PyTorch's, such as cuda (default: cpu)")
    join.add_argument(
        "--policy", metavar="FILE", help="from logs: save the policy as CSV; this site's own, if it has one"
    )
    add_result_flags(join)

    privacy = join.add_argument_group("what this site gives away")
    privacy.add_argument(
        "--dry-run", action="store_true", help="take no part, and print what would leave the site unmasked"
    )
    privacy.add_argument(
        "--secure",
        action=argparse.BooleanOptionalAction,
        help="insist on masks, or let a log do without them (default: a log needs masks or epsilon)",
    )
    privacy.add_argument(
        "--accept-membership-change",
        action="store_true",
        help="add the log to a total over other sites than last time; the difference can give a site away",
    )
    privacy.add_argument("--peers", metavar="FILE", help="a secure sum, with the sites whose keys are listed")
    privacy.add_argument(
        "--max-epsilon", metavar="EPSILON", type=float, help="the most for all its runs; DIR remembers it"
    )
    privacy.add_argument("--delta", type=float, help="the chance that goes with that (default: 1e-06)")
    vertical_hosts.add_join_flags(privacy)
    join.set_defaults(handle=handle_join)

    key = commands.add_parser(
        "key",
        help="print a site's public key",
        description="Print the public key that the other sites list in their --peers file.",
    )
    key.add_argument("state", metavar="DIR", help="the site's folder, which is made if it is missing")
    key.set_defaults(handle=handle_key)


@stopping_on_sigterm()
def handle_join(arguments: argparse.Namespace) -> None:
    """Be a site."""
    from cfrl.transport.invitations import Invitation

    if Invitation.read(arguments.invitation).kind == vertical_hosts.KIND:
        return vertical_hosts.handle_join(arguments)
    policy = None if arguments.policy is None else check_destination("--policy", arguments.policy)
    inputs = [("INVITATION", arguments.invitation), *problem_files(arguments)]
    check_inputs_survive(inputs, {"--policy": policy})
    file = Path(arguments.env[0]).expanduser()
    if policy is not None and (file.suffix == ".npz" or not (file.suffix or file.exists())):
        raise ValueError("--policy writes the policy of a run on logs; for others, DIR/result.npz holds it")

    keywords = given(arguments, ("state", "proxy")) | {"env_kwargs": env_kwargs_from(arguments)}
    if arguments.dry_run:
        return print(cfrl.network.dry_run(arguments.invitation, arguments.env, **keywords))
    keywords |= given(arguments, ("wait", "device", *_CONSENT)) | own_objects(arguments.algorithm)
    with logging_to_stderr(flags_of("join", arguments)):
        result = cfrl.network.join(arguments.invitation, arguments.env, **keywords)
    if policy is not None:
        written = result._with_policy_of(result.personal[0]) if result.personal else result
        written.save_policy(policy)
    print_result(result, arguments.json)


def handle_key(arguments: argparse.Namespace) -> None:
    """Print the key."""
    from cfrl.transport.site_folder import SiteFolder

    print(SiteFolder(arguments.state).public_key().hex())
