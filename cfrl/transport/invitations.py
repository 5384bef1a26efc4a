"""All that a site needs to reach its hub: the address, the hub's certificate, a name and a secret."""

import hashlib
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from cfrl.arguments import check_number
from cfrl.io.documents import read_document, write_document
from cfrl.io.files import PathLike, check_path
from cfrl.transport.certificates import site_context

_ADDRESS = re.compile(
    r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?)):([0-9]{1,5})"
)
_LONGEST_NAME = 200  # bytes, as part of a file's name


@dataclass(frozen=True)
class Invitation:
    """One site's invitation. `hub` identifies the hub's folder, and `kind` says what that hub runs.

    `preview` describes the run that the hub had when it wrote the invitation.
    """

    hub: str
    kind: str
    address: str
    keepalive: float
    certificate: str
    site: str
    secret: str = field(repr=False)
    preview: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read and check the file."""
        if not (path := check_path("invitation", path)).exists():
            raise ValueError(
                f"the invitation {path} does not exist; `cfrl invite` on the hub writes a new one"
            )
        with read_document(path, "invitation", 2**20) as content:
            if not re.fullmatch(r"[\w-]+", content["secret"], re.ASCII):
                raise ValueError("its secret has been changed")
            site_context(content["certificate"])
            split_address("its address", content["address"])
            return cls(
                str(content["hub"]),
                str(content["kind"]),
                content["address"],
                check_keepalive(content["keepalive"]),
                content["certificate"],
                check_name(content["site"]),
                content["secret"],
                dict(content.get("preview", {})),
            )

    def write(self, path: Path) -> None:
        """Write the file, for its owner alone."""
        write_document(path, "invitation", asdict(self))


def digest_of(secret: str) -> str:
    """Return what the hub keeps of a secret. Secrets are 256 random bits, so a fast hash will do."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def split_address(name: str, address: str) -> tuple[str, int]:
    """Return the host and the port."""
    if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match[3]) < 2**16:
        raise ValueError(
            f"{name} must be HOST:PORT with a port from 1 to 65535, such as hub.example:8765 or "
            f"[::1]:8765, got {address!r:.80}"
        )
    return match[1] or match[2], int(match[3])


def check_keepalive(seconds: object) -> float:
    """Return the seconds between pings."""
    return check_number("keepalive", seconds, 0.1, 86_400, "[]")


def check_name(name: str) -> str:
    """Return a site's name, which is also that of a file."""
    fits = name.isprintable() and 0 < len(name.encode()) <= _LONGEST_NAME and name == name.strip()
    if not fits or name[0] in ".-" or set(name) & set("/\\,"):
        raise ValueError(
            f"a site's name must be 1 to {_LONGEST_NAME} bytes of printable text, without a slash or a "
            f"comma, and not begin with '.' or '-', got {name!r:.80}"
        )
    return name
