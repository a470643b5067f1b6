"""What must change in a gallery so that it matches a manifest. It only reads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lreid_plugins._utils import UserError, digest
from lreid_plugins._utils.escaping import slug
from lreid_plugins.data.readers.manifest import manifest_name
from lreid_plugins.galleries.database import Gallery
from lreid_plugins.galleries.listing import ListedTrack, check_clocks, read_tracks
from lreid_plugins.galleries.schema import Track
from lreid_plugins.galleries.storing import NewCrop, check_is_one_kind_of_time, site_for, was_erased
from lreid_plugins.tracks.site import Site, TrackName, footage_of, overlap_in_time

LATE_WITHIN = 60
"""Seconds from a track, within which crops under its name are taken to be its own."""


@dataclass
class Change:
    listed: ListedTrack
    name: TrackName
    stored: Track | None
    crops: list[NewCrop]
    """Those that the gallery lacks."""
    site: str = ""


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    replaced: list[Track] = field(default_factory=list)
    moved: list[Track] = field(default_factory=list)
    """Their site was in another folder, where it is no longer."""
    returned: list[ListedTrack] = field(default_factory=list)
    """Erased here, and yet in the site: it was restored, or an older release cut them out again."""


def plan_changes(store: Gallery, manifest: Path, site: str | None) -> Plan:
    listed = read_tracks(manifest, store.column("SELECT DISTINCT camera FROM tracks"))
    plan = Plan(replaced=_replaced(store, manifest, listed))
    outdated = {track.id for track in plan.replaced}
    stored = {track.name: store.track_named(track.name) for track in listed}
    plan.moved = _moved(store, manifest, [track for track in stored.values() if track])

    # An imported recording is named by its content, so unchanged rows mean unchanged crops.
    changed = [
        track
        for track in listed
        if not (track.is_imported and track.listing == getattr(stored[track.name], "listing", None))
    ]
    check_clocks(manifest, changed)
    for track in changed:
        change = _change(store, track, stored[track.name], outdated)
        if change:
            plan.changes.append(change)
        elif track.is_imported:
            plan.returned.append(track)

    _name_bare_recording(manifest, plan.changes)
    sites = {
        camera: site_for(store, camera, site)
        for camera in {c.name.camera for c in plan.changes if not c.stored}
    }
    for change in plan.changes:
        change.site = change.stored.site if change.stored else sites[change.name.camera]
    _check_times(store, manifest, plan, listed)
    return plan


def _change(
    store: Gallery, listed: ListedTrack, stored: Track | None, outdated: set[int]
) -> Change | None:
    """None for a track that was erased."""
    if listed.is_imported and was_erased(store, listed.name):
        return None
    stored_paths = {crop.path for crop in store.crops(stored.id)} if stored else set()
    crops = listed.read(but=stored_paths if listed.is_imported else ())
    owners = {
        crop: store.column("SELECT track FROM digests WHERE digest = ?", [crop.digest])
        for crop in crops
    }
    holders = [owner[0] for owner in owners.values() if owner and owner[0] not in outdated]
    if None in holders and stored is None:
        return None
    new = [crop for crop, owner in owners.items() if not owner or owner[0] in outdated]
    if stored is None:
        # Without a recording, only its crops say which stored track it is.
        alike = (
            track for holder in dict.fromkeys(holders) for track in store.tracks("id = ?", [holder])
        )
        stored = next((t for t in alike if t.name[::2] == listed.name[::2]), None)
    elif new and not (
        listed.is_imported or stored.id in holders or _goes_on(stored, listed, crops, stored_paths)
    ):
        raise UserError(
            f"{store.path} has other crops for track {stored.tracklet} of {stored.camera} in the "
            f"recording {stored.recording}. Give this recording a name of its own in "
            f"{listed.manifest}."
        )
    return Change(listed, stored.name if stored else listed.name, stored, new)


def _goes_on(stored: Track, listed: ListedTrack, read: Sequence[NewCrop], paths: set[str]) -> bool:
    """Whether crops that share no content with a stored track are still its own."""
    deleted = {crop.path for crop in listed.unread} - {crop.path for crop in read}
    if deleted & paths:
        return True
    if not listed.moments or stored.start is None or stored.end is None:
        return False
    first, last = listed.moments[0].seconds, listed.moments[-1].seconds
    is_outside = first > stored.end or last < stored.start
    return is_outside and max(first - stored.end, stored.start - last) <= LATE_WITHIN


def _name_bare_recording(manifest: Path, changes: Sequence[Change]) -> None:
    """A manifest without recordings is one: that of its stored tracks, or a new one."""
    bare = [change for change in changes if not change.listed.name.recording]
    new = [change for change in bare if change.stored is None]
    content = digest(sorted(crop.digest for change in new for crop in change.crops))
    name = f"{slug(manifest_name(manifest)) or 'recording'}-{content[:6]}"
    for change in new:
        change.name = change.name._replace(recording=name)


def _replaced(store: Gallery, manifest: Path, listed: Sequence[ListedTrack]) -> list[Track]:
    """Tracks of the recordings that an import has replaced by those listed."""
    frames = defaultdict[tuple[str, str], list[int]](list)
    for track in (track for track in listed if track.is_imported):
        frames[track.name[:2]] += [int(row.frame) for row in track.rows if row.frame.isdecimal()]
    if not frames:
        return []
    gone = {(camera, name) for camera, name in Site(manifest.parent).memory().replaced}
    spans = (
        "SELECT recording, min(first_frame), max(last_frame) FROM tracks "
        "WHERE camera = ? AND recording LIKE ? GROUP BY recording"
    )
    for (camera, recording), new_frames in frames.items():
        # It may have been tracked again into another folder.
        if new_frames and footage_of(recording):
            same_footage = store.execute(spans, (camera, f"%-{footage_of(recording)}-______"))
            gone |= {
                (camera, name)
                for name, first, last in same_footage
                if first <= max(new_frames) and min(new_frames) <= last
            }
    return [
        track
        for place in gone - frames.keys()
        for track in store.tracks("camera = ? AND recording = ?", place)
    ]


def _moved(store: Gallery, manifest: Path, tracks: Sequence[Track]) -> list[Track]:
    is_lost: dict[tuple[int | None, str, str], bool] = {}
    for track in tracks:
        key = track.manifest, track.camera, track.recording
        if key not in is_lost:
            was = store.manifest_of(track)
            is_here = was is not None and was.resolve() == manifest.resolve()
            is_lost[key] = was is not None and not is_here and not Site(was.parent).knows(*key[1:])
    return [track for track in tracks if is_lost[track.manifest, track.camera, track.recording]]


def _check_times(store: Gallery, manifest: Path, plan: Plan, listed: Sequence[ListedTrack]) -> None:
    moments = [moment for change in plan.changes for moment in change.listed.moments]
    rewritten = [*plan.replaced, *(c.stored for c in plan.changes if c.stored and c.listed.moments)]
    timed = store.column("SELECT count(*) FROM tracks WHERE start IS NOT NULL")[0]
    is_all_rewritten = timed == sum(track.start is not None for track in rewritten)
    check_is_one_kind_of_time(None if is_all_rewritten else store, moments, str(manifest))

    spans = defaultdict[tuple[str, str, str], list[float]](list)
    for change in (change for change in plan.changes if change.listed.is_imported):
        spans[change.site, *change.name[:2]] += [m.seconds for m in change.listed.moments]
    skipped = {track.name[:2] for track in listed} | {track.name[:2] for track in plan.replaced}
    query = (
        "SELECT recording, min(start), max(end) FROM tracks "
        "WHERE camera = ? AND site = ? AND start IS NOT NULL GROUP BY recording"
    )
    for (site, camera, recording), times in spans.items():
        for other, *theirs in store.execute(query, (camera, site)).fetchall():
            is_rival = times and footage_of(other) and (camera, other) not in skipped
            if is_rival and overlap_in_time((min(times), max(times)), (theirs[0], theirs[1])):
                raise UserError(
                    f"At the times of {recording}, {store.path} has the recording {other} of "
                    f"{camera}, so people would count twice. Check their --start and --camera, or "
                    "give a camera of another place its --site."
                )
