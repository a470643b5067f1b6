"""Removing a person, some tracks, or all that is older than some time, for good.

An erasure is finished, or visibly unfinished. One transaction removes the tracks and records what
is left to do, and other commands refuse the gallery until a second one has removed that record.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from lreid_plugins._utils import PathLike, UserError, absolute, expanded, refuse
from lreid_plugins._utils.files import relative_to, write_bytes
from lreid_plugins.galleries import choosing, remains
from lreid_plugins.galleries.database import Gallery, is_writable, opened
from lreid_plugins.galleries.labels import person_name, without_tracks
from lreid_plugins.galleries.schema import Track
from lreid_plugins.galleries.storing import remove_tracks
from lreid_plugins.store import migrate
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Listed
from lreid_plugins.store.records import Stored
from lreid_plugins.tracks.site import Crop, Site, TrackName, site_of

HOLD_LABELS = ("tracks", "crops", "merged", "facts")


@dataclass(frozen=True)
class Erasure:
    tracks: list[Track]
    files: list[Path]
    """Crops that `data import` wrote, contact sheets, pages and pictures."""
    consequences: list[str]
    undated: int = 0
    """Tracks that outlive `before` since they have no date. With any, it has not succeeded."""
    lookalikes: list[Track] = field(default_factory=list)
    """In a dry run, other tracks that may be the same person."""


class _Plan(Stored):
    """What is left to do once the tracks are out of the gallery. Paths lead from its folder."""

    tracks: list[Track]
    sites: dict[str, list[tuple[TrackName, list[Crop]]]]
    runs: dict[str, list[str]] = Field(default_factory=dict)
    """For each, the domains that have these crops."""
    for_age: bool
    own_crops: list[str]


def erase_from_gallery(
    gallery: PathLike,
    *,
    person: str | None = None,
    tracks: str | Sequence[str] = (),
    before: object = None,
    spare_named: bool = False,
    undated: bool = False,
    moved: Sequence[PathLike] = (),
    gone: bool = False,
    dry_run: bool = False,
) -> Erasure:
    """Remove tracks with their vectors and imported crops. If it is interrupted, call it again.

    Args:
        gallery: its file.
        person: the id whose tracks go.
        tracks: instead, tracks as CAMERA/RECORDING/TRACKLET.
        before: instead, a time or an age such as "30d". The tracks that began before it go.
        spare_named: with `before`, keep the checked tracks of people who have a name or are staff.
        undated: with `before`, also remove the tracks that have no date.
        moved: where track sites are now, which the gallery cannot find.
        gone: the sites that cannot be found no longer exist.
        dry_run: only list what would go.
    """
    names = [tracks] if isinstance(tracks, str) else tracks
    asked = [person is not None, bool(names), before is not None]
    if (spare_named or undated) and before is None:
        raise UserError("--spare-named and --undated go with --before.")
    file = expanded(gallery)
    if file.is_file() and not (dry_run or is_writable(file)):
        raise UserError(f"{file} or its folder is read-only, so nothing was erased. Check that.")
    with opened(file, writes=not dry_run, erasing=True) as store:
        unfinished = store.fact("erasure")
        if sum(asked) > 1 or not (sum(asked) or unfinished):
            raise UserError("Say what to erase: --person ID, --track TRACK or --before TIME.")
        plans = [_Plan.model_validate_json(unfinished)] if unfinished else []
        finished_ids = {track.person for plan in plans for track in plan.tracks}
        choice = choosing.Choice([])
        if before is not None:
            choice = choosing.of_age(store, before, spare_named, undated)
        elif names:
            choice = choosing.of_names(store, names)
        elif person is not None and person_name(person) not in finished_ids:
            choice = choosing.of_person(store, person)
        plans.append(_planned(store, choice.tracks, before is not None))
        plan = _located(store, _joined(plans), moved, gone)
        entered = _entered(store, plan)
        erasure = Erasure(
            plan.tracks,
            _files(store, plan, entered),
            list(_consequences(store, plan, entered)),
            choice.undated,
            choosing.lookalikes(store, choice.tracks) if dry_run and before is None else [],
        )
        if dry_run or not plan.tracks:
            return erasure
        _check_can_remove(erasure.files)
        remove_tracks(store, choice.tracks, for_good=True)
        store.note(erasure=plan.model_dump_json())
    with opened(file, writes=True, erasing=True) as store:
        erasure.consequences.extend(_finish(store, plan))
    return erasure


def _planned(store: Gallery, tracks: list[Track], for_age: bool) -> _Plan:
    plan = _Plan(tracks=tracks, sites={}, for_age=for_age, own_crops=[])
    digests = set()
    for track in tracks:
        crops = store.crops(track.id)
        files = store.files_of(track)
        digests |= {crop.digest for crop in crops}
        by_site = defaultdict(list)
        for crop, file in zip(crops, files, strict=False):
            site = site_of(file)
            if site:
                path = file.relative_to(site.path).as_posix()
                by_site[site.path].append(Crop(path, *track.name, "", "", crop.box))
            else:
                plan.own_crops.append(str(file))
        for folder, its_crops in by_site.items():
            plan.sites.setdefault(relative_to(folder, store.home), []).append(
                (track.name, its_crops)
            )
    for source in store.column("SELECT source FROM models"):
        run = RunFolder(store.place_of(source))
        plan.runs[source] = remains.domains_with(run, digests) if tracks and run.exists() else []
    return plan


def _joined(plans: Sequence[_Plan]) -> _Plan:
    """An unfinished one, and what is asked now."""
    plan, *later = plans
    for other in (other for other in later if other.tracks):
        plan.tracks += other.tracks
        plan.own_crops += other.own_crops
        plan.for_age &= other.for_age
        for site, tracks in other.sites.items():
            plan.sites.setdefault(site, []).extend(tracks)
        for run, domains in other.runs.items():
            plan.runs[run] = list(dict.fromkeys([*plan.runs.get(run, []), *domains]))
    return plan


def _located(store: Gallery, plan: _Plan, moved: Sequence[PathLike], gone: bool) -> _Plan:
    """With each site where it is now. Another site in its old place does not count."""
    found = defaultdict(list)
    lost = set()
    for stored, tracks in plan.sites.items():
        places = [store.place_of(stored), *map(absolute, moved)]
        folder_of = {
            recording: next((p for p in places if _holds(Site(p), tracks, recording)), None)
            for recording in {name[:2] for name, _ in tracks}
        }
        for name, crops in tracks:
            folder = folder_of[name[:2]]
            if folder is None:
                lost.add(str(places[0]))
            else:
                found[relative_to(folder, store.home)].append((name, crops))
    refuse(
        "Nothing was erased, since these track sites are not where they were. Say where each is "
        "now with --moved SITE, or pass --gone if they no longer exist:",
        [] if gone else sorted(lost),
    )
    return plan.model_copy(update={"sites": dict(found)})


def _holds(
    site: Site, tracks: Sequence[tuple[TrackName, list[Crop]]], recording: tuple[str, str]
) -> bool:
    first = next(crops[0] for name, crops in tracks if name[:2] == recording)
    return (site.path / first.path).parent.parent.is_dir() or site.knows(*recording)


def _entered(store: Gallery, plan: _Plan) -> list[Listed]:
    """Which people a file shows is not recorded. A run's reports count if it has these crops."""
    if not plan.tracks:
        return []
    entered = list(store.ledger().listed(store.home))
    for stored in plan.sites:
        holder = Site(store.place_of(stored)).ledger
        entered += holder.ledger().listed(holder.home)
    for source, domains in plan.runs.items():
        holder = RunFolder(store.place_of(source)).ledger
        entered += [e for e in holder.ledger().listed(holder.home) if domains or e.kind != "report"]
    # Two holders may know different contents of one file.
    return list({e.path: e for e in sorted(entered, key=lambda e: e.is_unedited)}.values())


