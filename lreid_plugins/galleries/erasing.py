"""Removing a person, or all that is older than some time, from a gallery for good."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.data.readers.times import read_moment
from lreid_plugins.galleries.database import Gallery, Track, opened
from lreid_plugins.galleries.labels import person_name
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.tracks.site import site_of


@dataclass(frozen=True)
class Erasure:
    tracks: list[Track]
    files: list[Path]
    """Crops that `data import` wrote, and review pages."""
    consequences: list[str]


def erase_from_gallery(
    gallery: PathLike, *, person: str | None = None, before: object = None, dry_run: bool = False
) -> Erasure:
    """Remove tracks with their vectors and imported crops. If it is interrupted, call it again.

    Args:
        gallery: its file.
        person: the id whose tracks go.
        before: instead, the tracks that began before this time go.
        dry_run: only list what would go.
    """
    if (person is None) == (before is None):
        raise UserError("Say what to erase: either --person ID or --before TIME.")
    with opened(gallery, writes=not dry_run) as store:
        tracks, consequences = _chosen(store, person, before)
        crops = [crop for track in tracks for crop in store.crops(track.id)]
        digests, paths = {crop.digest for crop in crops}, [Path(crop.path) for crop in crops]
        imported = [path for path in paths if site_of(path)]
        present, pages = [path for path in imported if path.exists()], _pages(store, tracks)
        consequences += _what_remains(paths, imported, present)
        consequences += _what_models_hold(store, digests) if tracks else []
        if tracks and not dry_run:
            # The files go first, since the gallery is what knows where they are.
            _remove_files(imported, pages)
            store.execute_many("DELETE FROM tracks WHERE id = ?", [(t.id,) for t in tracks])
            store.execute_many("REPLACE INTO erased VALUES (?)", [(each,) for each in digests])
            store.execute("DELETE FROM pages")
            store.note(holds_remains=True)
    return Erasure(tracks, [*present, *pages], consequences)


def _chosen(store: Gallery, person: str | None, before: object) -> tuple[list[Track], list[str]]:
    """The tracks, and what the choice could not reach."""
    if person is None:
        moment = read_moment(before, "--before")
        store.check_comparable(moment, "--before")
        tracks, missed = store.tracks("start < ?", [moment.seconds]), store.tracks("start IS NULL")
        note = f"{len(missed):,} tracks have no time, and stay."
    else:
        tracks = store.tracks("person = ?", [person_name(person)])
        if not (tracks or store.fact("holds_remains")):
            raise UserError(f"{store.path} has no person {person!r}. `gallery people` lists them.")
        missed = store.tracks("person IS NULL")
        note = f"{len(missed):,} tracks have no id yet, and may be theirs. Run `gallery people`."
    notes = [note] if missed else []
    if person is not None:
        notes.append("An id is a guess. Search with a crop of them, for tracks under other ids.")
    return tracks, notes


def _pages(store: Gallery, tracks: Collection[Track]) -> list[Path]:
    """Which people a page shows is not recorded, so all go. One that has changed is not ours."""
    known = store.execute("SELECT path, digest FROM pages") if tracks else ()
    files = {Path(path): written for path, written in known}
    return [f for f, was in files.items() if f.is_file() and content_digest(f.read_bytes()) == was]


def _remove_files(imported: list[Path], pages: list[Path]) -> None:
    by_site = defaultdict(set)
    for crop in imported:
        by_site[crop.parents[3]].add(crop)
    for folder, crops in by_site.items():
        site = site_of(next(iter(crops)))
        if site and folder.exists():
            site.remove({crop.relative_to(folder).as_posix() for crop in crops})
    for page in pages:
        page.unlink()


def _what_remains(paths: list[Path], imported: list[Path], present: list[Path]) -> Iterator[str]:
    if others := sorted(set(paths) - set(imported)):
        yield f"{len(others):,} crops are your own files, and stay, such as {others[0]}."
    if absent := sorted(set(imported) - set(present)):
        yield f"{len(absent):,} crops were deleted or moved before, such as {absent[0]}."
    if paths:
        yield "The footage stays, as do your CSV files, pictures of `search`, and any copy."


def _what_models_hold(store: Gallery, digests: set[str]) -> Iterator[str]:
    for (source,) in store.execute("SELECT source FROM models").fetchall():
        run = RunFolder(source)
        if not run.exists():
            yield f"{source} is no run here, so whether it has learned from them is not known."
            continue
        record, names = run.record(), []
        for name in record.setup.domains:
            with suppress(UserError):  # A purged domain has no split.
                if not digests.isdisjoint(StoredSplit.read(run.split(name)).contents.values()):
                    names.append(name)
        if not names:
            yield f"{source} has none of these crops on record."
            continue
        command = shlex.join(["lreid-bench", "purge", source, *(f"--visit={n}" for n in names)])
        yield f"{source} has learned from them, or was tested on them. To remove that: {command}"
        if record.trains:
            yield f"The trained weights of {source} remain even then."
