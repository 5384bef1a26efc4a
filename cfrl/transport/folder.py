"""A hub's folder: its certificate, its sites, the digests of their secrets, and the number of its run."""

import json
import secrets
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from cfrl.arguments import check_integer, suggestion
from cfrl.io.documents import read_document, write_document
from cfrl.io.files import PathLike, atomic_write, check_path, exclusive, make_folder
from cfrl.transport.certificates import make_certificate, read_certificate
from cfrl.transport.invitations import Invitation, check_keepalive, check_name, digest_of, split_address

MOST_SITES = 10_000
KEEPALIVE = 20.0
_LONGEST_PREVIEW = 2**18  # bytes in an invitation
ROUNDS = "rounds"  # the kind of hub that runs an algorithm of `cfrl.run`


class InUseError(ValueError):
    """Another process holds the hub's lock."""


class HubFolder:
    """An existing folder. `kind` says what its hub runs.

    `settings` are those of the run with the number `run`, and `preview` is what invitations say of it.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = check_path("folder", path)
        self.certificate, self.key = self.path / "certificate.pem", self.path / "key.pem"
        if not (self.path / "hub.json").is_file():
            raise ValueError(f"{self.path} is not a hub's folder: it has no hub.json; `cfrl init` makes one")
        self._holds_lock = False
        self._read()

    def _read(self) -> None:
        with read_document(self.path / "hub.json", "hub") as content:
            self.id, self.kind, self.address = str(content["hub"]), str(content["kind"]), content["address"]
            split_address("its address", self.address)
            self.keepalive = check_keepalive(content["keepalive"])
            self.settings: dict[str, Any] = dict(content["settings"])
            self.run = check_integer("its run", content.get("run", 1), 1)
            self.preview: dict[str, Any] = dict(content.get("preview", {}))
        self.sites = list(self.digests())

    @classmethod
    def create(
        cls,
        path: PathLike,
        address: str,
        sites: Sequence[str],
        kind: str,
        settings: Mapping[str, Any],
        *,
        preview: Mapping[str, Any] | None = None,
        keepalive: float = KEEPALIVE,
        certificate: PathLike | None = None,
        key: PathLike | None = None,
    ) -> Self:
        """Make a folder with an invitation for each site. `settings` must be fit for JSON."""
        folder, keepalive = check_path("folder", path), check_keepalive(keepalive)
        if split_address("address", address)[0] in ("0.0.0.0", "::"):
            raise ValueError(f"address is what the sites dial; give {address} to `cfrl serve --listen`")
        check_sites(sites)
        if (certificate is None) != (key is None):
            raise ValueError("certificate and key must be given together")
        own = certificate is not None
        public, private = (
            read_certificate(check_path("certificate", certificate), check_path("key", key))
            if own
            else make_certificate()
        )
        make_folder(folder, private=True)
        with exclusive("the folder of", folder / "sites.json"):
            if (folder / "hub.json").exists():
                raise ValueError(f"{folder} holds a hub already; serve it, or give another folder")
            # sites.json comes first, so that an `init` that was cut short can be told from a user's files.
            visible = [file.name for file in folder.iterdir() if not file.name.startswith(".")]
            if "sites.json" in visible:
                _read_digests(folder)
            elif visible:
                raise ValueError(f"{folder} is not empty; give a new folder")
            keys = {site: secrets.token_urlsafe(32) for site in sites}
            _write_digests(folder, {site: digest_of(secret) for site, secret in keys.items()})
            for name, data in (("certificate.pem", public), ("key.pem", private)):
                with atomic_write(folder / name, private=True) as file:
                    file.write(data)
            hub = secrets.token_hex(16)
            preview = dict(preview or {})
            for site, secret in keys.items():
                invitation = Invitation(hub, kind, address, keepalive, public.decode(), site, secret, preview)
                _deliver(folder, invitation)
            content: dict[str, Any] = {"hub": hub, "kind": kind, "address": address, "keepalive": keepalive}
            content |= {"run": 1, "settings": settings, "preview": preview}
            write_document(folder / "hub.json", "hub", content)
        return cls(folder)

    def set_run(self, run: int, settings: Mapping[str, Any], preview: Mapping[str, Any]) -> None:
        """Make this the hub's run, in one step."""
        content = {"hub": self.id, "kind": self.kind, "address": self.address, "keepalive": self.keepalive}
        write_document(
            self.path / "hub.json", "hub", content | {"run": run, "settings": settings, "preview": preview}
        )
        self.run, self.settings, self.preview = run, dict(settings), dict(preview)

    def folder_of(self, run: int) -> Path:
        """Return the folder that keeps a run once it has ended."""
        return self.path / "runs" / str(run)

    def make_run_folder(self, run: int) -> Path:
        """Make that folder, for its owner alone, and return it."""
        make_folder(self.folder_of(run).parent, private=True)
        make_folder(self.folder_of(run), private=True)
        return self.folder_of(run)

    @property
    def has_begun(self) -> bool:
        """Whether the run has been served."""
        return (self.path / "status.json").exists()

    @property
    def has_ended(self) -> bool:
        """Whether the run is over. Version 1 had a single run, and no folder for it."""
        if self.run == 1 and (self.path / "result.npz").exists():
            return True
        return any((self.folder_of(self.run) / name).exists() for name in ("result.npz", "run.json"))

    def ask_to_stop(self) -> None:
        """Leave word, for whoever serves the run, that it is to end with what it has."""
        write_document(self.make_run_folder(self.run) / "stop.json", "stop", {})

    @property
    def is_asked_to_stop(self) -> bool:
        """Whether there is such word."""
        return (self.folder_of(self.run) / "stop.json").exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep every other process from serving the folder, and from changing its run."""
        if self._holds_lock:
            yield
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(exclusive("the hub", self.path / "hub.json"))
            except ValueError:
                raise InUseError(
                    f"{self.path} is in use: another process serves it, as `cfrl status` shows"
                ) from None
            self._read()  # the last holder may have changed it
            self._holds_lock = True
            stack.callback(setattr, self, "_holds_lock", False)
            yield

    def invitation(self, site: str) -> Path:
        """Return where a site's invitation is written."""
        return _invitation_path(self.path, site)

    def digests(self) -> dict[str, str | None]:
        """Return the sites in their order, each with its secret's digest, or None if it is revoked."""
        return _read_digests(self.path)

    def stamp(self) -> tuple[int, int, int]:
        """Return something that changes when `digests` do."""
        facts = (self.path / "sites.json").stat()
        return facts.st_ino, facts.st_mtime_ns, facts.st_size

    def invite(self, site: str) -> Path:
        """Write an invitation, which voids the site's earlier one. Between runs, the site may be new."""
        with exclusive("the list of sites", self.path / "sites.json"):
            digests, secret = self.digests(), secrets.token_urlsafe(32)
            if site not in digests:
                check_sites([*digests, site])
                if self.kind != ROUNDS:
                    self._check_known(site, ". Its sites are fixed; a newcomer can take over a name")
                if self.has_begun and not self.has_ended:
                    self._check_known(site, f". Its sites are fixed until run {self.run} has ended")
            public = self.certificate.read_text()
            invitation = Invitation(
                self.id, self.kind, self.address, self.keepalive, public, site, secret, self.preview
            )
            path = _deliver(self.path, invitation)
            _write_digests(self.path, digests | {site: digest_of(secret)})
        return path

    def revoke(self, site: str) -> None:
        """Void a site's invitation. A hub that is running drops the site."""
        self._check_known(site)
        with exclusive("the list of sites", self.path / "sites.json"):
            _write_digests(self.path, self.digests() | {site: None})
            self.invitation(site).unlink(missing_ok=True)

    def _check_known(self, site: str, advice: str = "") -> None:
        if site not in self.sites:
            raise ValueError(f"{self.path} has no site {site!r:.80}{advice or suggestion(site, self.sites)}")


