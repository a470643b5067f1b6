"""A copy of a finished backbone for bfloat16: BatchNorm folded in, and the weights cast once."""

from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from lreid_plugins.models.backbone import stages_of

TOLERANCE = 1e-3


@torch.no_grad()
def for_bfloat16(backbone: nn.Module, example: Tensor, depth: int | None) -> nn.Module:
    """It gives the same stages under autocast. `backbone` is in eval mode, and stays as it is."""
    if any(module._forward_hooks or module._forward_pre_hooks for module in backbone.modules()):
        return backbone  # A copy's hooks would report to copies of their owners.
    folded = deepcopy(backbone)
    for convolution, norm in _normalised_convolutions(folded, example, depth):
        pair: Any = folded.get_submodule(convolution), folded.get_submodule(norm)
        folded.set_submodule(convolution, nn.utils.fuse_conv_bn_eval(*pair))
        folded.set_submodule(norm, nn.Identity())
    # Folding is wrong where something else reads a convolution's output too, such as a shortcut.
    expected, found = (stages_of(each, example, depth).stages for each in (backbone, folded))
    if any((a - b).norm() > TOLERANCE * a.norm() for a, b in zip(expected, found, strict=True)):
        folded = deepcopy(backbone)
    for module in folded.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.bfloat16()
    return folded


def _normalised_convolutions(
    backbone: nn.Module, example: Tensor, depth: int | None
) -> list[tuple[str, str]]:
    """The names of each convolution whose output goes straight into a BatchNorm, and of that."""
    names = {module: name for name, module in backbone.named_modules()}
    made_by: dict[Tensor, str] = {}
    pairs: dict[str, str] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            made_by[output] = names[module]
        elif inputs[0] in made_by and module.running_mean is not None:
            pairs[names[module]] = made_by[inputs[0]]

    with ExitStack() as hooks:
        for module in names:
            if type(module) in (nn.Conv2d, nn.BatchNorm2d):
                hooks.enter_context(module.register_forward_hook(note))
        stages_of(backbone, example, depth)
    return [(convolution, norm) for norm, convolution in pairs.items()]
