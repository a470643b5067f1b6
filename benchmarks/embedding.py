"""Embedding generated JPEG files, beside torchreid's extractor and ONNX Runtime on our export."""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import in_turns, time_ratio, write_jpegs
from PIL import Image
from torchreid import utils

import lreid_plugins as lp
from lreid_plugins.data.loading.augment import MEAN, STD

BATCH = 64
ENGINES = ("torch", "bf16", "onnx", "onnx-int8")


def embed_forever(embed: Callable[[list[str]], object], site: Path, end_turn: Callable) -> None:
    files = itertools.cycle(sorted(map(str, site.rglob("*.jpg"))))
    while True:
        end_turn()
        embed(list(itertools.islice(files, BATCH)))


def ours(engine: str, run: Path, site: Path, end_turn: Callable[[], None]) -> None:
    calibration = site if engine == "onnx-int8" else None
    embedder = lp.Embedder(run, device="cpu", engine=engine, calibration=calibration)
    embed_forever(embedder, site, end_turn)


def runtime(run: Path, site: Path, end_turn: Callable[[], None]) -> None:
    """As its user would write it: the default session, and whole batches."""
    import onnxruntime

    session = onnxruntime.InferenceSession(run / "model.onnx")
    height, width = session.get_inputs()[0].shape[2:]

    def embed(files: list[str]) -> object:
        pixels = np.stack([Image.open(file).resize((width, height)) for file in files])
        batch = (pixels.astype(np.float32) / 255 - np.float32(MEAN)) / np.float32(STD)
        session.run(None, {"images": np.ascontiguousarray(batch.transpose(0, 3, 1, 2))})

    embed_forever(embed, site, end_turn)


def torchreid(run: Path, site: Path, end_turn: Callable[[], None]) -> None:
    settings, weights = lp.load_result(run).setup["settings"], run / "backbone.pt"
    name, size = settings["model"]["backbone"], settings["data"]["image_size"]
    # Without a file, FeatureExtractor would download weights.
    torch.save(lp.create_model(name, weights="none").backbone.state_dict(), weights)
    extractor = utils.FeatureExtractor(name, str(weights), size, device="cpu", verbose=False)
    embed_forever(extractor, site, end_turn)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", default="128x64")
    parser.add_argument("--turns", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site = write_jpegs("demo-plaza", Path(folder, "site"), people=8)
        settings = {
            "model": {"backbone": given.backbone, "weights": "none"},
            "data.image_size": given.size,
            "train": {"epochs": 1, "steps_per_epoch": 1, "identities_per_batch": 2},
        }
        run = lp.run("sft", domains=[site], settings=settings, output=Path(folder, "run")).folder
        lp.export(run, onnx=run / "model.onnx", consumer="torch")
        peers = {f.__name__: partial(f, run, site) for f in (torchreid, runtime)}
        seconds = in_turns(peers | {e: partial(ours, e, run, site) for e in ENGINES}, given.turns)
    for name, times in seconds.items():
        print(f"{name:10}{BATCH / statistics.median(times):7.1f} images a second")
    for pair in (("torchreid", "torch"), *(("runtime", engine) for engine in ENGINES)):
        print(time_ratio(seconds, *pair))


if __name__ == "__main__":
    main()
