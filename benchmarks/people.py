"""Ids, counts of visitors and named people, on the days of scenes.py.

    python benchmarks/people.py FOLDER [--part validation] [--data-root DIR] [--engine bf16]
        [--method keel] [--recipe compact-clip] [--model labelled|unlabelled|RUN]...

FOLDER keeps the models and galleries. By default two models are learned, with labels and without.
A RUN must not have learned the people that are scored. Ids are asked for after each camera's file,
and then once more from scratch. All constants were chosen on `validation`.
"""

import argparse
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scenes
import torch
from torch import Tensor

import lreid_plugins as lp
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins.evaluation.idf1 import idf1

KINDS = {"20 people": 20, "80 people": 80, "300 people": 300, "two wings": 160}
FROM_A_DAY = {
    "short visits": scenes.short_visits,
    "one camera": scenes.one_camera,
    "one pass": scenes.one_pass,
    "twin cameras": scenes.seen_twice,
}
"""Each is made from the tracks of a day of 80 people."""
MOST_DAYS = 10
STAFFS, STAFF_DAYS, WARD_PEOPLE = (2, 8, 80), 3, 35
SOURCES = "unlabelled", "labelled"
COLUMNS = "path", "camera", "recording", "tracklet", "time"


class Score(NamedTuple):
    idf1: float
    at_once: float
    ids: float
    error: float
    inside: float
    width: float


class RememberingEmbedder(lp.Embedder):
    """It embeds each crop once, although the crop is part of many scenes."""

    @cached_property
    def _known(self) -> dict[str, Tensor]:
        return {}

    def describe(self, images: Iterator[Tensor]) -> Iterator[Tensor]:
        crops = list(images)
        keys = [content_digest(crop.numpy().tobytes()) for crop in crops]
        new = {key: crop for key, crop in zip(keys, crops, strict=True) if key not in self._known}
        rows = chain.from_iterable(super().describe(iter(new.values())))
        self._known.update(zip(new, rows, strict=True))
        if keys:
            yield torch.stack([self._known[key] for key in keys])


def add_day(gallery: Path, rows: list[dict], model: lp.Embedder) -> list:
    """One camera's file at a time. Returns all tracks."""
    for camera in sorted({row["camera"] for row in rows}):
        own = [row for row in rows if row["camera"] == camera]
        manifest = scenes.write_table(gallery.with_suffix(".csv"), own, *COLUMNS)
        lp.add_to_gallery(gallery, manifest, model)
        tracks = lp.find_people(gallery).tracks
    return tracks


def with_truth(tracks: list, rows: list[dict]) -> list[tuple]:
    """Each track of these rows that shows somebody, and its true person."""
    truth = {(row["camera"], row["recording"], str(row["tracklet"])): row["person"] for row in rows}
    return [(t, truth[t.name]) for t in tracks if truth.get(t.name, scenes.NOBODY) != scenes.NOBODY]


def idf1_of(pairs: list[tuple]) -> float:
    tracks, people = zip(*pairs, strict=True)
    return 100 * idf1(people, [t.person for t in tracks], [t.crops for t in tracks])


def score_day(gallery: Path, rows: list[dict], model: lp.Embedder) -> Score:
    pairs = with_truth(add_day(gallery, rows, model), rows)
    people, (visits,) = len({person for _, person in pairs}), lp.count_visits(gallery).days
    return Score(
        idf1=idf1_of(pairs),
        at_once=idf1_of(with_truth(lp.find_people(gallery, anew=True).tracks, rows)),
        ids=len({track.person for track, _ in pairs}) / people,
        error=100 * abs(visits.visitors / people - 1),
        inside=visits.low <= people <= visits.high,
        width=100 * (visits.high - visits.low) / 2 / visits.visitors,
    )


def name_staff(gallery: Path, rows: list[dict], model: lp.Embedder) -> None:
    add_day(gallery, rows, model)
    named = [row | {"role": "staff"} for row in rows if row["person"].startswith("staff")]
    table = gallery.with_suffix(".names.csv")
    lp.find_people(
        gallery, corrections=scenes.write_table(table, named, *COLUMNS[1:4], "person", "role")
    )


def count_named(gallery: Path, days: list[list[dict]], model: lp.Embedder) -> Counter:
    """The staff are named on the first day, and the later days' tracks are counted."""
    name_staff(gallery, days[0], model)
    counts = Counter()
    for rows in days[1:]:
        for track, person in with_truth(add_day(gallery, rows, model), rows):
            if person.startswith("staff"):
                counts.update(staff=1, recognised=track.person == person)
            else:
                counts.update(visitors=1, mistaken=track.role == "staff")
    return counts


