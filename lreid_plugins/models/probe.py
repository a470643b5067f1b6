"""A fixed input whose features tell whether two copies of a model compute the same."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError
from lreid_plugins._utils.randomness import keyed
from lreid_plugins.data.loading.augment import normalise
from lreid_plugins.models.network import evaluating

IMAGES = 2
TOLERANCE = 1e-3
"""Of a feature's length. Another CPU or library rounds to about a hundredth of this."""


def probe_images(size: tuple[int, int]) -> Tensor:
    """Bands of colour with a texture. Users' files hold their features, so they must never change.

    They are made by integer arithmetic, and so depend on no library's random numbers.
    """
    sides = (torch.arange(side) for side in (IMAGES, 3, *size))
    image, channel, row, column = torch.meshgrid(*sides, indexing="ij")
    bands = (image + 2) * (channel + 1) * (row * 6 // size[0] + 1) * 53 % 192
    texture = (row * row * (image + 3) + column * (column + 7 * channel) + row * column) % 64
    return normalise(bands + texture)


@torch.no_grad()
def probe_features(feature: nn.Module, size: tuple[int, int], device: torch.device) -> Tensor:
    """In float32. They come back on the CPU."""
    images = probe_images(size).contiguous(memory_format=torch.channels_last).to(device)
    with evaluating(feature), torch.autocast(device.type, enabled=False), keyed("probe"):
        return feature(images).float().flatten(1).cpu()


def agree(found: Tensor, expected: Tensor, tolerance: float = TOLERANCE) -> bool:
    """Two copies of a model that has diverged agree too. That is reported where it is used."""
    if found.shape != expected.shape or found.isfinite().all() != expected.isfinite().all():
        return False
    gaps, lengths = (found - expected).norm(dim=1), expected.norm(dim=1)
    return not (gaps > tolerance * lengths).any()


def changed_model_error(model: str, plugins: Sequence[str]) -> UserError:
    if plugins:
        cause = (
            f"Most likely {' or '.join(plugins)} was edited since. Restore the code that it was "
            "trained with, or train again."
        )
    else:
        cause = (
            "Its files were changed, or a library now computes otherwise. Restore them from a "
            "copy, or install the versions of torch and timm that it was trained with."
        )
    return UserError(f"{model} no longer gives the features that it was scored with. {cause}")
