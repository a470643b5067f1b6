"""One step's model, with the run's own preprocessing."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lreid_plugins._utils import PathLike, UserError, digest, expanded
from lreid_plugins._utils.hashing import content_digest
from lreid_plugins._utils.threads import in_threads
from lreid_plugins.config.settings import Settings
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.data.loading.images import open_image, read_image, to_rgb, to_tensor
from lreid_plugins.data.readers.in_memory import as_image
from lreid_plugins.data.record import Record
from lreid_plugins.data.seen import Seen
from lreid_plugins.inference.engines import calibration_images, check_engine, kept_engine
from lreid_plugins.inference.nearest import pairwise_distances
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.onnx_engine import Engines
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.plugins.registry import PluginLike
from lreid_plugins.runs.plan import registry_for
from lreid_plugins.runs.stored import StoredRun
from lreid_plugins.runs.upgrades import lasting
from lreid_plugins.store.result import last_good_step
from lreid_plugins.training.devices import resolve_device

log = logging.getLogger(__name__)

T = TypeVar("T")
Channels = Literal["rgb", "bgr"]


class Embedder:
    """From images of people to the features that a run scores.

    Args:
        run: its folder.
        step: which step's model; 0 is untrained. Default: the last that was scored.
        device: auto, cpu, cuda or cuda:N.
        plugins: the plugin files or classes that the run's network needs.
        engine: torch or, for ONNX Runtime on a CPU, onnx or onnx-int8. Default: the run's.
        calibration: for onnx-int8, a folder of crops like those that it is going to see.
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
    ) -> None:
        check_engine(engine, device, calibration)
        self.run = StoredRun(run, registry_for(plugins, []))
        self.run.folder.tidy()
        steps = self.run.folder.saved_steps()
        self.step = last_good_step(self.run.folder) if step is None else step
        if step is None and self.step < max(steps, default=0):
            log.warning("Step %d was never scored. Using step %d.", max(steps), self.step)
        if self.step not in steps:
            known = f"Its steps are {min(steps)} to {max(steps)}." if steps else "It has none yet."
            raise UserError(f"{run} has no model for step {self.step}. {known}")
        self.device = resolve_device("cpu" if engine in ("onnx", "onnx-int8") else device)
        self.trainer = self.run.trainer_at(self.step, self.device)
        self.module = self.trainer.reid.embedder().eval()
        """From normalised images to features."""
        settings = self.run.settings
        self.image_size: tuple[int, int] = settings.data.image_size
        self.distance: str = settings.eval.distance
        self.fingerprint = fingerprint_of(weights_digest(self.module), settings)
        """Features can be compared only if they have the same one."""
        on_onnx = (engine or settings.eval.engine) != "torch" and self.device.type == "cpu"
        self.trainer.reid.compute.engines = self._engines(calibration) if on_onnx else None

    def _engines(self, calibration: PathLike | None) -> Engines:
        crops = calibration_images(calibration, self.image_size) if calibration else None
        if crops is not None:
            self.fingerprint = digest(self.fingerprint, content_digest(crops.numpy().tobytes()))
        network, file = lasting(self.module), self.run.folder.engine(self.fingerprint)
        return Engines({network: kept_engine(network, self.image_size, crops, file)})

    @cached_property
    def seen(self) -> Seen:
        """The people that this model was trained on."""
        return self.run.seen_by(self.step)

    def at(self, step: int) -> "Embedder":
        """Of another step of the same run."""
        plugins: list[Any] = [*self.run.registry.plugin_files, *self.run.registry.classes]
        return Embedder(
            self.run.folder.path, step, device=str(self.device), plugins=plugins, engine="torch"
        )

    def embed(self, images: Any, *, channels: Channels | None = None) -> Tensor:
        """A row of features for each image.

        Args:
            images: one, a list or a batch. An image is a path, a PIL image, a C × H × W tensor or
                an H × W × C array.
            channels: "rgb", or "bgr" as OpenCV has them. Arrays need it; tensors default to "rgb".
        """
        if channels not in (None, "rgb", "bgr"):
            raise UserError(f'channels={channels!r} is not "rgb" or "bgr".')
        is_array = isinstance(images, Tensor | np.ndarray)
        if isinstance(images, str | os.PathLike | Image.Image) or (is_array and images.ndim < 4):
            images = [images]
        return self._embed_each(partial(_read, channels=channels), list(enumerate(images)))

    __call__ = embed

    def distances(self, left: Any, right: Any) -> Tensor:
        """From each row of `left` to each of `right`, by the run's distance. Smaller is nearer."""
        return pairwise_distances(_as_rows(left), _as_rows(right), self.distance)

    def embed_records(self, domain: Domain, records: Sequence[Record]) -> Tensor:
        return self._embed_each(lambda record: read_image(domain, record.path), records)

    def _embed_each(self, read: Callable[[T], Image.Image], items: Sequence[T]) -> Tensor:
        if not items:
            raise UserError("There are no images to embed.")
        size = self.run.settings.eval.batch_size
        resized = in_threads(lambda item: to_tensor(read(item), self.image_size), items, size)
        return torch.cat(list(self.embed_resized(resized)))

    @torch.no_grad()
    def embed_resized(
        self, images: Iterator[Tensor], descriptors: list[Tensor] | None = None
    ) -> Iterator[Tensor]:
        """From uint8 images of the network's size to features, a batch at a time.

        If the feature has two parts, the first one's outputs are added to `descriptors`.
        """
        while batch := list(islice(images, self.run.settings.eval.batch_size)):
            pixels = torch.stack([image.permute(1, 2, 0) for image in batch]).permute(0, 3, 1, 2)
            inputs = normalise(pixels.to(self.device))
            rows = self.trainer.reid.compute.embed(lasting(self.module), inputs)
            if isinstance(self.module, TwoParts):
                if descriptors is not None:
                    descriptors.append(rows.half().cpu())
                rows = self.module[1](rows)
            if not (features := rows.flatten(1).cpu()).isfinite().all():
                raise UserError(f"The model of step {self.step} has diverged. Use an earlier step.")
            yield features


def fingerprint_of(weights: str | None, settings: Settings) -> str:
    return digest(weights, settings.data.image_size, settings.model.fingerprinted())


ModelLike = Embedder | PathLike


def as_embedder(model: ModelLike) -> Embedder:
    return model if isinstance(model, Embedder) else Embedder(model)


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
