"""torchreid's networks as modules from images to their last feature map."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins._utils import UserError, torchreid_parts
from lreid_plugins.config.settings import Settings
from lreid_plugins.models.backbone import Backbone, Layers, Staged
from lreid_plugins.models.clip import CLIP_BACKBONES, ClipBackbone
from lreid_plugins.models.timm_backbones import TimmBackbone
from lreid_plugins.plugins.specs import BackboneSpec

RESNETS = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d"]
IBN_RESNETS = ["resnet50_ibn_a", "resnet50_ibn_b"]
OTHERS = [
    *(f"osnet{kind}_x{width}" for kind in ("", "_ain") for width in ("1_0", "0_75", "0_5", "0_25")),
    "osnet_ibn_x1_0",
    *IBN_RESNETS,
    "se_resnet50",
    "mobilenetv2_x1_0",
    "shufflenet_v2_x1_0",
]
IMAGENET = {name: f"timm/{name}.a1_in1k" for name in ("resnet18", "resnet50")}


STAGES = {
    "osnet": ("conv2", "conv3", "conv4"),
    "mobilenet": ("conv2", "conv3", "conv4", "conv5", "conv6", "conv7", "conv8"),
    "shufflenet": ("stage2", "stage3", "stage4", "conv5"),
}
RESNET_STAGES = ("layer1", "layer2", "layer3", "layer4")
RUN_IN_TURN = ("ResNet", "SENet", "OSNet", "MobileNetV2", "ShuffleNetV2")
"""The classes whose feature map comes from running their layers in the order of their making."""
AFTER_THE_MAP = ("global_avgpool", "avgpool", "fc", "classifier")


class FeatureMaps(Staged):
    """A torchreid network up to its last map. State-dict keys stay torchreid's."""

    def __init__(self, network: str | nn.Module) -> None:
        """A module shares its weights with this one."""
        super().__init__()
        if isinstance(network, str):
            network = torchreid_parts.build_model(network)
        layers, name = dict(network.named_children()), type(network).__name__.lower()
        self.layer_names = [child for child in layers if child not in AFTER_THE_MAP]
        self.stage_names = next((STAGES[f] for f in STAGES if name.startswith(f)), RESNET_STAGES)
        for child in self.layer_names:
            self.add_module(child, layers[child])

    def view(self) -> Backbone:
        return Layers(self, self.layer_names, self.stage_names)

    def forward(self, images: Tensor) -> Tensor:
        return self.view().forward(images).stages[-1]


class _OwnFeatureMaps(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.featuremaps(images)


def as_backbone(module: nn.Module) -> nn.Module:
    """In training, a model of torchreid's returns logits. Any other module stays as it is."""
    kind = next((c for c in type(module).__mro__ if c.__module__.startswith("torchreid.")), None)
    if kind is None or type(module).forward is not kind.forward:  # type: ignore[attr-defined]
        return module
    if type(module).__name__ in RUN_IN_TURN:
        return FeatureMaps(module)
    if hasattr(module, "featuremaps"):
        return _OwnFeatureMaps(module)
    raise UserError(
        f"torchreid's {kind.__name__} gives no single feature map. Wrap it in a module that "
        "returns one, or choose from `lreid-bench list backbones`."
    )


def mini_resnet(stages: int = 3) -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        shortcut = nn.Sequential(
            nn.Conv2d(inputs, outputs, 1, stride=2, bias=False), nn.BatchNorm2d(outputs)
        )
        return torchreid_parts.BasicBlock(inputs, outputs, stride=2, downsample=shortcut)

    stem = [nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    return nn.Sequential(*stem, *(stage(16 << n, 32 << n) for n in range(stages)))


def _with_group_norm(network: nn.Module) -> nn.Module:
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(module, name, nn.GroupNorm(4, child.num_features))
    return network


def build_backbone(spec: BackboneSpec, everything: Settings) -> nn.Module:
    settings = everything.model
    of_timm = getattr(spec.build, "func", None) in (TimmBackbone, ClipBackbone)
    backbone: Any = spec.build(*[everything] if of_timm else [])
    if settings.drop_path and not of_timm:
        raise UserError(f"model.drop_path applies to timm's models. For {spec.name}, set it to 0.")
    if settings.normalisation != "as-trained" and not of_timm:
        raise UserError(
            f"model.normalisation applies to timm's models. For {spec.name}, set it to as-trained."
        )
    if settings.unit_filters and spec.name not in RESNETS:
        raise UserError(
            f"model.unit_filters applies to {', '.join(RESNETS)}. For {spec.name}, set it to false."
        )
    if settings.last_stride == 2 and settings.stem_relu and settings.stem_pool == "padded":
        return backbone
    if spec.name not in RESNETS + IBN_RESNETS:
        raise UserError(
            "model.last_stride, model.stem_relu and model.stem_pool apply to "
            f"{', '.join(RESNETS + IBN_RESNETS)}. For {spec.name}, set them to 2, true and padded."
        )
    if not settings.stem_relu:
        backbone.relu = nn.Identity()
    if settings.stem_pool == "ceil":
        backbone.maxpool = nn.MaxPool2d(3, stride=2, ceil_mode=True)
    if settings.last_stride == 1:  # torchreid's builders do not pass last_stride on.
        for module in backbone.layer4[0].modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
    return backbone


@torch.no_grad()
def scale_to_unit_filters(resnet: nn.Module) -> None:
    """Give each convolution's filters a mean length of 1, and leave the outputs as they are.

    Before a BatchNorm, a filter n times as long turns n² times more slowly under SGD.
    """
    for convolution, norm in pairwise(resnet.modules()):
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            length = convolution.weight.flatten(1).norm(dim=1).mean()
            variance = norm.running_var / length**2
            convolution.weight.div_(length)
            norm.running_mean /= length
            # BatchNorm's epsilon does not shrink with the variance, so its gain makes up for it.
            gain = length * ((variance + norm.eps) / (norm.running_var + norm.eps)).sqrt()
            norm.weight.mul_(gain)
            norm.running_var.copy_(variance)


BACKBONES = [
    BackboneSpec("resnet-mini", "Three of torchreid's residual blocks, for the demo.", mini_resnet),
    BackboneSpec(
        "resnet-mini-gn", "The same, with GroupNorm.", lambda: _with_group_norm(mini_resnet())
    ),
    *(
        BackboneSpec(name, f"torchreid's {name}.", partial(FeatureMaps, name), IMAGENET.get(name))
        for name in RESNETS + OTHERS
    ),
    *CLIP_BACKBONES,
]
