"""A trained model as a thing of its own: all that lies between an image and its feature."""

import torch
from torch import Tensor, nn

from lreid_plugins._utils import digest
from lreid_plugins.config.settings import ModelSettings, Settings
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.parts import TwoParts


class Encoder(nn.Module):
    """From normalised images to test features, by a descriptor and perhaps a metric.

    The descriptor's output is what galleries store. A metric changes with every site, and is
    applied when the vectors are used.
    """

    def __init__(
        self, feature: nn.Module, network: ReIDModel, settings: Settings, fingerprint: str = ""
    ) -> None:
        """`feature` is a method's test feature, and `network` the model that it is built on."""
        super().__init__()
        self.descriptor = feature[0] if isinstance(feature, TwoParts) else feature
        self.metric = feature[1] if isinstance(feature, TwoParts) else None
        self.network, self.settings = network, settings
        self.weights = "" if fingerprint else weights_digest(feature)
        """As a row of the score matrix names its model."""
        self.fingerprint = fingerprint or fingerprint_of(self.weights, settings)
        """Features can be compared only if they have the same one."""
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.features_of(self.descriptor(images))

    def features_of(self, descriptors: Tensor) -> Tensor:
        return (descriptors if self.metric is None else self.metric(descriptors)).flatten(1)

    @torch.no_grad()
    def widths(self) -> tuple[int, int]:
        """Of a descriptor, and of a feature."""
        device = next(self.parameters(), torch.empty(0)).device
        blank = self.descriptor(torch.zeros(1, 3, *self.settings.data.image_size, device=device))
        return blank.flatten(1).shape[1], self.features_of(blank).shape[1]


def fingerprint_of(weights: str | None, settings: Settings) -> str:
    """Of a digest of the weights, and of the settings that decide what they compute.

    Users' files carry it, so the formula must never change.
    """
    model = settings.model
    named = model.model_dump(include={"backbone", "last_stride", "stem_relu", "pooling", "heads"})
    for name in ("stem_pool", "test_feature"):
        if getattr(model, name) != ModelSettings.model_fields[name].default:
            named[name] = getattr(model, name)
    if settings.data.test_resize != "bicubic":
        named["test_resize"] = settings.data.test_resize
    return digest(weights, settings.data.image_size, named)
