"""Any network as a sequence of stages, which can be run in part, cut and frozen."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

from torch import Tensor, nn

from lreid_plugins._utils import UserError


class Maps(NamedTuple):
    stages: tuple[Tensor, ...]
    """B × C × H × W each, earliest first. A ViT's are its patch tokens."""
    token: Tensor | None = None
    """A ViT's class token, after a whole pass."""
    block_tokens: tuple[Tensor, ...] = ()
    """CLIP's class token after each block of a whole pass, before the final norm."""


class Backbone:
    """A view of a module, such as `model.backbone`, that knows its stages. It holds no weights."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @staticmethod
    def of(module: nn.Module) -> "Backbone":
        """For one of torchreid's or timm's networks, an `nn.Sequential`, or any other module."""
        if isinstance(module, Staged):
            return module.view()
        if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            # Its stages are the layers that hold others.
            stages = [
                name
                for name, layer in module._modules.items()
                if layer is not None and layer._modules
            ]
            return Layers(module, list(module._modules), stages)
        return Opaque(module)

    def forward(self, images: Tensor, depth: int | None = None) -> Maps:
        """The first `depth` stages, without the work of the later ones. Default: all."""
        raise NotImplementedError

    def token_width(self) -> int:
        """Of the class token, before any projection of it. 0 if there is none."""
        return 0

    def cut(self, depth: int) -> None:
        """Drop what comes after the first `depth` stages, where the module allows it."""

    def freeze(self, depth: int) -> None:
        """Stop training all that the first `depth` stages compute with."""
        front = Backbone.of(deepcopy(self.module))
        front.cut(depth)
        for name, _ in front.module.named_parameters():
            self.module.get_parameter(name).requires_grad_(False)

    def blocks(self) -> list[nn.Module]:
        """A transformer's blocks, or those of a convolutional network's stages, earliest first."""
        return [
            block
            for stage in self.stage_modules()
            for block in (stage if isinstance(stage, nn.Sequential) else [stage])
        ]

    def stage_modules(self) -> list[nn.Module]:
        raise NotImplementedError

    def depths(self) -> dict[nn.Parameter, int]:
        """The number of each parameter's block, from 1.

        What lies before the first has 0. Anything else counts with the block before it.
        """
        numbered = enumerate(self.blocks(), start=1)
        inside = {parameter: n for n, block in numbered for parameter in block.parameters()}
        depths, depth = {}, 0
        for parameter in self.module.parameters():
            depths[parameter] = depth = inside.get(parameter, depth)
        return depths


class Staged(nn.Module):
    """A module that says itself what its stages are."""

    def view(self) -> Backbone:
        raise NotImplementedError


class Layers(Backbone):
    """A module that runs its `layers` in turn, of which those in `stages` each end one."""

    def __init__(self, module: nn.Module, layers: Sequence[str], stages: Sequence[str]) -> None:
        super().__init__(module)
        self.layers = layers
        present = [name for name in stages if not isinstance(getattr(module, name), nn.Identity)]
        self.ends = present[:-1]
        """The last stage goes on to the module's end, through any final layers."""
        self._stages = present

    def stage_modules(self) -> list[nn.Module]:
        return [getattr(self.module, name) for name in self._stages]

    def forward(self, images: Tensor, depth: int | None = None) -> Maps:
        features, stages = images, []
        for name in self.layers:
            features = getattr(self.module, name)(features)
            if name in self.ends:
                stages.append(as_map(features))
                if len(stages) == depth:
                    return Maps(tuple(stages))
        return Maps((*stages, as_map(features)))

    def cut(self, depth: int) -> None:
        if depth <= len(self.ends):
            for name in self.layers[self.layers.index(self.ends[depth - 1]) + 1 :]:
                setattr(self.module, name, nn.Identity())


class Opaque(Backbone):
    """A module whose forward pass is its own affair. It always runs whole, and is watched."""

    STAGES = tuple(f"{kind}{n}" for kind in ("layer", "stage", "conv") for n in range(1, 10))
    """As torchvision and torchreid name them. conv1 is a stem."""

    def stage_modules(self) -> list[nn.Module]:
        children = self.module.named_children()
        named = (child for name, child in children if name in self.STAGES and name != "conv1")
        return [child for child in named if isinstance(child, nn.Sequential)]

    def forward(self, images: Tensor, depth: int | None = None) -> Maps:
        outputs, last = self.watched(images)
        return Maps((*map(as_map, outputs), as_map(last))[:depth])

    def watched(self, images: Tensor) -> tuple[list[Tensor], Any]:
        """What its stages but the last gave, and what it gave itself."""
        stages = self.stage_modules()[:-1]
        outputs: list[Tensor] = []
        if not stages:
            return outputs, self.module(images)
        thread = threading.get_ident()

        def note(module: nn.Module, inputs: Any, output: Any) -> None:
            # A server may embed on several threads at once.
            if threading.get_ident() == thread and isinstance(output, Tensor):
                outputs.append(output)

        # The hooks last for one pass, so that no copy of the model ever has them.
        with ExitStack() as hooks:
            for stage in stages:
                hooks.enter_context(stage.register_forward_hook(note))
            return outputs, self.module(images)


def as_map(features: Any) -> Tensor:
    if not isinstance(features, Tensor) or features.ndim not in (2, 4):
        raise UserError("A backbone must return one tensor: B × C × H × W, or B × C.")
    return features[:, :, None, None] if features.ndim == 2 else features


def stages_of(module: nn.Module, images: Tensor, depth: int | None = None) -> Maps:
    return Backbone.of(module).forward(images, depth)
