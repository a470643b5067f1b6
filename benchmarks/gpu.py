"""Checks a GPU, in a few minutes and without data: every method, resuming, and speed.

    python benchmarks/gpu.py [--device cuda:1] [--no-speed]

It exits with 1 if a check fails. The speed goals are printed, and fail nothing.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import lreid_plugins as lp
from lreid_plugins.compute.devices import device_name, resolve_device
from lreid_plugins.compute.passes import without_tf32
from lreid_plugins.data.generated import SITES, generate

SMALL = {"train.epochs": 2, "train.steps_per_epoch": 3, "train.identities_per_batch": 4}
SMALL |= {"train.precision": "fp32", "train.deterministic": True, "augment.colour": 1}
# So low a rate keeps two devices' rounding from growing into different models.
SMALL |= {"train.lr": 1e-5, "train.optimizer": "sgd", "augment.erase": 0.5}
DRAW_ON_THE_DEVICE = ("aka", "patchkd", "dkp", "dask", "dkp-plus")
"""Their dropout or noise differs between devices, so their losses agree only roughly."""
RESUMED = ("aka", "lstkc", "keel")
DOMAINS = [generate(name, 12, 8, 2) for name in list(SITES)[:3]]


def losses_and_features(name: str, device: torch.device, state: Path) -> tuple[list, torch.Tensor]:
    """The features are those of the saved state, which the first call writes."""
    benchmark = lp.make_benchmark(DOMAINS, image_size="64x32")
    method = lp.create_strategy(name)
    network = {key.removeprefix("model."): value for key, value in method.check_settings.items()}
    model = lp.create_model(recipe="demo", **network)
    trainer = lp.ReIDTrainer(
        model=model, plugins=[method], recipe="demo", settings=SMALL, device=device
    )
    with without_tf32():
        trainer.train(benchmark.train_stream)
    losses = [row[-1] for row in trainer.reid.losses.history if row[3] == "total"]
    trainer.load(state) if state.exists() else trainer.save(state)
    images = torch.stack([benchmark.test_stream[0].dataset[n][0] for n in range(8)]).to(device)
    return losses, trainer.reid.compute.embed(trainer.reid.embedder().eval(), images).cpu()


def agrees_with_the_cpu(name: str, device: torch.device, folder: Path) -> bool:
    state = folder / f"{name}.pt"
    own, expected = (losses_and_features(name, d, state) for d in (device, torch.device("cpu")))
    loss_gap = np.abs(np.divide(own[0], expected[0]) - 1).max(initial=0)
    feature_gap = ((own[1] - expected[1]).abs().max() / expected[1].abs().max()).item()
    print(f"{name:11} losses within {loss_gap:.0e}, features within {feature_gap:.0e}")
    return loss_gap < (0.15 if name in DRAW_ON_THE_DEVICE else 0.01) and feature_gap < 1e-3


def resumes(name: str, device: torch.device, folder: Path) -> bool:
    settings = SMALL | {"train.precision": "auto", "train.lr": 1e-3}
    how = {"domains": DOMAINS[:2], "recipe": "demo", "settings": settings, "device": str(device)}
    whole, stopped = lp.run(name, **how, output=folder / f"{name}-whole"), None
    while stopped is None:
        with suppress(lp.Interrupted):
            stopped = lp.run(name, **how, output=folder / name, resume=True, max_time=0)
    return stopped.steps == whole.steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--no-speed", action="store_true")
    given = parser.parse_args()
    device, failed = resolve_device(given.device), []
    print(f"{device_name(device)}, torch {torch.__version__}")
    checks = [(agrees_with_the_cpu, name) for name in lp.list_names("strategies")]
    checks += [(resumes, name) for name in RESUMED]
    with tempfile.TemporaryDirectory() as folder:
        for check, name in checks:
            try:
                passed = check(name, device, Path(folder))
            except Exception as error:  # One method's failure must not hide the others'.
                passed = bool(print(f"{name}: {error!r}"))
            failed += [] if passed else [f"{name} {check.__name__.replace('_', ' ')}"]
    print(f"Failed: {'; '.join(failed)}" if failed else f"All {len(checks)} checks pass.")
    if not given.no_speed:
        print(
            "Goals on an H100: plain / aka of 3, and 37,500 iterations in 20 minutes.", flush=True
        )
        script = Path(__file__).with_name("training.py")
        flags = ["--recipe=aka", "--turns=4", f"--device={device}"]
        subprocess.run([sys.executable, script, *flags], check=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
