"""A module as an ONNX graph that takes images the way its consumer feeds them."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.data.loading.augment import MEAN, STD, normalise
from lreid_plugins.inference.resampling import shrunk
from lreid_plugins.models.encoder import Encoder

OWN = "as the model was scored"


class Feed(NamedTuple):
    """What a consumer does to a crop before it calls the graph."""

    resize: str | None
    """None: nothing at all, so the graph gets N × H × W × 3 bytes in BGR order, of any size."""
    normalises: bool
    enlarge: int = 1
    """Trackers shrink without smoothing. So the graph asks for more pixels, and shrinks them."""

    def description(self, size: tuple[int, int], own_resize: str) -> dict[str, Any]:
        if self.resize is None:
            return {"channels": "bgr", "layout": "NHWC", "dtype": "uint8"}
        return {
            "height": size[0] * self.enlarge,
            "width": size[1] * self.enlarge,
            "resize": own_resize if self.resize == OWN else self.resize,
            "channels": "rgb",
            "layout": "NCHW",
            "scale": 1 / 255,
            "mean": MEAN if self.normalises else (0, 0, 0),
            "std": STD if self.normalises else (1, 1, 1),
        }

    def example(self, count: int, size: tuple[int, int]) -> Tensor:
        generator = torch.Generator().manual_seed(count)
        if self.resize is None:
            shape = count, size[0] + 7 * count, size[1] + 5 * count, 3
            return torch.randint(256, shape, dtype=torch.uint8, generator=generator)
        shape = count, 3, size[0] * self.enlarge, size[1] * self.enlarge
        return (torch.randn if self.normalises else torch.rand)(shape, generator=generator)


FEEDS = {
    "torch": Feed(OWN, True),
    "ultralytics": Feed("bilinear", False, enlarge=3),
    "boxmot": Feed("bilinear", True, enlarge=3),
    "opencv": Feed(None, False),
}


class Fed(nn.Module):
    def __init__(
        self, module: Encoder, feed: Feed, size: tuple[int, int], descriptors: bool
    ) -> None:
        super().__init__()
        self.module, self.feed, self.size, self.descriptors = module, feed, size, descriptors

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        resize = self.module.settings.data.test_resize
        if self.feed.resize is None:
            pixels = images.flip(3).permute(0, 3, 1, 2).float()
            pixels = F.interpolate(pixels, self.size, mode=resize, antialias=True)
            images = normalise(pixels.round().clamp(0, 255))
        elif self.feed.enlarge > 1:
            images = shrunk(images, self.size)
            images = images if self.feed.normalises else normalise(255 * images)
        descriptors = self.module.descriptor(images)
        features = self.module.features_of(descriptors)
        return (features, descriptors) if self.descriptors else features
