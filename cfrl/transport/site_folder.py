"""What a site keeps from run to run: its key for secure sums, and what it has spent of its privacy."""

import hashlib
import secrets
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from cfrl.io.files import PathLike, check_path, exclusive, make_folder
from cfrl.privacy.ledger import Ledger
from cfrl.transport.documents import read_document, write_document


class SiteFolder:
    """A site's folder, which is made if it is missing. Within a `with`, no other process may use it."""

    identity: bytes  # the secret key
    ledger: Ledger

    def __init__(self, path: PathLike) -> None:
        self.path = check_path("state", path)
        self._file = self.path / "site.json"

    def __enter__(self) -> Self:
        if (self.path / "hub.json").exists():
            raise ValueError(f"state: {self.path} is a hub's folder; give each site one of its own")
        make_folder(self.path, private=True)
        with ExitStack() as stack:
            stack.enter_context(exclusive("the site's state", self._file))
            if not self._file.exists():
                self.identity, self.ledger = secrets.token_bytes(32), Ledger()
                self.save()
            self._read()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def public_key(self) -> bytes:
        """Return the key that other sites list in their `peers`. It can be asked for while the site runs."""
        if self._file.exists():
            self._read()
        else:
            with self:
                pass
        return X25519PrivateKey.from_private_bytes(self.identity).public_key().public_bytes_raw()

    def limit(self, max_epsilon: float | None, delta: float | None) -> None:
        """Set the limit on the spending. What is left out stays as it was."""
        given = {name: x for name, x in {"max_epsilon": max_epsilon, "delta": delta}.items() if x is not None}
        if delta is not None and max_epsilon is None:
            raise ValueError("delta goes with max_epsilon; the run's own are the hub's settings")
        if given:
            self.ledger = replace(self.ledger, **given)  # type: ignore[arg-type]
            self.save()

    def save(self) -> None:
        """Write the key and the ledger."""
        write_document(self._file, "site", {"identity": self.identity.hex(), "ledger": self.ledger.to_json()})

    def file_of(self, hub: str, what: str) -> Path:
        """Return the path of one run's "state" or "result"."""
        return self.path / f"{what}-{hashlib.sha256(hub.encode(errors='replace')).hexdigest()[:12]}.npz"

    def _read(self) -> None:
        with read_document(self._file, "site") as content:
            self.identity, self.ledger = (
                bytes.fromhex(content["identity"]),
                Ledger.from_json(content["ledger"]),
            )
            X25519PrivateKey.from_private_bytes(self.identity)
