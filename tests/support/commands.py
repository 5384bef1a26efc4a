"""The `cfrl` command, called in this process."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from cfrl.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


def command(line):
    """Run `cfrl LINE`."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(shlex.split(line))
        except SystemExit as ended:  # after --help
            status = ended.code
    return Done(status, out.getvalue(), err.getvalue())


def output(line):
    """Return what a command prints that must succeed in silence otherwise."""
    status, out, err = command(line)
    assert (status, err) == (0, "")
    return out


def mistake(line):
    """Return the one line that a user's mistake gives."""
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1), err
    assert err.startswith("cfrl: error: ")
    return err
