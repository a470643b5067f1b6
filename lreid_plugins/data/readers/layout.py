"""Which folder level, or which part of a file's name, is the person, the camera and the tracklet.

Folders and names are weighed together. Where they tell different stories, or the story is
implausible, nothing is guessed: a wrong guess can give a perfect score.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from lreid_plugins._utils import UserError, refuse
from lreid_plugins.data.record import Record, natural_key

MARKET_NAME = re.compile(r"(?P<id>-1|[^\W_]+)_c(?P<camera>\d+)(?P<tracklet>)", re.IGNORECASE)
MARS_NAME = re.compile(r"(?P<id>\d{4}|00-1)C(?P<camera>\d)T(?P<tracklet>\d{4})F\d", re.IGNORECASE)
LTCC_NAME = re.compile(r"(?P<id>\d{3})_(?P<clothes>\d+)_c(?P<camera>\d+)_(?P<tracklet>)\d+\.")
CAMERA = re.compile(r"cam(era)?[ _-]?\d+|cam(era)?[ _-][a-z]", re.IGNORECASE)
MAYBE_CAMERA = re.compile(r"(c|view|ch|channel)[ _-]?\d\d?", re.IGNORECASE)
TRACKLET = re.compile(r"(tracklet|track|trk)[ _-]?\d+", re.IGNORECASE)
GROUP = re.compile(
    r"(part|batch|chunk|shard|scene?|seq|sequence|day|session|set|site|video|clip|fold)[ _-]?\d+"
    r"|(.*[ _-])?(images?|imgs?|crops|train|test|query|gallery|probe)([ _-].*)?|\d{4}-\d\d-\d\d",
    re.IGNORECASE,
)
IGNORED = "-"
LAYOUTS = "PERSON/x.jpg, PERSON/CAMERA/x.jpg, PERSON/CAMERA/TRACKLET/x.jpg or 0001_c1_x.jpg"
FEW = 3
"""So few folders, with `MANY_IMAGES` in them, are not people."""
MANY_IMAGES = 1000
FEW_CAMERAS = 8
AGREEING = 0.9


class Named(NamedTuple):
    """What a file's name says."""

    person: str
    camera: str
    tracklet: str | None


def read_name(name: str) -> Named | None:
    match = MARKET_NAME.match(name) or MARS_NAME.match(name) or LTCC_NAME.match(name)
    return (
        Named(match["id"], str(int(match["camera"])), match["tracklet"] or None) if match else None
    )


