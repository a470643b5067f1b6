"""From images to a model's features."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, digest, expanded, shuffled, unknown
from lreid_plugins._utils.files import cache_folder
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.compute.devices import best_precision, resolve_device
from lreid_plugins.compute.onnx_engine import Engines
from lreid_plugins.compute.passes import Compute
from lreid_plugins.compute.ranks import ALONE
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.data.loading.images import open_image, read_image, to_rgb, to_tensor
from lreid_plugins.data.readers.in_memory import as_image
from lreid_plugins.data.readers.listing import walk_images
from lreid_plugins.data.record import Record
from lreid_plugins.data.seen import Seen
from lreid_plugins.evaluation.distances import pairwise_distances
from lreid_plugins.inference.sources import load
from lreid_plugins.plugins.registry import PluginLike, Registry
from lreid_plugins.store.run import StoredRun

log = logging.getLogger(__name__)

T = TypeVar("T")
Channels = Literal["rgb", "bgr"]
ENGINES = ("torch", "bf16", "onnx", "onnx-int8")
ONNX_ENGINES = ("onnx", "onnx-int8")
CALIBRATION_IMAGES = 128


class Embedder:
    """From images of people to the features that a run scores.

    Args:
        run: a run's folder, a folder of `export --model`, or the hub id of one.
        step: which of a run's models; 0 is untrained. Default: the last that was scored.
        device: auto, cpu, cuda or cuda:N.
        plugins: the plugin files or classes that the network needs.
        engine: torch; bf16, for torch in bfloat16; or, for ONNX Runtime on a CPU, onnx or
            onnx-int8. Default: the run's.
        calibration: for onnx-int8, a folder of crops like those that it is going to see.
        reuse_edited: use a run from before release 0.3 although its plugin was edited since. A
            later run knows by itself whether an edit has changed its features.
    """

    def __init__(
        self,
        run: PathLike,
        step: int | None = None,
        *,
        device: str | None = None,
        plugins: Sequence[PluginLike] = (),
        engine: str | None = None,
        calibration: PathLike | None = None,
        reuse_edited: bool = False,
    ) -> None:
        _check_engine(engine, device, calibration)
        self.source, self.registry = run, Registry(plugins)
        self.device = resolve_device("cpu" if engine in ONNX_ENGINES else device)
        if engine == "bf16" and best_precision(self.device) != "bf16":
            log.warning("This device only emulates bfloat16, so the engine torch is faster.")
        self.module, self.step, self.run, self.sites = load(
            run, step, self.registry, self.device, reuse_edited
        )
        """`module` leads from normalised images to features. A model's folder has no `run`."""
        self.settings = self.module.settings
        self.image_size: tuple[int, int] = self.settings.data.image_size
        self.distance: str = self.settings.eval.distance
        self.fingerprint = self.module.fingerprint
        """Features can be compared only if they have the same one."""
        engine = engine or self.settings.eval.engine
        on_onnx = engine in ONNX_ENGINES and self.device.type == "cpu"
        engines = self._engines(calibration) if on_onnx else None
        self._compute = Compute(
            self.settings.train, self.device, ALONE, engines, engine == "bf16", frozen=True
        )

    def _engines(self, calibration: PathLike | None) -> Engines:
        crops = _calibration_images(expanded(calibration), self.resized) if calibration else None
        if crops is not None:
            self.fingerprint = digest(self.fingerprint, content_digest(crops.numpy().tobytes()))
        home = self.run.folder.engines if self.run else cache_folder() / "engines"
        return Engines(home / digest(self.fingerprint), None if crops is None else normalise(crops))

    def own_run(self, purpose: str) -> StoredRun:
        if self.run is None:
            raise UserError(f"{self.source} is a model alone. For {purpose}, give its run.")
        return self.run

    @cached_property
    def seen(self) -> Seen:
        """The people that this model was trained on. A model's folder does not know them."""
        return self.run.seen_by(self.step) if self.run else Seen(unknown=list(self.sites))

    def embed(self, images: Any, *, channels: Channels | None = None) -> Tensor:
        """A row of features for each image.

        Args:
            images: one, a list or a batch. An image is a path, a PIL image, a C × H × W tensor or
                an H × W × C array.
            channels: "rgb", or "bgr" as OpenCV has them. Arrays need it; tensors default to "rgb".
        """
        return torch.cat([self.features_of(rows) for rows in self._described(images, channels)])

    def descriptors(self, images: Any, channels: Channels | None) -> Tensor:
        """Of `images` as `embed` takes them. `features_of` leads on from these."""
        return torch.cat(list(self._described(images, channels)))

    def _described(self, images: Any, channels: Channels | None) -> Iterator[Tensor]:
        if channels not in (None, "rgb", "bgr"):
            raise UserError(f'channels={channels!r} is not "rgb" or "bgr".')
        is_array = isinstance(images, Tensor | np.ndarray)
        if isinstance(images, str | os.PathLike | Image.Image) or (is_array and images.ndim < 4):
            images = [images]
        return self._describe_each(partial(_read, channels=channels), list(enumerate(images)))

    __call__ = embed

    def distances(self, left: Any, right: Any) -> Tensor:
        """From each row of `left` to each of `right`, by the run's distance. Smaller is nearer."""
        return pairwise_distances(_as_rows(left), _as_rows(right), self.distance)

    def embed_records(self, domain: Domain, records: Sequence[Record]) -> Tensor:
        batches = self._describe_each(lambda record: read_image(domain, record.path), records)
        return torch.cat([self.features_of(rows) for rows in batches])

    def _describe_each(
        self, read: Callable[[T], Image.Image], items: Sequence[T]
    ) -> Iterator[Tensor]:
        if not items:
            raise UserError("There are no images to embed.")
        size = self.settings.eval.batch_size
        resized = in_threads(lambda item: self.resized(read(item)), items, size)
        return self.describe(resized)

    def resized(self, image: Image.Image) -> Tensor:
        """As uint8, in the way that the model was scored."""
        return to_tensor(image, self.image_size, self.settings.data.test_resize)

    def describe(self, images: Iterator[Tensor]) -> Iterator[Tensor]:
        """From uint8 images of the network's size to descriptors."""
        while batch := list(islice(images, self.settings.eval.batch_size)):
            pixels = torch.stack([image.permute(1, 2, 0) for image in batch]).permute(0, 3, 1, 2)
            inputs = normalise(pixels.to(self.device))
            yield self._compute.embed(self.module.descriptor, inputs)

    @torch.no_grad()
    def features_of(self, descriptors: Tensor) -> Tensor:
        features = self.module.features_of(descriptors.to(self.device)).cpu()
        if not features.isfinite().all():
            raise UserError(f"The model of step {self.step} has diverged. Use an earlier step.")
        return features


