"""Large galleries of generated vectors: a year of days, one crowded day, and live tracks.

    python benchmarks/galleries.py MODEL

The goals: a new day costs at most half as much again on 300 stored days as on 30, erasing a person
from those takes 2 s, and a live track gets its id in 100 ms with 5,000 stored that day.
"""

import resource
import sys
import tempfile
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from measuring import timed, write_jpegs
from PIL import Image
from scenes import FIRST_MORNING, write_table

import lreid_plugins as lp
from lreid_plugins.data.readers.times import Moment
from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.galleries import storing
from lreid_plugins.galleries.database import opened
from lreid_plugins.tracks.site import TrackName

DAYS, TRACKS_A_DAY = (30, 300), 200
LIVE_DAY, CROWDED_DAY = 5000, 50_000
TRACKS_A_PERSON, CROPS, REPEATS = 8, 8, 5


def fill(gallery: Path, model: lp.Embedder, days: int, tracks: int, cameras: int) -> None:
    """Each person walks past a row of neighbouring cameras, half a minute apart."""
    rng, blank = np.random.default_rng(0), [Image.new("RGB", (64, 128))]
    width, lasting = model(blank).shape[1], None
    if model.module.metric is not None:
        lasting = model.descriptors(blank, None).half().numpy().repeat(CROPS, 0)
    with opened(gallery, writes=True, creates=True) as store:
        store.note_model(model)
        for day, number in np.ndindex(days, tracks):
            if number % TRACKS_A_PERSON == 0:
                look, camera = rng.normal(size=width), rng.integers(cameras)
                time = (FIRST_MORNING + timedelta(day, rng.uniform(0, 3e4))).timestamp()
            camera, time = (camera + 1) % cameras, time + rng.normal(30, 5)
            features = look + 0.8 * rng.normal(size=width) + rng.normal(size=(CROPS, width))
            crops = [
                storing.NewCrop("", rng.bytes(8).hex(), Moment(time + n / 2, 0), None, "")
                for n in range(CROPS)
            ]
            name = TrackName(f"c{camera}", f"day{day}", str(number))
            vectors = storing.Vectors(features.astype("f"), lasting, model.fingerprint)
            storing.append_crops(store, storing.new_track(store, name, "", None), crops, vectors)


def new_days(folder: Path) -> list[Path]:
    """Manifests of generated JPEGs, for days after all the stored ones."""
    people = -(-TRACKS_A_DAY // 3)
    images = sorted(write_jpegs("demo-plaza", folder / "images", people * REPEATS).rglob("*.jpg"))
    manifests = []
    for day, own in enumerate(np.array_split(images, REPEATS)):
        morning = FIRST_MORNING + timedelta(max(DAYS) + day)
        rows = [
            {"path": p, "camera": p.parent.name, "tracklet": p.parts[-3]}
            | {"time": morning + timedelta(seconds=10 * n)}
            for n, p in enumerate(own)
        ]
        manifests.append(write_table(folder / f"{day}.csv", rows, *rows[0]))
    return manifests


def a_year(model: lp.Embedder, folder: Path, manifests: list[Path]) -> None:
    for days in DAYS:
        fill(gallery := folder / f"{days}.db", model, days, TRACKS_A_DAY, 4)
        people = [track.person for track in lp.find_people(gallery).tracks]
        adding, grouping, erasing = [], [], []
        for manifest, person in zip(manifests, dict.fromkeys(people), strict=False):
            adding.append(timed(partial(lp.add_to_gallery, gallery, manifest, model))[1])
            grouping.append(timed(partial(lp.find_people, gallery))[1])
            erasing.append(timed(partial(lp.erase_from_gallery, gallery, person=person))[1])
        print(
            f"On {days} days: a new day takes {median(adding):.2f} s to add and "
            f"{median(grouping):.2f} s for its ids; erasing a person takes {median(erasing):.2f} s"
        )
        gallery.unlink()


def live(model: lp.Embedder, folder: Path) -> None:
    fill(gallery := folder / "live.db", model, 1, LIVE_DAY, 10)
    lp.find_people(gallery)
    images = [np.asarray(Image.open(path)) for path in sorted(folder.rglob("*.jpg"))[: 40 * CROPS]]
    seconds = []
    with lp.LiveGallery(gallery, model) as running:
        for first in range(0, len(images) - CROPS, CROPS):
            times = [FIRST_MORNING + timedelta(seconds=first + n) for n in range(CROPS)]
            track = images[first : first + CROPS], "c1", first, times
            seconds.append(timed(partial(running.add, *track, channels="rgb"))[1])
    print(f"A live track among {LIVE_DAY:,}: {1000 * median(seconds):.0f} ms")


def a_crowded_day(model: lp.Embedder, folder: Path) -> None:
    fill(gallery := folder / "crowded.db", model, 1, CROWDED_DAY, 50)
    found, seconds = timed(lambda: lp.find_people(gallery))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    truth = [int(track.tracklet) // TRACKS_A_PERSON for track in found.tracks]
    score = idf1(truth, [track.person for track in found.tracks], [1] * CROWDED_DAY)
    print(f"Ids for {CROWDED_DAY:,} tracks: {seconds:.0f} s, {peak:.2f} GiB, IDF1 {score:.0%}")
    search = partial(lp.search, model, next(folder.rglob("*.jpg")), gallery)
    first, again = timed(search)[1], timed(search)[1]  # The second finds the file in memory.
    print(
        f"Searching their {CROWDED_DAY * CROPS:,} vectors: {first:.2f} s, and {again:.2f} s again"
    )


def main() -> None:
    model = lp.Embedder(sys.argv[1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        a_year(model, folder, new_days(folder))
        live(model, folder)
        a_crowded_day(model, folder)


if __name__ == "__main__":
    main()
