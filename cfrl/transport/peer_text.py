"""Text that came from a peer."""

from cfrl import errors

LONGEST_REASON = 1000


def printable(text: str) -> str:
    """Return a peer's words as one short line that cannot steer a terminal or forge a line of the log."""
    return errors.printable(text[:LONGEST_REASON])
