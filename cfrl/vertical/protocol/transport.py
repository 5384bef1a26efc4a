"""Running one member's side of a step over a connection, when the members are separate processes."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol, TypeVar

from cfrl.arguments import check_number
from cfrl.vertical.protocol.links import CoordinatorStep, PartyStep

T = TypeVar("T")
MAX_MESSAGE_BYTES = 2**30
LONGEST_WAIT = 1e6


class BytePipe(Protocol):
    """The methods of a `multiprocessing.connection.Connection` that do not pickle."""

    def send_bytes(self, message: bytes, /) -> None: ...

    def recv_bytes(self, limit: int, /) -> bytes: ...

    def poll(self, timeout: float, /) -> bool: ...


def take_part(step: PartyStep[T], connection: BytePipe, timeout: float = 60) -> T:
    """Run a party's `connect()`, `act(...)` or `learn()` with the coordinator, and return its result.

    A reply that takes over `timeout` seconds is missing, which raises `ProtocolError`.
    """
    timeout = check_number("timeout", timeout, 0, LONGEST_WAIT)

    def exchange(message: bytes) -> bytes | None:
        _send(connection, message)
        return _receive(connection, timeout)

    return run_step(step, exchange)


def run_step(step: PartyStep[T], exchange: Callable[[bytes], bytes | None]) -> T:
    """Run a party's step, given a function that sends a message and returns the reply."""
    try:
        message = next(step)
        while True:
            message = step.send(exchange(message))
    except StopIteration as end:
        result: T = end.value
        return result


def coordinate(step: CoordinatorStep, connections: Mapping[str, BytePipe], timeout: float = 60) -> None:
    """Run the coordinator's `connect()`, `act()` or `learn()`, given a connection for each party's name.

    A message that takes over `timeout` seconds is missing, which raises `ProtocolError`.
    """
    timeout = check_number("timeout", timeout, 0, LONGEST_WAIT)
    next(step)
    over = False
    while not over:
        deadline = time.monotonic() + timeout
        heard = {
            name: _receive(line, max(deadline - time.monotonic(), 0)) for name, line in connections.items()
        }
        replies, over = answer(
            step, {name: message for name, message in heard.items() if message is not None}
        )
        for name, reply in replies.items():
            _send(connections[name], reply)


def answer(step: CoordinatorStep, messages: Mapping[str, bytes]) -> tuple[Mapping[str, bytes], bool]:
    """Return the coordinator's replies, and whether they are the last of the step."""
    try:
        return step.send(messages), False
    except StopIteration as end:
        return end.value, True


def _send(connection: BytePipe, message: bytes) -> None:
    # If the peer has gone, its next message is missing, and that error names it.
    with suppress(ConnectionError):
        connection.send_bytes(message)


def _receive(connection: BytePipe, timeout: float) -> bytes | None:
    try:
        return connection.recv_bytes(MAX_MESSAGE_BYTES) if connection.poll(timeout) else None
    except (EOFError, OSError):
        return None
