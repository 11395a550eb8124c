"""Marks tell installations that share an `artifacts_url` or `mirror_url` which folders the others use.

A mark is an empty file beside the folder, named so that no download of the folder's prefix includes it. A new
user writes its mark and then looks for deletions; a deleter announces itself and then looks for marks. So at
least one of the two sees the other.
"""

import contextlib
import re
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from quantizer.errors import QuantizerError

if TYPE_CHECKING:
    from quantizer.stores import Store

_DELETION_SECONDS = 600
"""A deletion takes seconds. One that is this old was killed."""
_POLL_SECONDS = 0.5
_NAME = re.compile(r"\.(?:used-by|deleting-until-(?P<until>\d+))\.(?P<installation>\w+)\.(?P<folder>.+)")


@dataclass(frozen=True)
class Mark:
    installation: str
    folder: str
    deleting_until: int | None = None
    """Set if it announces a deletion, and not a use."""

    @property
    def name(self) -> str:
        kind = f"deleting-until-{self.deleting_until}" if self.deleting_until else "used-by"
        return f".{kind}.{self.installation}.{self.folder}"

    @property
    def is_expired(self) -> bool:
        return self.deleting_until is not None and self.deleting_until < time.time()


@dataclass(frozen=True)
class Marks:
    """The marks in one root, as one installation sees them."""

    root: "Store"
    installation: str

    def ours(self) -> set[str]:
        """The folders that this installation has marked."""
        return {mark.folder for mark in self._uses() if mark.installation == self.installation}

    def of_others(self) -> set[str]:
        """The folders that other installations have marked."""
        return {mark.folder for mark in self._uses() if mark.installation != self.installation}

    def has_files(self, folder: str) -> bool:
        return bool(_names(self.root.below(folder)))

    def add(self, folder: str) -> None:
        self.root.write(Mark(self.installation, folder).name, b"")

    def wait_for_deletions(self, folder: str) -> None:
        while any(
            mark.folder == folder and mark.deleting_until and not mark.is_expired for mark in self._all()
        ):
            time.sleep(_POLL_SECONDS)

    def release(self, folder: str) -> None:
        """Remove our mark, and the folder if that was the last one."""
        from quantizer.stores.s3 import MissingBucket

        announcement = Mark(self.installation, folder, int(time.time()) + _DELETION_SECONDS)
        # Deleting has to work on a full disk, where no new user can write a mark either.
        with contextlib.suppress(QuantizerError, OSError):
            self.root.write(announcement.name, b"")
        with contextlib.suppress(MissingBucket):  # Its files went with it.
            try:
                self.root.delete(Mark(self.installation, folder).name)
                if folder not in self.of_others():
                    self.root.below(folder).delete_all()
            finally:
                self.root.delete(announcement.name)

    def remove_expired(self) -> None:
        self.root.delete_each(mark.name for mark in self._all() if mark.is_expired)

    def _uses(self) -> list[Mark]:
        return [mark for mark in self._all() if not mark.deleting_until]

    def _all(self) -> list[Mark]:
        return [
            Mark(found["installation"], found["folder"], int(found["until"]) if found["until"] else None)
            for found in filter(None, map(_NAME.fullmatch, _names(self.root)))
        ]


def _names(store: "Store") -> list[str]:
    from quantizer.stores.s3 import MissingBucket

    try:
        return list(store.list(recursive=False))
    except MissingBucket:
        return []