class Evidence:
    """Images that lie equally deep. Each row has an image's folders, and then its name."""

    def __init__(self, folder: Path, rows: Sequence[Sequence[str]]) -> None:
        self.folder, self.rows, self.depth = folder, rows, len(rows[0]) - 1
        self.values = [{row[level] for row in rows} for level in range(self.depth)]
        named = [read_name(row[-1]) for row in rows]
        self.unnamed = ["/".join(row) for row, name in zip(rows, named, strict=True) if not name]
        self.names = [] if self.unnamed else [name for name in named if name]

    def levels(self) -> tuple[str, ...]:
        """What each folder level is. What none of them is comes from the names, if they have it."""
        if not self.depth or (self.names and self._top_is_cameras()):
            return (IGNORED,) * self.depth
        if self._top_is_cameras():
            self._refuse(
                "are named like cameras, and the first level must be people", "camera/person"
            )
        if self._named_like(0, GROUP):
            return self._below_groups()
        self._check_people_are_plausible()
        if self.names:
            self._check_names_agree()
        return ("person", *self._below_people())

    def _top_is_cameras(self) -> bool:
        if self._named_like(0, CAMERA):
            return True
        if self.names:
            return len(self.values[0]) > 1 and self._is_the_names_camera(0)
        below = self.depth > 1 and any(
            self._named_like(1, c) for c in (CAMERA, MAYBE_CAMERA, TRACKLET)
        )
        few = len(self.values[0]) <= max([FEW_CAMERAS, *map(len, self.values[1:2])])
        return few and not below and self._named_like(0, MAYBE_CAMERA)

    def _below_groups(self) -> tuple[str, ...]:
        """A number in two groups may be one person or two."""
        people = [name.person for name in self.names]
        if not people or len(self._pairs(0, people)) > len(set(people)):
            examples = {1: "-", 2: self._above_people()}
            self._refuse(
                "are not named like people", examples.get(self.depth, "scene/camera/person")
            )
        return (IGNORED,) * self.depth

    def _check_people_are_plausible(self) -> None:
        people = len(self.values[0])
        if people <= FEW and len(self.rows) >= MANY_IMAGES:
            self._refuse(
                f"would be only {people} people, with {len(self.rows):,} images",
                self._above_people(),
            )
        below = len(self.values[1]) if self.depth > 1 else 0
        if not self.names and people < below:
            if any(self._named_like(1, kind) for kind in (CAMERA, MAYBE_CAMERA, TRACKLET)):
                return
            recurring = len(self._pairs(0, [row[1] for row in self.rows])) > below
            repeated = all(row[-1].startswith(row[1]) for row in self.rows)
            if (repeated and recurring and below > FEW) or (people <= FEW and below >= 2 * people):
                self._refuse(f"would be {people} people in {below} cameras", self._above_people())

    def _above_people(self) -> str:
        """Folders that share their people are probably cameras. Ignored, they inflate scores."""
        if self.depth < 2:
            return "-"
        shared = len(self._pairs(0, [row[1] for row in self.rows])) > len(self.values[1])
        return "camera/person" if shared else "-/person"

    def _check_names_agree(self) -> None:
        """A name may begin with a frame's or a track's number, or with another folder's person."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for row, name in zip(self.rows, self.names, strict=True):
            counts[row[0]][name.person] += 1
        numbers = {name.person for name in self.names}
        commonest = [counted.most_common(1)[0] for counted in counts.values()]
        if len(numbers) == 1:
            return
        if sum(count for _, count in commonest) >= AGREEING * len(self.rows):
            if len(dict(commonest)) < AGREEING * len(counts):
                self._refuse("share the people that their files are named after", "tracklet")
            return
        sightings = self._pairs(0, [name[:2] for name in self.names])
        in_folders = sum(map(len, counts.values()))
        # A frame's number comes once in a camera, and starts anew in each person's folder.
        restart = len({min(counted, key=natural_key) for counted in counts.values()}) == 1
        enough = len(counts) > FEW or len(counts) >= len(numbers)
        are_frames = restart and enough and len(sightings) == len(self.rows)
        are_tracks = len(sightings) == in_folders  # Each stays in one camera.
        several_cameras = len(self._pairs(0, [name.camera for name in self.names])) > len(counts)
        if not (several_cameras and (are_frames or are_tracks)):
            self._refuse("each hold files that are named after several people", "names")

    def _below_people(self) -> tuple[str, ...]:
        if self.depth == 1:
            return ()
        cameras, folders = [name.camera for name in self.names], self.values[1]
        if self._named_like(1, CAMERA) and len(set(cameras)) < 2:
            cameras = []
        are_cameras = not cameras or self._is_the_names_camera(1)
        if self.depth == 2 and not cameras:
            # A camera sees many people, and a tracklet's number is one person's.
            unshared = len(self._pairs(0, [row[1] for row in self.rows])) == len(folders)
            numbered = all(map(str.isdecimal, folders)) and len(self.values[0]) > 1
            are_cameras = not (self._named_like(1, TRACKLET) or (unshared and numbered))
        if are_cameras:
            return ("camera", "tracklet")[: self.depth - 1]
        places = {(row[0], row[1], camera) for row, camera in zip(self.rows, cameras, strict=False)}
        if (
            self.depth > 2
            or self._named_like(1, CAMERA)
            or len(places) > len({p[:2] for p in places})
        ):
            self._refuse("hold folders that are not the cameras in their files' names", "person/-")
        return ("tracklet",)

    def _is_the_names_camera(self, level: int) -> bool:
        cameras = [name.camera for name in self.names]
        return len(self._pairs(level, cameras)) == len(self.values[level]) == len(set(cameras))

    def _named_like(self, level: int, pattern: re.Pattern[str]) -> bool:
        return all(map(pattern.fullmatch, self.values[level]))

    def _pairs(self, level: int, others: Sequence[Any]) -> set[tuple[str, Any]]:
        return {(row[level], other) for row, other in zip(self.rows, others, strict=True)}

    def _refuse(self, cause: str, example: str) -> NoReturn:
        some = ", ".join(sorted(self.values[0], key=natural_key)[:3])
        raise UserError(
            f"The folders in {self.folder}, such as {some}, {cause}. Say what each level of "
            f"{'/'.join(self.rows[0])} is, such as with --set data.layout={example} (levels: "
            "scene, "
            "person, camera, tracklet, or - to ignore one), or use a manifest."
        )

    def records(self, paths: Sequence[str], levels: Sequence[str]) -> list[Record]:
        """`paths` are the rows' own, from the domain's root."""
        if "person" not in levels:
            refuse(
                f"The person in these images in {self.folder} is unknown. Layouts: {LAYOUTS}.",
                self.unnamed,
            )
        columns: dict[str, Any] = {
            role: [row[levels.index(role) - len(levels) - 1] for row in self.rows]
            if role in levels
            else [getattr(name, role) for name in self.names] or [None] * len(paths)
            for role in Named._fields
        }
        if "scene" in levels:  # Each scene numbers its people and cameras anew.
            scenes = [row[levels.index("scene") - len(levels) - 1] for row in self.rows]
            for role in ("person", "camera"):
                columns[role] = [
                    v and f"{s}/{v}" for s, v in zip(scenes, columns[role], strict=True)
                ]
        return list(map(Record, paths, *columns.values()))

    def describe(self, levels: Sequence[str]) -> str:
        """Such as "PERSON/x.jpg, with the camera from the name"."""
        shown = "/".join(
            [*("*" if level == IGNORED else level.upper() for level in levels), "x.jpg"]
        )
        told = [
            r for r in Named._fields if r not in levels and self.names and getattr(self.names[0], r)
        ]
        return f"{shown}, with the {' and '.join(told)} from the name" if told else shown
