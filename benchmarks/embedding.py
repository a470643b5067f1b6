"""Embedding generated JPEG files, beside torchreid's FeatureExtractor on the same network."""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from measuring import in_turns, time_ratio, write_jpegs
from torchreid import utils

import lreid_plugins as lp

BATCH = 64
TURNS = 20


def embed_forever(embed: Callable[[list[str]], object], site: Path, end_turn: Callable) -> None:
    files = itertools.cycle(sorted(map(str, site.rglob("*.jpg"))))
    while True:
        end_turn()
        embed(list(itertools.islice(files, BATCH)))


def ours(run: Path, site: Path, end_turn: Callable[[], None]) -> None:
    embed_forever(lp.Embedder(run, device="cpu"), site, end_turn)


def theirs(run: Path, site: Path, end_turn: Callable[[], None]) -> None:
    settings, weights = lp.load_result(run).setup["settings"], run / "backbone.pt"
    name, size = settings["model"]["backbone"], settings["data"]["image_size"]
    # Without a file, FeatureExtractor would download weights.
    torch.save(lp.create_model(name, weights="none").backbone.state_dict(), weights)
    extractor = utils.FeatureExtractor(name, str(weights), size, device="cpu", verbose=False)
    embed_forever(extractor, site, end_turn)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", default="128x64")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = write_jpegs("demo-plaza", Path(folder, "site"), people=8)
        settings = {
            "model": {"backbone": given.backbone, "weights": "none"},
            "data.image_size": given.size,
            "train": {"epochs": 1, "steps_per_epoch": 1, "identities_per_batch": 2},
        }
        run = lp.run("sft", domains=[site], settings=settings, output=Path(folder, "run")).folder
        seconds = in_turns({f.__name__: partial(f, run, site) for f in (theirs, ours)}, TURNS)
    for name, times in seconds.items():
        print(f"{name:7}{BATCH / statistics.median(times):7.1f} images a second")
    print(time_ratio(seconds, "theirs", "ours"))
