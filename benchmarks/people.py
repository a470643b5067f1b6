"""`gallery people` and `gallery check` on Market-1501's real crops and times.

    python benchmarks/people.py MODEL DIR [--part validation]

The tracks are made from the true labels, so none mixes two people. The grouping's constants were
chosen on `validation`.
"""

import argparse
import itertools
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from market_tracks import market_rows, write_table
from PIL import Image, ImageFilter

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.database import opened
from lreid_plugins.galleries.drift import shift_between
from lreid_plugins.tracks.sightings import membership, unit

SPLITS = 100
FAULTS = {
    "none": lambda image: image,
    "a colour cast": lambda image: Image.merge(
        "RGB",
        [
            band.point(lambda v, g=g: v * g)
            for band, g in zip(image.split(), (1.2, 1, 0.8), strict=True)
        ],
    ),
    "a blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
}


def changed_copy(gallery: Path, statement: str) -> Path:
    copy = Path(shutil.copy(gallery, gallery.with_name("copy.db")))
    with opened(copy, writes=True) as store:
        store.execute(statement)
    return copy


def print_idf1(gallery: Path, rows: list[dict]) -> None:
    truth = write_table(gallery.with_name("truth.csv"), rows, "person", "camera", "tracklet")
    for name, start in (("with times", "start"), ("without times", "NULL")):
        copy = changed_copy(gallery, f"UPDATE tracks SET start = {start}")
        found, people = lp.find_people(copy, truth=truth), len({row["person"] for row in rows})
        ids = len({track.person for track in found.tracks})
        print(f"{name}: IDF1 {100 * found.idf1:.1f}, {ids} ids for {people} people")


def print_strangers(gallery: Path, rows: list[dict]) -> None:
    """Each two cameras, with every other person in the one and the rest in the other."""
    sides, shares = numbered(row["person"] for row in rows) % 2, []
    for cameras in itertools.combinations(sorted({row["camera"] for row in rows}), 2):
        pairs = zip(rows, sides, strict=True)
        kept = {f"'{row['tracklet']}'" for row, side in pairs if row["camera"] == cameras[side]}
        copy = changed_copy(gallery, f"DELETE FROM tracks WHERE tracklet NOT IN ({','.join(kept)})")
        tracks, seen_in = lp.find_people(copy).tracks, defaultdict(set)
        for track in tracks:
            seen_in[track.person].add(track.camera)
        shares.append(np.mean([len(seen_in[track.person]) > 1 for track in tracks]))
    print(f"cameras that share nobody: {np.mean(shares):.1%} linked, at most {max(shares):.1%}")


def print_alarms(embedder: lp.Embedder, rows: list[dict]) -> None:
    """The first camera's people, split at random into earlier and recent ones."""
    rows = [row for row in rows if row["camera"] == "c1"]
    tracks = numbered(row["tracklet"] for row in rows)
    people = numbered(row["person"] for row in rows)[np.unique(tracks, return_index=True)[1]]
    images, means = [Image.open(row["path"]).convert("RGB") for row in rows], {}
    for name, fault in FAULTS.items():
        features = unit(embedder(list(map(fault, images))).numpy())
        means[name] = membership(tracks) @ features / np.bincount(tracks)[:, None]
        halves = np.random.default_rng(0).random((SPLITS, people.max() + 1))[:, people] < 0.5
        alarms = sum(shift_between(means["none"][half], means[name][~half])[1] for half in halves)
        print(f"with {name}: {alarms} alarms in {SPLITS} splits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--part", choices=("test", "validation"), default="test")
    given = parser.parse_args()
    rows, embedder = market_rows(given.data, given.part), lp.Embedder(given.model)
    with tempfile.TemporaryDirectory() as folder:
        site = write_table(Path(folder, "site.csv"), rows, "path", "camera", "tracklet", "time")
        print(lp.add_to_gallery(gallery := Path(folder, "gallery.db"), site, embedder))
        print_idf1(gallery, rows)
        print_strangers(gallery, rows)
    print_alarms(embedder, rows)


if __name__ == "__main__":
    main()
