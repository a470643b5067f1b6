import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lreid_plugins.inference.resampling import as_bicubic

SIZE = 128, 64


def tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize("crop", [(96, 36), (160, 60), (400, 150)])
def test_a_trackers_crop_ends_nearer_to_our_own_resizing_than_by_plain_resizing(crop):
    cloth = np.random.default_rng(0).integers(256, size=(*crop, 3), dtype=np.uint8)
    image = Image.fromarray(cloth)
    ours = tensor(image.resize(SIZE[::-1], Image.Resampling.BICUBIC))

    def by_the_tracker(times):
        return F.interpolate(tensor(image), [times * side for side in SIZE], mode="bilinear")

    undone = as_bicubic(by_the_tracker(3), SIZE)
    assert (undone - ours).abs().mean() < (by_the_tracker(1) - ours).abs().mean() * 0.8
