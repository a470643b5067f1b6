"""How often `gallery check` raises an alarm, on one real camera with faults painted on.

    python benchmarks/drift.py MODEL [--data-root DIR]

Market-1501's test people in its first camera are split at random into earlier and recent ones.
"""

import argparse

import numpy as np
import scenes
from PIL import Image, ImageFilter

import lreid_plugins as lp
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.galleries.drift import shift_between
from lreid_plugins.tracks.sightings import track_mean

SPLITS = 100
CAST = 1.2, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0.8, 0
FAULTS = {
    "none": lambda image: image,
    "a colour cast": lambda image: image.convert("RGB", CAST),
    "a blur": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data-root")
    given = parser.parse_args()
    embedder, everyone = lp.Embedder(given.model), scenes.market(given.data_root, "test").people
    tracks = [track for person in everyone for track in scenes.tracks_of(everyone, person, ("c1",))]
    images = [Image.open(crop.path).convert("RGB") for track in tracks for crop in track.crops]
    ends = np.cumsum([len(track.crops) for track in tracks])[:-1]
    people, means = numbered(track.person for track in tracks), {}
    halves = np.random.default_rng(0).random((SPLITS, people.max() + 1))[:, people] < 0.5
    for name, fault in FAULTS.items():
        features = embedder(list(map(fault, images))).numpy()
        means[name] = np.array(list(map(track_mean, np.split(features, ends))))
        alarms = sum(shift_between(means["none"][half], means[name][~half])[1] for half in halves)
        print(f"with {name}: {alarms} alarms in {SPLITS} splits")


if __name__ == "__main__":
    main()
