"""The public keys that a site expects in a secure sum, so that the hub can neither swap nor renumber them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cfrl.io.files import PathLike, check_path
from cfrl.privacy.errors import ProtocolError

_KEY = re.compile(r"(?<![0-9a-z])[0-9a-f]{64}(?![0-9a-z])", re.IGNORECASE)
_PART_OF_A_KEY = re.compile(r"[0-9a-f]{20}", re.IGNORECASE)
_MOST_BYTES = 2**20
_ORDER = "the file must list every site's key, this site's too, in the order of the hub's --sites"


@dataclass(frozen=True)
class Peers:
    """The sites' keys, from a text file with one on each line. Names may stand beside them.

    A key's place among `keys` is its site's number. If the hub could choose the numbers, it could give one to
    many sites, and unmask a round once with each of them. `own` is this site's key.
    """

    path: Path
    keys: tuple[bytes, ...]
    own: bytes

    @classmethod
    def read(cls, path: PathLike, own: bytes) -> Self:
        """Read the file. A key that is repeated keeps its first place."""
        path, keys = check_path("peers", path), []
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
            keys += [bytes.fromhex(key) for key in _KEY.findall(text)]
        peers = cls(path, tuple(dict.fromkeys(keys)), own)
        if not peers.others:
            raise ValueError(f"{path} holds no other site's key; each site prints its own with `cfrl key`")
        return peers

    @property
    def others(self) -> frozenset[bytes]:
        """The other sites' keys."""
        return frozenset(self.keys) - {self.own}

    def check(self, agent: int, key: bytes) -> None:
        """Refuse a key that is not the one listed for this agent."""
        if key not in self.keys:
            raise ProtocolError(
                f"the hub gives agent {agent} the key {key.hex()}, which is not in {self.path}"
            )
        if (listed := self.keys.index(key)) != agent:
            raise ProtocolError(
                f"the hub gives agent {agent} the key that {self.path} lists for agent {listed}; {_ORDER}"
            )

    def check_own_number(self, agent: int) -> None:
        """Refuse a number for this site that is not the place of its key."""
        if self.own not in self.keys:
            raise ProtocolError(f"{self.path} lacks this site's own key, {self.own.hex()}; {_ORDER}")
        if (listed := self.keys.index(self.own)) != agent:
            raise ProtocolError(
                f"the hub makes this site agent {agent}, and {self.path} lists it as agent {listed}; {_ORDER}"
            )

    def check_others(self, keys: Collection[bytes]) -> None:
        """Refuse any keys but exactly the other sites', in whatever order.

        That is enough where every member is in every sum, as in a vertical federation.
        """
        if unknown := set(keys) - self.others:
            raise ProtocolError(
                f"the hub gives a party the key {min(unknown).hex()}, which is not in {self.path}"
            )
        if len(set(keys)) < len(keys):
            raise ProtocolError("the hub gives two parties the same key")
        if len(keys) != len(self.others):
            raise ProtocolError(
                f"the hub names {len(keys)} other parties; {self.path} has {len(self.others)}"
            )
