from copy import deepcopy

import pytest
import torch

import lreid_plugins as lp
from tests.helpers import tiny_benchmark, tiny_trainer

IMAGES = torch.randn(2, 3, 64, 32, generator=torch.manual_seed(0))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet18", [(64, 16, 8), (128, 8, 4), (256, 4, 2), (512, 2, 1)]),
        ("osnet_x0_25", [(64, 8, 4), (96, 4, 2), (128, 4, 2)]),
        ("resnet-mini", [(32, 16, 8), (64, 8, 4), (128, 4, 2)]),
        ("timm/test_convnext", [(24, 16, 8), (32, 8, 4), (48, 4, 2), (64, 2, 1)]),
        ("timm/test_vit", [(64, 4, 2)] * 4),
    ],
)
def test_each_stage_has_its_map_and_its_gradient(name, shapes):
    model = lp.create_model(name, weights="none", image_size="64x32")
    output = model.outputs(IMAGES)
    assert [tuple(stage.shape[1:]) for stage in output.stages] == shapes
    assert output.stages[-1] is output.feature_map
    output.stages[0].square().sum().backward()
    reached = [parameter.grad is not None for parameter in model.backbone.parameters()]
    assert 0 < sum(reached) < len(reached) / 2
    assert not any(module._forward_hooks for module in deepcopy(model).modules())


def test_a_resnets_stages_are_its_layers():
    model = lp.create_model("resnet18", weights="none").eval()
    net = model.backbone
    second = net.layer2(net.layer1(net.maxpool(net.relu(net.bn1(net.conv1(IMAGES))))))
    assert torch.equal(model.outputs(IMAGES).stages[1], second)


def test_a_method_sees_the_teachers_stages_and_where_each_image_came_from():
    checked = []

    class Looker(lp.StrategyPlugin):
        name = "looker"

        def losses(self, step):
            domain, own = self.current_domain, step.indices >= 0
            assert torch.equal(domain.images(step.indices[own]), step.raw_images[own])
            assert torch.equal(step.cameras[own], step.indices[own] % 3)  # One image in each.
            assert torch.equal(step.tracklets, step.indices)
            assert torch.equal(own, step.labels >= 6 * domain.index)
            if step.teacher:
                theirs = domain.previous_model.outputs(step.images).stages[0]
                torch.testing.assert_close(step.teacher.stages[0], theirs, atol=1e-4, rtol=1e-4)
                checked.append(bool(own.all()))
            return {}

    tiny_trainer(Looker(), "replay").train(tiny_benchmark(2).train_stream)
    assert (len(checked), False in checked) == (6, True)
