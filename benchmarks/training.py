"""An iteration on a later domain, beside a plain loop and beside our own step without Avalanche.

The images are generated, and the weights random: neither changes the time.
"""

import argparse
import copy
import itertools
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.logging import TensorboardLogger
from measuring import in_turns, time_ratio, write_jpegs
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchreid import data

import lreid_plugins as lp
from lreid_plugins._utils.transfer import upload
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.compute.passes import Compute
from lreid_plugins.compute.ranks import ALONE
from lreid_plugins.config.layers import parse_assignment
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.loading.augment import augment
from lreid_plugins.data.loading.images import ImageCache
from lreid_plugins.data.loading.sampler import IdentitySampler
from lreid_plugins.losses import distillation
from lreid_plugins.runs.memory import PeakMemory
from lreid_plugins.runs.progress import ProgressDisplay
from lreid_plugins.training import optimisation
from lreid_plugins.training.ownership import NETWORK, Place
from lreid_plugins.training.route import resolve_settings
from lreid_plugins.training.teacher import Teacher

PEOPLE = 100
EARLIER_IDENTITIES = 500
AKA_ITERATIONS = 37_500


@dataclass(frozen=True)
class Bench:
    folder: Path
    settings: Settings
    device: torch.device

    @property
    def turn(self) -> int:
        """Iterations a turn. A GPU must run on without being waited for."""
        return 50 if self.device.type == "cuda" else 1

    def model(self) -> lp.ReIDModel:
        """As after a first domain."""
        model = lp.create_model(**self.settings.model.model_dump() | {"weights": "none"})
        model.heads.grow(EARLIER_IDENTITIES)
        return model.to(self.device)

    def domain(self) -> lp.Domain:
        files = sorted(path.relative_to(self.folder) for path in self.folder.rglob("*.jpg"))
        records = [lp.Record(file.as_posix(), *file.parts[:2]) for file in files]
        return lp.Domain("later", records, root=self.folder)

    def ticks(self, end_turn: Callable[[], None]) -> Iterator[None]:
        """Take one before each iteration."""
        while True:
            torch.zeros(1, device=self.device).item()
            end_turn()
            yield from itertools.repeat(None, self.turn)


def lwf_loss(logits: Tensor, teacher_logits: Tensor, labels: Tensor) -> Tensor:
    identity = cross_entropy(logits[:, EARLIER_IDENTITIES:], labels, label_smoothing=0.1)
    return identity + distillation(logits, teacher_logits)


def plain(bench: Bench, end_turn: Callable[[], None]) -> None:
    """torchreid's loader, float32, and torch's defaults."""
    settings, train = bench.settings, bench.settings.train
    items = [(str(bench.folder / r.path), int(r.identity), 0) for r in bench.domain().train]
    steps = ["random_flip", "random_crop", *["random_erase"] * bool(settings.augment.erase)]
    transform = data.transforms.build_transforms(*settings.data.image_size, steps)[0]
    images = data.ImageDataset(items * 20, items, items, transform=transform, verbose=False)
    sampler = data.sampler.RandomIdentitySampler(
        images.train, train.batch_size, train.images_per_identity
    )
    loader = DataLoader(
        images,
        train.batch_size,
        sampler=sampler,
        num_workers=min(4, os.cpu_count() or 1),
        pin_memory=bench.device.type == "cuda",
        drop_last=True,
        multiprocessing_context="fork",
    )
    model = bench.model()
    teacher = copy.deepcopy(model).requires_grad_(False)
    model.heads.grow(PEOPLE)
    optimizer = torch.optim.Adam(model.parameters(), train.lr, weight_decay=train.weight_decay)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _, batch in zip(bench.ticks(end_turn), batches, strict=False):
        inputs, labels = batch["img"].to(bench.device), batch["pid"].to(bench.device)
        optimizer.zero_grad()
        lwf_loss(model(inputs), teacher(inputs), labels).backward()
        optimizer.step()


def bare(bench: Bench, end_turn: Callable[[], None]) -> None:
    """Our cache, augmentation, kernels and optimiser, without Avalanche, plugins or logging."""
    settings, device, domain = bench.settings, bench.device, bench.domain()
    cache = ImageCache(settings.data.image_size, settings.data.cache_mb)
    labels = torch.tensor([int(record.identity) for record in domain.train])
    sampler = IdentitySampler(labels.tolist(), settings.train)
    compute = Compute(settings.train, device, ALONE, None)
    model = bench.model().to(memory_format=torch.channels_last)
    teacher = Teacher(model)
    model.heads.grow(PEOPLE)
    optimizer = optimisation.build_optimizer(settings.train, device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimisation.regroup(optimizer, dict.fromkeys(trained, Place(NETWORK)), settings.train)
    with compute.algorithms():
        for iteration, _ in enumerate(bench.ticks(end_turn)):
            chosen = sampler.batch(iteration)
            raw = torch.stack([cache.get(domain, domain.train[i].path) for i in chosen])
            inputs = augment(upload(raw, device), settings.augment)
            optimizer.zero_grad()
            with compute.training():
                logits = model(inputs), teacher.outputs(inputs, "batch").logits
            lwf_loss(*logits, upload(labels[chosen], device)).backward()
            optimizer.step()


def trainer(bench: Bench, method: str, end_turn: Callable[[], None]) -> None:
    """With the plugins and the logger of a run."""
    ticks, timer = bench.ticks(end_turn), SupervisedPlugin()
    timer.before_training_iteration = lambda *_, **__: next(ticks)
    ours = lp.ReIDTrainer(
        model=bench.model(),
        plugins=[lp.create_strategy(method)],
        evaluator=lp.ReIDEvaluationPlugin(loggers=[TensorboardLogger(bench.folder / method)]),
        settings=bench.settings,
        device=bench.device,
    )
    ours.plugins += [timer, ProgressDisplay(method, bars=False), PeakMemory(0)]
    size = bench.settings.data.image_size
    scenario = lp.make_benchmark([bench.domain()], image_size=size, first_label=EARLIER_IDENTITIES)
    ours.train(scenario.train_stream)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default="compact")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--set", action="append", default=[], type=parse_assignment)
    given = parser.parse_args()
    changes: dict[str, Any] = dict(given.set) | {"train.epochs": 10_000}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(
            write_jpegs("demo-plaza", Path(folder), PEOPLE),
            resolve_settings(given.recipe, changes),
            resolve_device(given.device),
        )
        contenders = {
            "plain": partial(plain, bench),
            "bare": partial(bare, bench),
            **{method: partial(trainer, bench, method) for method in ("lwf", "aka")},
        }
        seconds = in_turns(contenders, given.turns)
    each = {name: statistics.median(times) / bench.turn for name, times in seconds.items()}
    for name, time in each.items():
        print(
            f"{name:6}{time:8.3f} s, {bench.settings.train.batch_size / time:7.1f} images a second"
        )
    for pair in (("plain", "lwf"), ("plain", "aka"), ("lwf", "bare"), ("aka", "lwf")):
        print(time_ratio(seconds, *pair))
    if given.recipe == "aka":
        print(f"At this rate, {AKA_ITERATIONS:,} take {AKA_ITERATIONS * each['aka'] / 60:.1f} min.")


if __name__ == "__main__":
    main()
