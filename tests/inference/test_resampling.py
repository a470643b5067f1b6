import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lreid_plugins.inference.resampling import shrunk

SIZE = 128, 64


def tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize("crop", [(300, 150), (400, 150)])
def test_a_large_crop_ends_nearer_to_our_own_resizing_than_by_plain_resizing(crop):
    cloth = np.random.default_rng(0).integers(256, size=(*crop, 3), dtype=np.uint8)
    image = Image.fromarray(cloth)
    ours = tensor(image.resize(SIZE[::-1], Image.Resampling.BICUBIC))

    def by_the_tracker(times):
        return F.interpolate(tensor(image), [times * side for side in SIZE], mode="bilinear")

    smooth = shrunk(by_the_tracker(3), SIZE)
    assert (smooth - ours).abs().mean() < (by_the_tracker(1) - ours).abs().mean() * 0.8


def test_it_is_pillows_filter():
    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(96, 48, 3), dtype=np.uint8)
    )
    expected = tensor(image.resize((16, 32), Image.Resampling.BICUBIC))
    torch.testing.assert_close(shrunk(tensor(image), (32, 16)), expected, atol=1.1, rtol=0)
