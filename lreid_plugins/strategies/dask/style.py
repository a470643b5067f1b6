"""DASK's style network, which learns to give any image the look of one domain."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import mobilenet_v3_small

from lreid_plugins import normalise


def _small_encoder() -> tuple[nn.Module, int]:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers), 64


def _mobilenet_encoder() -> tuple[nn.Module, int]:
    encoder = nn.Sequential()
    encoder.features = mobilenet_v3_small(weights=None).features  # Keeps torchvision's names.
    return encoder, 576


def convolve_each(images: Tensor, coefficients: Tensor) -> Tensor:
    """Each image with its own row: a 3×3×3×3 kernel, then three biases."""
    kernels, biases = coefficients[:, :81].reshape(-1, 3, 3, 3), coefficients[:, 81:].flatten()
    side_by_side = images.flatten(0, 1)[None]
    return F.conv2d(side_by_side, kernels, biases, padding=1, groups=len(images)).view_as(images)


def recoloured(images: Tensor) -> Tensor:
    """Each channel gets a new mean and deviation, from Gaussians fitted to those of the batch."""

    def redrawn(values: Tensor) -> Tensor:
        return values.mean(0) + values.std(0) * torch.randn_like(values)

    deviation, mean = torch.std_mean(images, (2, 3), keepdim=True)
    new_mean, new_deviation = redrawn(mean), redrawn(deviation)
    return (images - mean) / deviation.clamp(min=1e-6) * new_deviation + new_mean


class StyleNetwork(nn.Module):
    """From RGB in [0, 1] to the restyled image, normalised."""

    def __init__(self, encoder: str) -> None:
        super().__init__()
        self.encoder, width = _mobilenet_encoder() if encoder == "mobilenet" else _small_encoder()
        self.predictor = nn.Sequential(nn.Linear(width, 288), nn.ReLU(), nn.Linear(288, 84))

    def forward(self, images: Tensor) -> Tensor:
        return convolve_each(images, self.predictor(self.encoder(images).amax((2, 3))))

    def restoration_loss(self, raw_images: Tensor) -> Tensor:
        return F.l1_loss(self(recoloured(raw_images / 255)), normalise(raw_images))
