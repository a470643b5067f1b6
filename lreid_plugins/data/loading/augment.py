"""Normalising and augmenting whole batches, on whatever device they are on.

Random draws come from torch's CPU generator, so every device gets the same. They are one small
table, which can travel to the device with its batch.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins._utils.transfer import upload
from lreid_plugins.config.settings import AugmentSettings

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
ERASE_AREA = (0.02, 0.4)
ERASE_ASPECT = (0.3, 3.33)
ERASE_TRIES = 20
NOISE_AREA = (0.02, 1 / 3)
NOISE_ASPECT = (0.3, 1 / 0.3)
# Deviations of the logarithms of: the exposure, each channel's gain, the gamma and the saturation.
COLOUR_SPREADS = (0.25, 0.08, 0.08, 0.08, 0.2, 0.25)


@cache
def _kept_statistics(device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return upload(torch.tensor([MEAN, STD], device="cpu"), device)


def _mean_and_deviation(device: torch.device) -> Tensor:
    on_host = device.type == "cpu"
    return (torch.tensor([MEAN, STD]) if on_host else _kept_statistics(device)).view(2, 3, 1, 1)


def normalise(images: Tensor) -> Tensor:
    """From `images` of RGB values 0 to 255 to the network's input, by ImageNet's statistics."""
    mean, deviation = _mean_and_deviation(images.device)
    return (images.float() / 255).sub_(mean).div_(deviation)


def draw_augmentation(shape: Sequence[int], settings: AugmentSettings) -> Tensor:
    """A row for each image: its flip and crop, then any colours, then any box to erase."""
    count, _, height, width = shape
    parts = [_draw_crops(count, settings)]
    if settings.colour:
        parts.append(_draw_colours(count, settings.colour))
    if settings.erase:
        parts.append(_draw_boxes(count, height, width, settings))
    return torch.cat(parts, 1)


def augment(images: Tensor, settings: AugmentSettings, draws: Tensor | None = None) -> Tensor:
    """Flip, pad and crop, recolour, normalise, erase."""
    if draws is None:
        draws = upload(draw_augmentation(images.shape, settings), images.device)
    batch = _cropped(images, draws[:, :3], settings.pad)
    batch = normalise(_recoloured(batch, draws[:, 3:9]) if settings.colour else batch)
    if not settings.erase:
        return batch
    top, bottom, left, right = draws[:, -4:, None, None, None].unbind(1)
    rows, columns = (torch.arange(size, device=images.device) for size in images.shape[2:])
    erased = (
        (rows[:, None] >= top) & (rows[:, None] < bottom) & (columns >= left) & (columns < right)
    )
    if settings.erase_with == "noise":
        # CLIP-ReID's is standard normal, in pixels that it normalises by 0.5 and 0.5.
        return torch.where(erased, normalise(127.5 * (1 + torch.randn_like(batch))), batch)
    # The published pipeline fills with the raw mean although the image is already normalised.
    return torch.where(erased, _mean_and_deviation(images.device)[0], batch)


def flip_and_crop(images: Tensor, settings: AugmentSettings) -> Tensor:
    """uint8 in and out."""
    return _cropped(images, upload(_draw_crops(len(images), settings), images.device), settings.pad)


def _draw_crops(count: int, settings: AugmentSettings) -> Tensor:
    flipped = torch.rand(count, 1) < settings.flip
    offsets = [torch.randint(2 * settings.pad + 1, (count, 1)) for _ in range(2)]
    return torch.cat([flipped, *offsets], 1).float()


def _cropped(images: Tensor, draws: Tensor, pad: int) -> Tensor:
    count, height, width = (torch.arange(images.shape[n], device=images.device) for n in (0, 2, 3))
    flipped, top, left = draws.long().split(1, dim=1)
    rows, columns = top + height, left + torch.where(flipped > 0, width.flip(0), width)
    padded = F.pad(images, (pad, pad, pad, pad)).permute(0, 2, 3, 1)
    return padded[count[:, None, None], rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _draw_colours(count: int, strength: float) -> Tensor:
    return (torch.randn(count, 6) * strength * torch.tensor(COLOUR_SPREADS)).exp()


def _recoloured(images: Tensor, factors: Tensor) -> Tensor:
    """Each image as another camera might have shown it. Values of 0 to 255, in and out."""
    exposure, tint, gamma, saturation = factors[..., None, None].split((1, 3, 1, 1), dim=1)
    lit = (images * (exposure * tint / 255)).clamp(max=1).pow(gamma)
    return 255 * lit.mean(1, keepdim=True).lerp(lit, saturation).clamp(0, 1)


def _draw_boxes(count: int, height: int, width: int, settings: AugmentSettings) -> Tensor:
    """Top, bottom, left and right. An image that is left whole gets an empty box."""
    area, aspect = torch.empty(2, count, ERASE_TRIES)
    if settings.erase_with == "noise":
        area.uniform_(*NOISE_AREA)
        aspect.uniform_(*map(math.log, NOISE_ASPECT)).exp_()
    else:
        area.uniform_(*ERASE_AREA)
        aspect.uniform_(*ERASE_ASPECT)
    area = area * height * width
    tall, wide = (area * aspect).sqrt().round(), (area / aspect).sqrt().round()
    fits = (tall < height) & (wide < width)
    first = fits.int().argmax(1, keepdim=True)
    chosen = fits.gather(1, first) & (torch.rand(count, 1) < settings.erase)

    def span(lengths: Tensor, size: int) -> list[Tensor]:
        length = lengths.gather(1, first)
        start = (torch.rand(count, 1) * (size - length + 1)).floor()
        return [start, start + length]

    return torch.cat([*span(tall, height), *span(wide, width)], 1) * chosen