def _files(store: Gallery, plan: _Plan, entered: Sequence[Listed]) -> list[Path]:
    if not plan.tracks:
        return []
    files = [e.path for e in entered if e.is_unedited and e.kind in ("picture", "report")]
    for stored, tracks in plan.sites.items():
        files += Site(store.place_of(stored)).files_of(dict(tracks))
    for source in plan.runs:
        files += migrate.kept_searches(store.place_of(source))
    return [file for file in dict.fromkeys(files) if file.exists()]


def _check_can_remove(files: Sequence[Path]) -> None:
    locked = sorted(str(f) for f in {file.parent for file in files} if not os.access(f, os.W_OK))
    refuse("Nothing was erased, since these folders are read-only:", locked)


def _consequences(store: Gallery, plan: _Plan, entered: Sequence[Listed]) -> Iterator[str]:
    if not plan.tracks:
        return
    if plan.own_crops:
        kept = plan.own_crops
        yield f"{len(kept):,} crops are your own files, and stay, such as {kept[0]}."
    for listed in entered:
        if listed.kind == "vectors":
            yield f"{listed.path} is a file of `embed`, and stays. It may hold their vectors."
        elif not listed.is_unedited:
            yield f"{listed.path} was edited, and stays. It may show or describe them."
    yield "The footage stays, as does any copy that you have made."
    sites = [store.place_of(stored) for stored in plan.sites]
    for source, domains in plan.runs.items():
        run = RunFolder(store.place_of(source))
        if not run.exists():
            yield f"The run {run.path} is no longer there. It may have learned from them."
        elif domains:
            yield from remains.advice(run, domains, store.path, sites)


def _finish(store: Gallery, plan: _Plan) -> Iterator[str]:
    """Each part can be repeated."""
    for stored, tracks in plan.sites.items():
        site = Site(store.place_of(stored))
        if not site.forget(dict(tracks), plan.for_age):
            yield f"{site.manifest} was edited, so it keeps the rows of the erased crops."
    entered = _entered(store, plan)
    ledger = store.ledger()
    for file in _files(store, plan, entered):
        file.unlink(missing_ok=True)
    for listed in (e for e in entered if e.kind == "table" and e.is_unedited):
        content = without_tracks(listed.path.read_bytes(), [track.name for track in plan.tracks])
        ledger.enter(store.home, listed.path, "table", content)
        write_bytes(listed.path, content)
    ledger.drop_missing(store.home)
    store.note(ledger=ledger.model_dump_json(), erasure=None)
    store.execute(
        "DELETE FROM merged WHERE successor NOT IN (SELECT person FROM tracks WHERE person IS NOT "
        "NULL)"
    )
    _write_anew(store)


def _write_anew(store: Gallery) -> None:
    """Rows that moved between pages have left copies, which only freeing those pages overwrites."""
    for table in HOLD_LABELS:
        store.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
        store.execute(f"DELETE FROM {table}")
        store.execute(f"INSERT INTO {table} SELECT * FROM kept")
        store.execute("DROP TABLE kept")
