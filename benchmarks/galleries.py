"""Large galleries of generated vectors: their people, a further day, and a search.

    python benchmarks/galleries.py MODEL

MODEL has features of 96 values, as `scatter` does.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from market_tracks import write_table
from measuring import timed, write_jpegs

import lreid_plugins as lp
from lreid_plugins.evaluation.idf1 import idf1
from lreid_plugins.galleries.database import opened

CAMERAS, TRACKS, CROPS, WIDTH = 50, 50_000, 20, 96
TRACKS_A_PERSON = 8


def fill(gallery: Path, embedder: lp.Embedder) -> None:
    """Each person walks past a row of neighbouring cameras, half a minute apart."""
    rng = np.random.default_rng(0)
    with opened(gallery, writes=True, creates=True) as store:
        store.note_model(embedder)
        store.note(width=WIDTH)
        for track in range(TRACKS):
            if track % TRACKS_A_PERSON == 0:
                look, camera, time = (
                    rng.normal(size=WIDTH),
                    rng.integers(CAMERAS),
                    rng.uniform(0, 3e4),
                )
            camera, time = (camera + 1) % CAMERAS, time + rng.normal(30, 5)
            vectors = look + 0.8 * rng.normal(size=WIDTH) + rng.normal(size=(CROPS, WIDTH))
            row = track + 1, f"c{camera}", "day", str(track), CROPS, time, time + 3
            columns = "id, camera, recording, tracklet, crops, start, end"
            store.execute(f"INSERT INTO tracks ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            store.execute(
                "INSERT INTO features VALUES (?, ?)", (row[0], vectors.astype("f").tobytes())
            )
            crops = [
                (row[0], n, f"{track}/{n}.jpg", rng.bytes(6).hex(), time, "") for n in range(CROPS)
            ]
            store.execute_many("INSERT INTO crops VALUES (?, ?, ?, ?, ?, ?)", crops)


def main() -> None:
    embedder, search, find_people = lp.Embedder(sys.argv[1]), lp.search, lp.find_people
    with tempfile.TemporaryDirectory() as folder:
        fill(gallery := Path(folder, "large.db"), embedder)
        found, seconds = timed(lambda: find_people(gallery))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        truth = [int(track.tracklet) // TRACKS_A_PERSON for track in found.tracks]
        score = idf1(truth, [track.person for track in found.tracks], [1] * TRACKS)
        print(
            f"Ids for {TRACKS:,} tracks: {seconds:.0f} s, {peak:.2f} GiB in all, IDF1 {score:.0%}"
        )

        images = sorted(write_jpegs("demo-plaza", Path(folder, "day"), 100).rglob("*.jpg"))
        rows = [{"path": p, "camera": p.parent.name, "tracklet": p.parts[-3]} for p in images]
        day = write_table(Path(folder, "day.csv"), rows, "path", "camera", "tracklet")
        for target in (Path(folder, "new.db"), gallery):
            added, seconds = timed(lambda target=target: lp.add_to_gallery(target, day, embedder))
            print(f"Adding {added.crops:,} crops to {target.name}: {seconds:.1f} s")
        _, seconds = timed(lambda: search(embedder, images[0], gallery))
        print(f"Searching {TRACKS * CROPS:,} vectors: {seconds:.2f} s")


if __name__ == "__main__":
    main()
