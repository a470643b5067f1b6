"""Ten times the cameras, or the sites. The goal: at most twelve times as long.

    python benchmarks/scaling.py cameras
    python benchmarks/scaling.py sites [METHOD]

`cameras` links 200 tracks a camera, from generated descriptors of ResNet-18's width. `sites`
learns generated sites of 180 images with the recipe `compact`, and then purges the first. They have
no test images, so no time goes into scoring.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from measuring import timed

import lreid_plugins as lp
from lreid_plugins.data.generated import generate
from lreid_plugins.tracks.linking import link_site

TRACKS_EACH, IMAGES_EACH, WIDTH = 200, 4, 2560
PEOPLE_EACH = 20


def linking(cameras: int) -> float:
    """Each camera sees half of the people."""
    torch.manual_seed(0)
    people = torch.cat([torch.randperm(2 * TRACKS_EACH)[:TRACKS_EACH] for _ in range(cameras)])
    looks, tracks = torch.randn(2 * TRACKS_EACH, WIDTH), torch.arange(len(people))
    track_of = tracks.repeat_interleave(IMAGES_EACH)
    records = [(n, t, t // TRACKS_EACH, t) for n, t in enumerate(track_of.tolist())]
    site = lp.Domain("site", records, root=Path(), tracks={})

    def describe(places: torch.Tensor) -> torch.Tensor:
        return looks[people[track_of[places]]] + 2 * torch.randn(len(places), WIDTH)

    return timed(lambda: link_site(site, describe))[1]


def learning_and_purging(method: str, sites: int) -> tuple[float, float]:
    everyone = generate("demo-plaza", train=sites * PEOPLE_EACH, test=0)
    each = len(everyone.train) // sites
    domains = [
        replace(everyone, name=f"site{n}", train=everyone.train[n * each : (n + 1) * each])
        for n in range(sites)
    ]
    with tempfile.TemporaryDirectory() as folder:
        how = {"recipe": "compact", "settings": {"train.epochs": 1, "train.steps_per_epoch": 20}}
        _, learning = timed(lambda: lp.run(method, domains=domains, output=folder, **how))
        return learning, timed(lambda: lp.purge(folder, "site0"))[1]


def show(what: str, few: float, many: float) -> None:
    print(f"{what}: {few:.1f} s and {many:.1f} s, {many / few:.1f} times as long")


def main() -> None:
    lp.create_model(recipe="compact")  # So that neither size pays for the imports.
    if sys.argv[1] == "cameras":
        show("Linking 6 and 60 cameras", linking(6), linking(60))
    else:
        method = sys.argv[2] if len(sys.argv) > 2 else "scatter"
        few, many = learning_and_purging(method, 3), learning_and_purging(method, 30)
        show("Learning 3 and 30 sites", few[0], many[0])
        show("Purging the first", few[1], many[1])


if __name__ == "__main__":
    main()