ModelLike = Embedder | PathLike


def as_embedder(model: ModelLike) -> Embedder:
    return model if isinstance(model, Embedder) else Embedder(model)


def _check_engine(engine: str | None, device: str | None, calibration: PathLike | None) -> None:
    if engine is not None and engine not in ENGINES:
        raise unknown("engine", engine, ENGINES)
    if engine in ONNX_ENGINES and str(device) not in ("None", "auto", "cpu"):
        raise UserError(
            f"The engine {engine} runs on the CPU. Leave out the device, or the engine."
        )
    if (engine == "onnx-int8") != bool(calibration):
        raise UserError("The engine onnx-int8 and --calibration, a folder of crops, go together.")


def _calibration_images(folder: Path, resized: Callable[[Image.Image], Tensor]) -> Tensor:
    chosen = shuffled(walk_images(folder), "calibration")[:CALIBRATION_IMAGES]
    if not chosen:
        raise UserError(f"{folder} holds no images to calibrate on. Give a folder of crops.")
    return torch.stack([resized(open_image(folder / name)) for name in chosen])


def _as_rows(features: Any) -> Tensor:
    if not isinstance(features, Tensor):
        features = torch.from_numpy(np.array(features, np.float32))
    return torch.atleast_2d(features).float()


def _read(item: tuple[int, Any], channels: Channels | None) -> Image.Image:
    index, image = item
    if isinstance(image, str | os.PathLike):
        return open_image(expanded(image))
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.size and channels is None:
        raise UserError('Say which order the array has: channels="bgr" for OpenCV\'s, or "rgb".')
    try:
        picture = to_rgb(as_image(image))
    except UserError as error:
        raise UserError(f"Image {index} (counted from 0): {error}") from error
    if channels == "bgr" and not isinstance(image, Image.Image):
        return Image.merge("RGB", picture.split()[::-1])
    return picture