def check_sites(sites: Sequence[str]) -> None:
    """Refuse names that some file system would take for the same."""
    check_integer("the number of sites", len(sites), 1, MOST_SITES)
    seen: set[str] = set()
    for site in sites:
        if (folded := unicodedata.normalize("NFC", check_name(site)).casefold()) in seen:
            raise ValueError(f"sites must differ by more than letter case, but {site!r} is there twice")
        seen.add(folded)


def _invitation_path(folder: Path, site: str) -> Path:
    return folder / "invitations" / f"{site}.json"


def _deliver(folder: Path, invitation: Invitation) -> Path:
    path = _invitation_path(folder, invitation.site)
    make_folder(path.parent, private=True)
    if len(json.dumps(invitation.preview)) > _LONGEST_PREVIEW:
        invitation = replace(invitation, preview={})
    invitation.write(path)
    return path


def _read_digests(folder: Path) -> dict[str, str | None]:
    with read_document(folder / "sites.json", "sites") as content:
        check_sites([site["name"] for site in content["sites"]])
        return {site["name"]: site["digest"] and str(site["digest"]) for site in content["sites"]}


def _write_digests(folder: Path, digests: Mapping[str, str | None]) -> None:
    sites = [{"name": name, "digest": digest} for name, digest in digests.items()]
    write_document(folder / "sites.json", "sites", {"sites": sites})
