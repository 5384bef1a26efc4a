"""One member's checkpoints. It keeps two, as another member may be killed before it has written the newer."""

import re
from pathlib import Path

from cfrl.io import upgrade_vertical as upgrade
from cfrl.io.archive import read_archive, write_archive
from cfrl.io.files import remove_drafts
from cfrl.vertical.protocol.coordinator import Coordinator
from cfrl.vertical.protocol.party import Party

VERSION = 2
_KIND = "vertical checkpoint"
_NAME = re.compile(r"checkpoint-([1-9][0-9]*)\.npz")


class Checkpoints:
    """The checkpoints in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def updates(self, every: int) -> list[int]:
        """Return those from which it can carry on. The start is one only until the second checkpoint."""
        written = self.written()
        return written if written and written[-1] > every else [0, *written]

    def write(self, update: int, member: Coordinator | Party) -> None:
        """Save all that `member` needs to carry on."""
        remove_drafts(self._path(update))
        write_archive(self._path(update), _KIND, VERSION, *member.state(), private=True)
        for older in self.written()[:-2]:
            self._path(older).unlink()

    def resume(self, update: int, member: Coordinator | Party) -> None:
        """Put a new `member` at `update`, and delete what came after: it will come out differently."""
        if update:
            header, arrays = read_archive(path := self._path(update), _KIND, VERSION)
            try:
                upgrade.vertical_checkpoint(header, arrays, isinstance(member, Party) and member.role.myopic)
                member.restore(header, arrays)
            except (LookupError, RuntimeError, TypeError, ValueError) as error:
                raise ValueError(f"{path} does not fit this member's spaces or encoder: {error}") from None
        self.delete_after(update)

    def delete_after(self, update: int) -> None:
        """Delete the later checkpoints."""
        for later in self.written():
            if later > update:
                self._path(later).unlink()

    def written(self) -> list[int]:
        """Return the updates of which it has a checkpoint."""
        names = (_NAME.fullmatch(file.name) for file in self._folder.iterdir())
        return sorted(int(found[1]) for found in names if found)

    def _path(self, update: int) -> Path:
        return self._folder / f"checkpoint-{update}.npz"
