"""A user's folder of images as a domain."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lreid_plugins._utils import UserError, absolute, refuse
from lreid_plugins.config.settings import DataSettings
from lreid_plugins.data.readers.clothes import (
    PRCC_LAYOUT,
    ltcc_clothes,
    prcc_clothes,
    prcc_folder,
    read_prcc,
)
from lreid_plugins.data.readers.labels import (
    DISTRACTORS,
    SPLIT_NAMES,
    UNSPLIT,
    VALIDATION,
    Reading,
    assemble,
    squash,
)
from lreid_plugins.data.readers.layout import IGNORED, LAYOUTS, Evidence
from lreid_plugins.data.readers.listing import (
    UNREADABLE,
    LeftOut,
    image_names,
    sort_out,
    subfolders,
    walk_images,
)
from lreid_plugins.data.readers.manifest import read_manifest, site_manifest
from lreid_plugins.data.record import CLOTHES, Record

log = logging.getLogger(__name__)

GENERATED_MARK = ".generated"
MAX_LEVELS = 3
MAX_WRAPPERS = 3
JUNK = ("-1", "00-1")
"""Market's and MARS's marks for a box that shows nobody."""
DISTRACTOR = "0000"
COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
SEQUENCE_FILES = ("seqinfo.ini", "gt/gt.txt", "det/det.txt")


def read_folder(path: Path, name: str | None, settings: DataSettings) -> dict[str, Any]:
    root = absolute(path)
    if not root.is_dir():
        raise UserError(f"There is no folder {path}. Check the path.")
    name, stated = root.name if name is None else name, settings.layout
    if manifest := site_manifest(root):
        return read_manifest(manifest, name, settings)
    reader = _Reader(root, stated.get(name) if isinstance(stated, dict) else stated)
    prcc = prcc_folder(root) if reader.stated is None else None
    parts = read_prcc(root, prcc, reader.left_out) if prcc else reader.read()
    if len({record.camera is None for records in parts.values() for record in records}) > 1:
        raise UserError(f"In {root}, only some splits show their cameras. Lay them all out alike.")
    reading = Reading(PRCC_LAYOUT if prcc else "; ".join(reader.layouts), reader.left_out)
    domain = assemble(name, root, parts, settings, reading)
    clothes = (prcc_clothes if prcc else ltcc_clothes)(chain.from_iterable(parts.values()))
    if clothes:
        domain |= {"attributes": {CLOTHES: clothes}, "clothes_rule": settings.clothes_rule}
    return domain | {"generated": (reader.inner / GENERATED_MARK).exists()}


class _Reader:
    def __init__(self, root: Path, stated: str | None) -> None:
        self.root, self.inner, self.stated = root, root, stated
        self.left_out: LeftOut = defaultdict(list)
        self.layouts: list[str] = []

    def read(self) -> dict[str, list[Record]]:
        """Splits that lie equally deep are judged together, since a small one says little."""
        self._see_through_wrappers()
        by_depth: dict[int, list[tuple[str, str, list[str]]]] = defaultdict(list)
        for split, folder in self._split_folders():
            for path, row in self._images(folder):
                by_depth[len(row)].append((split, path, row))
        parts: dict[str, list[Record]] = defaultdict(list)
        for images in by_depth.values():
            splits, paths, rows = zip(*images, strict=True)
            evidence = Evidence(self.inner, rows)
            levels = evidence.levels() if self.stated is None else self._stated_levels(evidence)
            self.layouts.append(evidence.describe(levels))
            has_distractors = bool(evidence.names) and self.stated is None
            for split, record in zip(splits, evidence.records(paths, levels), strict=True):
                if record.identity in JUNK:
                    self.left_out["marked -1, as showing nobody"].append(record.path)
                elif (
                    has_distractors and record.identity == DISTRACTOR and split in (UNSPLIT, "test")
                ):
                    parts[DISTRACTORS].append(record)
                else:
                    parts[split].append(record)
        return parts

    def _prefix(self, folder: Path) -> str:
        return "".join(f"{part}/" for part in folder.relative_to(self.root).parts)

    def _see_through_wrappers(self) -> None:
        """Unpacking an archive often adds a level, perhaps beside folders of annotations."""
        for _ in range(MAX_WRAPPERS):
            children = subfolders(self.inner)
            pictured = list(islice((c for c in children if any(walk_images(c))), 2))
            if len(pictured) != 1 or squash(pictured[0].name) in SPLIT_NAMES:
                return
            if any(n.lower().endswith(COMMON_SUFFIXES) for n in image_names(self.inner)):
                return
            self._leave_out_all_but(pictured, "beside the folder that holds the images")
            self.inner = pictured[0]

    def _split_folders(self) -> list[tuple[str, Path]]:
        children = subfolders(self.inner)
        named = [(SPLIT_NAMES[key], c) for c in children if (key := squash(c.name)) in SPLIT_NAMES]
        if all(split == VALIDATION for split, _ in named):  # Someone may be called Val.
            return [(UNSPLIT, self.inner)]
        others = [child.name for child in children if squash(child.name) not in SPLIT_NAMES]
        beside_one_split = others if len(named) == 1 else []
        pictured = [name for name in beside_one_split if any(walk_images(self.inner / name))]
        if pictured:
            raise UserError(
                f"{self.inner} has the folder {named[0][1].name} beside {pictured[0]}, so it is "
                "unclear whether these are splits or people. Name the splits train, query and "
                "gallery."
            )
        if others:
            log.warning("%s: only the splits are used, not %s.", self.inner, ", ".join(others))
        self._leave_out_all_but([folder for _, folder in named], "outside the splits")
        return named

    def _leave_out_all_but(self, kept: Sequence[Path], reason: str) -> None:
        prefix = self._prefix(self.inner)
        images, children = sort_out(self.inner, prefix, self.left_out)
        unused = [prefix + name for name in images]
        for child in (child for child in children if child not in kept):
            unused += walk_images(child, self.left_out, self._prefix(child))
        if unused:
            self.left_out[reason] += unused

    def _images(self, folder: Path) -> list[tuple[str, list[str]]]:
        """Each image's path from the root, and its parts below the folder."""
        prefix = self._prefix(folder)
        # A stated layout may count a level that looks like a wrapper, as one camera's folder does.
        start = 0 if self.stated and folder == self.inner else len(prefix)
        found = [
            (path, path[start:].split("/")) for path in walk_images(folder, self.left_out, prefix)
        ]
        for sequence in {path.rpartition("img1/")[0] for path, _ in found if "img1/" in path}:
            _refuse_sequence(self.root / sequence)
        if not found:
            unread = f" It has {UNREADABLE}." if UNREADABLE in self.left_out else ""
            raise UserError(
                f"{folder} holds no JPEG, PNG or other readable images. Expected {LAYOUTS}.{unread}"
            )
        depth = Counter(len(row) for _, row in found).most_common(1)[0][0]
        depth = depth if self.stated else min(depth, MAX_LEVELS + 1)
        astray = [path for path, row in found if len(row) != depth]
        refuse(
            f"These images in {folder} do not lie {depth - 1} folders deep like the rest, so their "
            "person is unclear. Move them, set data.layout, or use a manifest. Layouts: "
            f"{LAYOUTS}.",
            [
                path
                for path in astray
                if path.lower().endswith(COMMON_SUFFIXES) or len(astray) == len(found)
            ],
        )
        if astray:  # Such as a preview.gif.
            self.left_out["in another format and at another depth than the rest"] += astray
        return [(path, row) for path, row in found if len(row) == depth]

    def _stated_levels(self, evidence: Evidence) -> tuple[str, ...]:
        if self.stated == "names":
            return (IGNORED,) * evidence.depth
        levels = tuple(str(self.stated).split("/"))
        above = evidence.depth - len(levels)
        if above < 0 or any(len(values) > 1 for values in evidence.values[:above]):
            raise UserError(
                f"data.layout={self.stated} does not fit {'/'.join(evidence.rows[0])} in "
                f"{self.root}. Name each of its folder levels, with - for one to ignore."
            )
        return levels


def _refuse_sequence(folder: Path) -> None:
    if (folder / "img1").is_dir() and any((folder / file).is_file() for file in SEQUENCE_FILES):
        raise UserError(
            f"{folder} is a tracking sequence: whole frames, not crops of people. Crop them with: "
            f"lreid-bench data import {folder} --frames {folder} --camera NAME --output SITE"
        )
