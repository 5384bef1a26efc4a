"""The `--scheduler` flag, and the Dask client that it stands for."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from cfrl.errors import require_extra

_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[\w:.%]+\]):(?P<port>\d{1,5})")


def add_scheduler_flag(parser: argparse.ArgumentParser) -> None:
    """Add --scheduler."""
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="work on this Dask scheduler's workers: tcp://HOST:PORT, or tls://HOST:PORT with the "
        "certificates in Dask's configuration",
    )


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, or None if the flag was not given."""
    if address is None:
        yield None
        return
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts["port"]) < 2**16:
        raise ValueError(f"--scheduler must be tcp://HOST:PORT or tls://HOST:PORT, got {address!r}")
    require_extra("dask", "distributed")
    from distributed import Client, Security

    security: Any = Security()  # type: ignore[no-untyped-call]
    if address.startswith("tls://") and not (security.tls_ca_file and security.tls_client_cert):
        raise ValueError(
            f"--scheduler: {address} needs certificates; set distributed.comm.tls.ca-file, .client.cert and "
            ".client.key in Dask's configuration"
        )
    try:
        client: Any = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, RuntimeError) as error:
        raise ConnectionError(f"--scheduler: cannot connect to {address}: {error}") from None
    with client:
        yield client
