"""The public keys that a site expects of the others in a secure sum, so that the hub cannot swap them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cfrl.io.files import PathLike, check_path
from cfrl.privacy.errors import ProtocolError

_KEY = re.compile(r"(?<![0-9a-z])[0-9a-f]{64}(?![0-9a-z])", re.IGNORECASE)
_PART_OF_A_KEY = re.compile(r"[0-9a-f]{20}", re.IGNORECASE)
_MOST_BYTES = 2**20


@dataclass
class Peers:
    """The other sites' keys, from a text file with one on each line. Names may stand beside them."""

    path: Path
    keys: frozenset[bytes]
    _owners: dict[bytes, int] = field(default_factory=dict)

    @classmethod
    def read(cls, path: PathLike, own: bytes) -> Self:
        """Read the file. The site's `own` key may be in it too."""
        path, keys = check_path("peers", path), set()
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"{path} is too long for a list of keys, which may have {_MOST_BYTES:,} bytes")
        # A key is ASCII, so without its zeros a file in UTF-16 reads like any other.
        for number, line in enumerate(data.replace(b"\0", b"").splitlines(), 1):
            text = line.decode("ascii", "replace").partition("#")[0]
            if _PART_OF_A_KEY.search(_KEY.sub(" ", text)):
                raise ValueError(
                    f"{path}, line {number}: a key has 64 hexadecimal digits, as `cfrl key` prints"
                )
            keys |= {bytes.fromhex(key) for key in _KEY.findall(text)}
        if not keys - {own}:
            raise ValueError(f"{path} holds no other site's key; each site prints its own with `cfrl key`")
        return cls(path, frozenset(keys - {own}))

    def check(self, agent: int, key: bytes) -> None:
        """Refuse a key that is not listed, or that another agent has."""
        if key not in self.keys:
            raise ProtocolError(
                f"the hub gives agent {agent} the key {key.hex()}, which is not in {self.path}"
            )
        if self._owners.setdefault(key, agent) != agent:
            raise ProtocolError(f"the hub gives the agents {self._owners[key]} and {agent} the same key")