def live_idf1(gallery: Path, rows: list[dict], model: lp.Embedder) -> float:
    """Of the provisional ids, as they were given."""
    tracks, given = defaultdict(list), []
    for row in rows:
        tracks[row["camera"], row["tracklet"], row["person"]].append(row)
    with lp.LiveGallery(gallery, model) as live:
        for (camera, tracklet, person), own in tracks.items():
            guess = live.add([r["path"] for r in own], camera, tracklet, [r["time"] for r in own])
            given += [(person, guess, len(own))] if person != scenes.NOBODY else []
    return 100 * idf1(*zip(*given, strict=True))


def days_of(pools: scenes.Pools, count: int, kind: str = "") -> list[list[dict]]:
    """No two share a person."""
    firsts = range(0, len(pools.people) - count + 1, max(count, len(pools.people) // MOST_DAYS))
    days = [scenes.day(pools, first, count, kind == "two wings") for first in firsts]
    keep = FROM_A_DAY.get(kind, list)
    return [scenes.rows_of(keep(day)) for day in days]


def report(model: lp.Embedder, pools: scenes.Pools, days: dict[str, list], folder: Path) -> None:
    print("| Scene | Days | IDF1 | Asked once | Ids a person | Count off by | In the interval |")
    for kind, own in days.items():
        scores = [score_day(folder / f"{kind}-{n}.db", rows, model) for n, rows in enumerate(own)]
        mean = Score(*np.mean(scores, 0))
        print(
            f"| {kind} | {len(own)} | {mean.idf1:.1f} | {mean.at_once:.1f} | {mean.ids:.2f} | "
            f"{mean.error:.0f}% | {sum(s.inside for s in scores)} (±{mean.width:.0f}%) |",
            flush=True,
        )
    for kind in ("80 people", "one pass"):
        files = (folder / f"live-{kind}-{n}.db" for n in range(len(days[kind])))
        live = [live_idf1(file, rows, model) for file, rows in zip(files, days[kind], strict=True)]
        print(f"Live, {kind}: IDF1 {np.mean(live):.1f}")
    for staff in STAFFS:
        report_named(model, pools, staff, folder)
    report_shop(model, pools, folder)


def report_shop(model: lp.Embedder, pools: scenes.Pools, folder: Path) -> None:
    scores, visitors = [], KINDS["20 people"]
    for first in range(0, len(pools.people) - visitors, len(pools.people) // MOST_DAYS):
        days = scenes.days_at_a_shop(pools, first, visitors)
        gallery, rows = folder / f"shop-{first}.db", scenes.rows_of(days[1], 1)
        name_staff(gallery, scenes.rows_of(days[0]), model)
        pairs = [p for p in with_truth(add_day(gallery, rows, model), rows) if p[1] != "staff"]
        counted = lp.count_visits(gallery).days[-1].visitors
        scores.append((idf1_of(pairs), 100 * abs(counted / len({p for _, p in pairs}) - 1)))
    score, error = np.mean(scores, 0)
    print(f"A shop, {len(scores)} days: visitors' IDF1 {score:.1f}, count off by {error:.0f}%")


def report_named(model: lp.Embedder, pools: scenes.Pools, staff: int, folder: Path) -> None:
    visitors = KINDS["80 people"] // 2
    counts, needed = Counter(), STAFF_DAYS * visitors + staff
    for first in range(0, len(pools.people) - needed + 1, needed):
        tracks = scenes.days_with_staff(pools, first, visitors, staff, STAFF_DAYS)
        rows = [scenes.rows_of(own, number) for number, own in enumerate(tracks)]
        counts.update(count_named(folder / f"staff-{staff}-{first}.db", rows, model))
    print(
        f"Named on later days, of {staff} staff: {counts['recognised'] / counts['staff']:.1%} of "
        f"their {counts['staff']} tracks, and {counts['mistaken'] / counts['visitors']:.1%} of "
        f"the visitors' {counts['visitors']}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["validation", "test"], default="test")
    parser.add_argument("--method", default="scatter")
    parser.add_argument("--recipe", default="compact")
    parser.add_argument("--model", action="append")
    parser.add_argument("--engine")
    parser.add_argument("--data-root")
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    pools = scenes.market(given.data_root, given.part)
    days = {kind: days_of(pools, count, kind) for kind, count in KINDS.items()}
    days |= {kind: days_of(pools, KINDS["80 people"], kind) for kind in FROM_A_DAY}
    if given.part == "test":
        days["WARD"] = days_of(scenes.ward(given.data_root), WARD_PEOPLE)
    for source in given.model or SOURCES:
        run = Path(source)
        if source in SOURCES:
            run = scenes.learn(given.data_root, source, given.method, given.recipe, given.folder)
        model = RememberingEmbedder(run, engine=given.engine)
        galleries = given.folder / f"{given.part}-{run.name}"
        shutil.rmtree(galleries, ignore_errors=True)
        galleries.mkdir()
        print(f"\n{run}")
        report(model, pools, days, galleries)


if __name__ == "__main__":
    main()
