import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lreid_plugins.compute.winograd import Winograd

EVEN = st.integers(1, 6).map(lambda half: 2 * half)


def error(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def is_winograd(output):
    return type(output.grad_fn).__name__ == "_ConvolutionBackward"


@given(EVEN, EVEN, st.sampled_from([torch.channels_last, torch.contiguous_format]))
def test_outputs_and_gradients_are_those_of_a_convolution_in_float64(height, width, layout):
    torch.manual_seed(height * 100 + width)
    layer = nn.Conv2d(64, 80, 3, padding=1, bias=False).to(memory_format=layout)
    images = torch.randn(256 // (height * width) + 1, 64, height, width)
    images = images.contiguous(memory_format=layout).requires_grad_()
    with Winograd():
        output = layer(images)
    assert is_winograd(output)
    upstream = torch.randn_like(output)
    found = output, *torch.autograd.grad(output.mul_(1), (images, layer.weight), upstream)
    exact = nn.functional.conv2d(images.double(), layer.weight.double(), padding=1)
    wanted = exact, *torch.autograd.grad(exact, (images, layer.weight), upstream.double())
    assert max(map(error, found, wanted)) < 1e-5


@pytest.mark.parametrize(
    ("change", "side"),
    [
        *(({name: 2}, 8) for name in ("stride", "padding", "dilation", "groups")),
        ({"bias": True}, 8),
        ({"kernel_size": 5}, 8),
        ({"out_channels": 8}, 8),
        ({}, 7),
    ],
)
def test_other_convolutions_are_left_to_torch(change, side):
    usual = {"out_channels": 64, "kernel_size": 3, "padding": 1, "bias": False}
    layer, images = nn.Conv2d(128, **usual | change), torch.randn(8, 128, side, side)
    with Winograd():
        output = layer(images)
    assert torch.equal(output, layer(images))


def test_a_loss_on_gradients_can_be_trained():
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    images = torch.randn(4, 64, 8, 8, requires_grad=True)

    def second_derivative(output):
        (slope,) = torch.autograd.grad(output.tanh().sum(), images, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weight)[0]

    with Winograd():
        output = layer(images)
    assert is_winograd(output)
    assert error(second_derivative(output), second_derivative(layer(images))) < 1e-4
