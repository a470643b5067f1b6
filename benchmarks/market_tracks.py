"""Market-1501's people as a track site, with the real times that its files' names hold."""

import csv
import re
from collections import defaultdict
from pathlib import Path

import lreid_plugins as lp
from lreid_plugins.data.record import identities

NAME = re.compile(r"_c(\d)s(\d)_(\d+)_")
FPS, LONGEST_GAP, LONGEST_TRACK = 25, 10, 3


def market_rows(data: str, part: str) -> list[dict]:
    """For `validation`, the training people that `compact` leaves out; else its test people.

    A person's images in one camera are cut into tracks at gaps of over 10 s, and after 3 images.
    """
    whole = lp.load_domain("market1501", data)
    if part == "validation":
        people, records = set(identities(whole.train)[500:]), whole.train
    else:
        people, records = set(identities(whole.query)[::4]), whole.gallery
    lengths: dict[tuple[int, int], int] = defaultdict(int)
    for record in whole.records:
        camera, sequence, frame = map(int, NAME.search(record.path).groups())
        lengths[camera, sequence] = max(lengths[camera, sequence], frame)

    seen = defaultdict(list)
    for record in (record for record in records if record.identity in people):
        camera, sequence, frame = map(int, NAME.search(record.path).groups())
        frame += sum(lengths[camera, earlier] for earlier in range(1, sequence))
        seen[record.identity, f"c{camera}"].append((frame / FPS, str(whole.root / record.path)))
    tracks: list[list[dict]] = []
    for (person, camera), images in seen.items():
        tracks.append([])
        for time, path in sorted(images):
            last = tracks[-1]
            if last and (len(last) == LONGEST_TRACK or time - last[-1]["time"] > LONGEST_GAP):
                tracks.append([])
            tracks[-1].append({"path": path, "camera": camera, "time": time, "person": person})
    tracks.sort(key=lambda track: track[0]["time"])  # A track's number says nothing of its person.
    return [row | {"tracklet": number} for number, track in enumerate(tracks) for row in track]


def write_table(path: Path, rows: list[dict], *columns: str) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path
