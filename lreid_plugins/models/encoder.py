"""A trained model as a thing of its own: all that lies between an image and its feature."""

from functools import cached_property

import torch
from torch import Tensor, nn

from lreid_plugins._utils import digest
from lreid_plugins.config.settings import ModelSettings, Settings
from lreid_plugins.models.factory import weights_digest
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.models.probe import probe_features


class Encoder(nn.Module):
    """From normalised images to test features, by a descriptor and perhaps a metric.

    The descriptor's output is what galleries store. A metric changes with every site, and is
    applied when the vectors are used.
    """

    def __init__(self, feature: nn.Module, settings: Settings, fingerprint: str = "") -> None:
        """`feature` is a method's test feature. A trimmed one is given its `fingerprint`."""
        super().__init__()
        self.feature, self.settings, self._fingerprint = feature, settings, fingerprint
        self.eval()

    @property
    def descriptor(self) -> nn.Module:
        return self.feature[0] if isinstance(self.feature, TwoParts) else self.feature

    @property
    def metric(self) -> nn.Module | None:
        return self.feature[1] if isinstance(self.feature, TwoParts) else None

    @property
    def network(self) -> ReIDModel | None:
        """The first that the feature is built on."""
        return next((part for part in self.modules() if isinstance(part, ReIDModel)), None)

    @cached_property
    def weights(self) -> str:
        """As a row of the score matrix names its model."""
        return weights_digest(self.feature)

    @property
    def fingerprint(self) -> str:
        """Features can be compared only if they have the same one."""
        return self._fingerprint or fingerprint_of(self.weights, self.settings)

    def probe(self) -> Tensor:
        """Its features of the probe. It is on the CPU."""
        return probe_features(self, self.settings.data.image_size, torch.device("cpu"))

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
    for name in ("stem_pool", "test_feature", "clip_activation"):
        if getattr(model, name) != ModelSettings.model_fields[name].default:
            named[name] = getattr(model, name)
    if settings.data.test_resize != "bicubic":
        named["test_resize"] = settings.data.test_resize
    return digest(weights, settings.data.image_size, named)
