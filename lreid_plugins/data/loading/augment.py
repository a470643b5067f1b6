"""Normalising and augmenting whole batches, on whatever device they are on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lreid_plugins.config.settings import AugmentSettings

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
ERASE_AREA = (0.02, 0.4)
ERASE_ASPECT = (0.3, 3.33)
ERASE_TRIES = 20
# Deviations of the logarithms of: the exposure, each channel's gain, the gamma and the saturation.
COLOUR_SPREADS = (0.25, 0.08, 0.08, 0.08, 0.2, 0.25)


def _per_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    return torch.tensor(values, device=like.device).view(3, 1, 1)


def normalise(images: Tensor) -> Tensor:
    """From `images` of RGB values 0 to 255 to the network's input, by ImageNet's statistics."""
    return (images.float() / 255 - _per_channel(MEAN, images)) / _per_channel(STD, images)


def flip_and_crop(images: Tensor, settings: AugmentSettings) -> Tensor:
    """uint8 in and out. Draws come from torch's CPU generator, so every device gets the same."""
    count, _, height, width = images.shape
    pad = settings.pad
    flipped = torch.rand(count, 1) < settings.flip
    rows = torch.randint(2 * pad + 1, (count, 1)) + torch.arange(height)
    columns = torch.randint(2 * pad + 1, (count, 1)) + torch.arange(width)
    columns = torch.where(flipped, columns.flip(1), columns)
    padded = F.pad(images, (pad, pad, pad, pad)).permute(0, 2, 3, 1)
    cropped = padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return cropped.permute(0, 3, 1, 2)


def recolour(images: Tensor, strength: float) -> Tensor:
    """Each image as another camera might have shown it. Values of 0 to 255, in and out."""
    factors = (torch.randn(len(images), 6) * strength * torch.tensor(COLOUR_SPREADS)).exp()
    exposure, tint, gamma, saturation = factors.to(images.device)[..., None, None].split(
        (1, 3, 1, 1), dim=1
    )
    lit = (images * (exposure * tint / 255)).clamp(max=1).pow(gamma)
    return 255 * lit.mean(1, keepdim=True).lerp(lit, saturation).clamp(0, 1)


def augment(images: Tensor, settings: AugmentSettings) -> Tensor:
    """Flip, pad and crop, recolour, normalise, erase."""
    count, _, height, width = images.shape
    batch = flip_and_crop(images, settings)
    batch = normalise(recolour(batch, settings.colour) if settings.colour else batch)
    if not settings.erase:
        return batch
    # The published pipeline fills with the raw mean although the image is already normalised.
    erased = _erase_masks(count, height, width, settings.erase, images.device)
    return torch.where(erased, _per_channel(MEAN, images), batch)


def _erase_masks(
    count: int, height: int, width: int, chance: float, device: torch.device
) -> Tensor:
    area = torch.empty(count, ERASE_TRIES).uniform_(*ERASE_AREA) * height * width
    aspect = torch.empty(count, ERASE_TRIES).uniform_(*ERASE_ASPECT)
    tall, wide = (area * aspect).sqrt().round(), (area / aspect).sqrt().round()
    fits = (tall < height) & (wide < width)
    first = fits.int().argmax(1, keepdim=True)
    chosen = fits.gather(1, first) & (torch.rand(count, 1) < chance)

    def span(lengths: Tensor, size: int) -> Tensor:
        length = lengths.gather(1, first)
        start = (torch.rand(count, 1) * (size - length + 1)).floor()
        positions = torch.arange(size)
        return (chosen & (positions >= start) & (positions < start + length)).to(device)

    return span(tall, height)[:, None, :, None] & span(wide, width)[:, None, None, :]
