"""The ledger of the files that show or describe people, which `purge` and `erase` both read.

A run, a gallery and a track site each hold the entries of their own people. A file is entered
before it is written, by a path from its holder, so the entry follows a project that is moved or
copied.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import filelock
from pydantic import Field

from lreid_plugins._utils import TrainingError, UserError, absolute, write_bytes
from lreid_plugins._utils.files import PARTIAL_SUFFIX, read_json, relative_to, writing
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.store import migrate
from lreid_plugins.store.records import Stored, StoredFile

log = logging.getLogger(__name__)

Kind = Literal["picture", "report", "table", "vectors"]
"""A picture or a page of crops; a part of a run's report; people.csv; a file of `embed`."""


class Entry(Stored):
    kind: Kind
    digests: list[str]
    """Of the newest content and the one before, since a write may stop between them."""


class Listed(NamedTuple):
    path: Path
    kind: Kind
    is_unedited: bool


class Ledger(StoredFile):
    VERSION = ("format", 2)
    entries: dict[str, Entry] = Field(default_factory=dict)

    def enter(self, home: Path, file: Path, kind: Kind, content: bytes | None) -> None:
        """Without its `content`, a file is only ever named."""
        name = relative_to(file, home)
        earlier = self.entries[name].digests[-1:] if name in self.entries else []
        digests = [] if content is None else [*earlier, content_digest(content)]
        self.entries[name] = Entry(kind=kind, digests=digests)

    def listed(self, home: Path) -> Iterator[Listed]:
        """The files that exist, and what a killed write has left of them."""
        for name, entry in self.entries.items():
            file = absolute(home.resolve() / name)
            for partial in partials_of(file):
                yield Listed(partial, "picture", True)
            if file.is_file():
                is_unedited = bool(entry.digests) and _digest_of(file) in entry.digests
                yield Listed(file, entry.kind, is_unedited)

    def drop_missing(self, home: Path) -> None:
        for name in list(self.entries):
            file = home.resolve() / name
            if not (file.exists() or partials_of(file)):
                del self.entries[name]


class Holder(Protocol):
    """Whoever keeps a ledger."""

    @property
    def home(self) -> Path: ...
    def ledger(self) -> Ledger: ...
    def enter(self, file: Path, kind: Kind, content: bytes | None) -> None: ...


class LedgerFile:
    """The holder of a run or of a site."""

    def __init__(self, path: Path) -> None:
        self.path, self.home = path, path.parent

    def ledger(self) -> Ledger:
        if not self.path.exists():
            return Ledger()
        content = read_json(self.path, *Ledger.VERSION)
        if content["format"] == 1:
            return Ledger.model_validate(migrate.ledger(content, self.home))
        return Ledger.read(self.path)

    def enter(self, file: Path, kind: Kind, content: bytes | None) -> None:
        with self._changing() as ledger:
            ledger.enter(self.home, file, kind, content)

    def drop_missing(self) -> None:
        if self.path.exists():
            with self._changing() as ledger:
                ledger.drop_missing(self.home)

    @contextmanager
    def _changing(self) -> Iterator[Ledger]:
        with writing(self.path), filelock.FileLock(self.home / ".ledger.lock"):
            ledger = self.ledger()
            yield ledger
            ledger.write(self.path)


def enter(holders: Iterable[Holder], file: Path, kind: Kind, content: bytes | None) -> None:
    """In each ledger that can be written. A picture that none of them would know is refused."""
    entered, failed = False, []
    for holder in holders:
        try:
            holder.enter(file, kind, content)
            entered = True
        except TrainingError:
            failed.append(str(holder.home))
    if failed and kind == "picture" and not entered:
        raise UserError(
            f"{' and '.join(failed)} cannot be written to, so no erasure would find {file}. Make "
            "that writable, or leave the picture out."
        )
    if failed:
        log.warning("%s cannot be written to, and will not know of %s.", ", ".join(failed), file)
    for partial in partials_of(file):
        partial.unlink(missing_ok=True)


def write_entered(holders: Iterable[Holder], file: Path, kind: Kind, content: bytes) -> None:
    enter(holders, file, kind, content)
    write_bytes(file, content)


def partials_of(file: Path) -> list[Path]:
    return sorted(file.parent.glob(f".{escape(file.name)}.{'?' * 8}{PARTIAL_SUFFIX}"))


def _digest_of(file: Path) -> str:
    return content_digest(file.read_bytes())
