from copy import deepcopy

import pytest
import torch

import lreid_plugins as lp

NAMES = ["resnet18", "osnet_x0_25", "timm/resnet10t", "timm/vit_tiny_patch16_224"]


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_network_is_smaller_and_gives_the_same_first_stages(name):
    module = lp.create_model(name, weights="none", image_size="64x32").backbone.eval()
    images, front = torch.randn(2, 3, 64, 32), deepcopy(module)
    whole = lp.Backbone.of(module).forward(images).stages
    lp.Backbone.of(front).cut(2)
    for network in (module, front):
        torch.testing.assert_close(lp.Backbone.of(network).forward(images, 2).stages, whole[:2])
    assert len(list(front.parameters())) < len(list(module.parameters()))


@pytest.mark.parametrize("name", NAMES)
def test_frozen_stages_get_no_gradient_and_the_later_ones_do(name):
    module = lp.create_model(name, weights="none", image_size="64x32").backbone
    lp.Backbone.of(module).freeze(2)
    stages = lp.Backbone.of(module).forward(torch.randn(2, 3, 64, 32)).stages
    assert [stage.requires_grad for stage in stages[:3]] == [False, False, True]
