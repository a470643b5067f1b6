"""Images that are not files: tensors, arrays and torch data sets."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from lreid_plugins._utils import UserError
from lreid_plugins.data.record import Record


def as_image(image: Any) -> Image.Image:
    """From a PIL image, a C × H × W tensor or an H × W × C array: uint8, or floats in [0, 1]."""
    if 0 in (
        shape := image.size if isinstance(image, Image.Image) else getattr(image, "shape", ())
    ):
        raise UserError(
            f"This crop is empty, of size {tuple(shape)}. Clip its box to the frame, or leave it "
            "out."
        )
    if isinstance(image, Image.Image):
        return image
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
        image = (image.permute(1, 2, 0) if image.ndim == 3 else image).numpy()
    if not isinstance(image, np.ndarray):
        raise UserError(f"A {type(image).__name__} is not an image. Give a PIL image or a tensor.")
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))):
        raise UserError(
            "Give tensors as C × H × W and arrays as H × W × C, with 1, 3 or 4 channels."
        )
    if image.dtype != np.uint8:
        if image.dtype.kind != "f" or not 0 <= image.min() <= image.max() <= 1:
            raise UserError(
                "Pixels must be uint8, or floats from 0 to 1. Leave out Normalize: it is done here."
            )
        image = (image * 255).round().astype(np.uint8)
    return Image.fromarray(image)


def _read(datasets: Mapping[str, Any], path: str) -> Image.Image:
    split, index = path.split("/")
    return as_image(datasets[split][int(index)][0])


def _record(split: str, index: int, item: Any) -> Record:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise UserError(
            f"Item {index} of {split} must be (image, identity) or (image, identity, camera)."
        )
    labels = (str(label.item() if hasattr(label, "item") else label) for label in item[1:])
    return Record(f"{split}/{index}", *labels)


def read_datasets(datasets: Mapping[str, Any]) -> dict[str, Any]:
    """A Domain's splits and reader."""
    return {"reader": partial(_read, datasets)} | {
        split: [_record(split, index, dataset[index]) for index in range(len(dataset))]
        for split, dataset in datasets.items()
    }
