"""What a site keeps from run to run: its key for secure sums, and what it has given away."""

import hashlib
import secrets
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from cfrl.io.documents import read_document, write_document
from cfrl.io.files import PathLike, check_path, exclusive, make_folder
from cfrl.privacy.ledger import Ledger


class Total(NamedTuple):
    """The sites with whose logs this site's was added up."""

    sites: list[str]
    keys: dict[str, str]  # the others' public keys, by name; none without masks


class SiteFolder:
    """A site's folder, which is made if it is missing. Within a `with`, no other process may use it.

    Attributes
    ----------
    identity : the secret key.
    ledger : what the site has spent of its differential privacy.
    last_total : the last total without noise that its log was in.
    sharers : the sites that it trusts to add their shares of the noise, if not those of that total.
    announced : for each hub, what it has last said of a run that the site has taken up.
    """

    identity: bytes
    ledger: Ledger

    def __init__(self, path: PathLike) -> None:
        self.path = check_path("state", path)
        self._file = self.path / "site.json"
        self.last_total: Total | None = None
        self.sharers: Total | None = None
        self.announced: dict[str, dict[str, Any]] = {}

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

    def peek(self) -> bool:
        """Read the folder without taking or making it, and return whether it exists."""
        if exists := self._file.exists():
            self._read()
        return exists

    def public_key(self) -> bytes:
        """Return the key that other sites list in their `peers`. It can be asked for while the site runs."""
        if not self.peek():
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
        """Write all that the folder keeps from run to run."""
        content = {
            "identity": self.identity.hex(),
            "ledger": self.ledger.to_json(),
            "last_total": self.last_total and self.last_total._asdict(),
            "sharers": self.sharers and self.sharers._asdict(),
            "announced": self.announced,
        }
        write_document(self._file, "site", content)

    def file_of(self, hub: str, run: int, what: str) -> Path:
        """Return the path of one run's "state" or "result"."""
        name = hashlib.sha256(hub.encode(errors="replace")).hexdigest()[:12]
        return self.path / (f"{what}-{name}.npz" if run == 1 else f"{what}-{name}-{run}.npz")

    def _read(self) -> None:
        with read_document(self._file, "site") as content:
            self.identity = bytes.fromhex(content["identity"])
            X25519PrivateKey.from_private_bytes(self.identity)
            self.ledger = Ledger.from_json(content["ledger"])
            # Version 1 has none of these.
            self.last_total, self.sharers = (_total(content.get(name)) for name in ("last_total", "sharers"))
            self.announced = {hub: dict(said) for hub, said in content.get("announced", {}).items()}


def _total(plain: Any) -> Total | None:
    return Total(list(map(str, plain["sites"])), dict(plain["keys"])) if plain else None
