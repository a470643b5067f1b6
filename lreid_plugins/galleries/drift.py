"""Whether a camera's recent tracks still look like its earlier ones. It needs no labels."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lreid_plugins._utils import PathLike
from lreid_plugins.data.readers.links import NO_PERSON
from lreid_plugins.galleries.database import Gallery, opened
from lreid_plugins.galleries.schema import Track
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.tracks.sightings import Floats
from lreid_plugins.tracks.site import site_of

LEAST_TRACKS = 30
LEAST_SHIFT = 0.1
"""Another crowd alone moves the mean by less than this."""
OVER_CHANCE = 4
"""Well above 1, since one person's tracks are alike."""


class CameraCheck(NamedTuple):
    camera: str
    shift: float | None
    """The squared distance of the two means, as a share of the tracks' variance."""
    drifted: bool
    verdict: str


def check_gallery(gallery: PathLike) -> list[CameraCheck]:
    """For each camera of `gallery`: its newest recording, or later half, beside the rest."""
    with opened(gallery) as store:
        tracks = store.tracks("role != ?", [NO_PERSON])
        means = store.track_means(tracks)
        places = defaultdict(list)
        for place in sorted(range(len(tracks)), key=lambda place: tracks[place].start or 0):
            places[tracks[place].camera, tracks[place].site].append(place)
        return [
            _check(store, [tracks[place] for place in places[camera]], means[places[camera]])
            for camera in sorted(places)
        ]


def _check(store: Gallery, tracks: Sequence[Track], means: Floats) -> CameraCheck:
    """`tracks` are one camera's, oldest first."""
    newest = tracks[-1]
    if len(tracks) < 2 * LEAST_TRACKS:
        verdict = f"not checked: it has {len(tracks)} tracks, and needs {2 * LEAST_TRACKS}."
        return CameraCheck(newest.camera, None, False, verdict)
    recent = sum(track.recording == newest.recording for track in tracks)
    if len(tracks) - recent < LEAST_TRACKS:
        recent = len(tracks) // 2
    recent = max(recent, LEAST_TRACKS)
    shift, drifted = shift_between(means[:-recent], means[-recent:])
    if not drifted:
        return CameraCheck(newest.camera, shift, False, f"as before (shift {shift:.2f}).")
    site = next(map(site_of, store.files_of(newest)), None)
    source = store.model_source()
    run = source if RunFolder(source).exists() else "RUN"
    extend = ["lreid-bench", "extend", run, "--domain", str(site.path) if site else "SITE"]
    upgrade = ["lreid-bench", "upgrade", run, str(store.path)]
    verdict = (
        f"has drifted (shift {shift:.2f}). Look at its lens and settings. To learn it as it is "
        f"now: {shlex.join(extend)} && {shlex.join(upgrade)}"
    )
    return CameraCheck(newest.camera, shift, True, verdict)


def shift_between(earlier: Floats, recent: Floats) -> tuple[float, bool]:
    """The shift beyond what chance gives, and whether that is a drift."""
    variance = max(float(earlier.var(0, ddof=1).sum()), 1e-12)
    by_chance = variance / len(earlier) + float(recent.var(0, ddof=1).sum()) / len(recent)
    distance = float(((earlier.mean(0) - recent.mean(0)) ** 2).sum())
    shift = max(0.0, distance - by_chance) / variance
    return shift, shift > LEAST_SHIFT and distance > OVER_CHANCE * by_chance
