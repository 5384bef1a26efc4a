"""The `cfrl` command: parse, call the library, print."""

import argparse
import errno
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

import cfrl
from cfrl.cli import act, evaluate, hub, join, plot, report, reproduce, run, sites, solve, sweep, vertical
from cfrl.cli.advice import KnownFlags, in_flags
from cfrl.cli.parsing import Parser
from cfrl.errors import printable

COMMANDS = (run, evaluate, report, act, solve, plot, sweep, reproduce, vertical, hub, join, sites)

FAILED, MISTAKE, INTERRUPTED = 1, 2, 130
# Any other refusal by the system, such as a full disk, is not the user's mistake.
_WRONG_PATH = {
    getattr(errno, name)
    for name in ("EACCES", "EEXIST", "EISDIR", "ELOOP", "ENAMETOOLONG", "ENOENT", "ENOTDIR", "EPERM", "EROFS")
}
_MISTAKES = (ImportError, TypeError, ValueError)
_FAILURES = (cfrl.DivergenceError, MemoryError, OSError, RuntimeError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    parser = Parser(
        prog="cfrl",
        description="Compressed federated Q-learning. `cfrl COMMAND --help` describes each command.",
        epilog="example:\n  cfrl run NoisyGrid-11x11-v0 --compressor topk --k 50 --plot run.png",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(commands)
    parser.set_defaults(commands=commands.choices)
    # Pictures go to files, so no window toolkit is needed.
    os.environ["MPLBACKEND"] = "agg"
    flags: KnownFlags = {}
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message, flags)
            arguments = parser.parse_args(argv)
            flags = vars(arguments).pop("_flags")
            return _dispatch(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (*_MISTAKES, *_FAILURES) as error:
        if _is_from_a_hook(error):
            raise
        return _report(error, flags)
    except KeyboardInterrupt:
        print("cfrl: interrupted", file=sys.stderr)
        return INTERRUPTED


def _dispatch(arguments: argparse.Namespace) -> int:
    if arguments.version:
        print(cfrl.__version__)
        return 0
    if "handle" not in arguments:
        raise ValueError("name a command, such as run; `cfrl --help` lists them")
    status: int = arguments.handle(arguments) or 0
    sys.stdout.flush()
    return status


def _is_from_a_hook(error: BaseException | None) -> bool:
    """A fault in the user's own algorithm needs its traceback."""
    while error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        if any(isinstance(frame.f_locals.get("self"), cfrl.Algorithm | cfrl.Learner) for frame, _ in frames):
            return True
        error = error.__cause__
    return False


def _report(error: Exception, flags: KnownFlags) -> int:
    """Say what went wrong in one line, and return the exit status."""
    if isinstance(error, OSError):
        _say("error", error.strerror if error.strerror and error.filename is None else error, flags)
        return MISTAKE if error.errno in _WRONG_PATH else FAILED
    _say("error", str(error) or type(error).__name__, flags)
    return MISTAKE if isinstance(error, _MISTAKES) else FAILED


def _say(kind: str, message: object, flags: KnownFlags) -> None:
    line = in_flags(" ".join(str(message).split()), flags)
    print(f"cfrl: {kind}: {printable(line)}", file=sys.stderr)
