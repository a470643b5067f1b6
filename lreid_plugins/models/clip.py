"""CLIP's image tower as a backbone, with its projection. Running it needs only timm."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lreid_plugins.config.settings import Settings
from lreid_plugins.models.backbone import Backbone, Maps
from lreid_plugins.models.timm_backbones import TimmBackbone, TimmStages
from lreid_plugins.plugins.specs import BackboneSpec

IN_TIMM = "vit_base_patch16_clip_quickgelu_224.openai"
WITH_GELU = "vit_base_patch16_clip_224.laion2b"
OF_CLIP_REID = "image_encoder."
POSITIONS = "visual.positional_embedding"


class Design(NamedTuple):
    image: dict[str, int]
    """timm's arguments, where they differ from ViT-B/16's."""
    text: dict[str, int]
    """open_clip's arguments."""
    shared_width: int
    """Of the space that both towers project into."""
    hub_id: str | None


B_16 = Design(
    {}, {"width": 512, "heads": 8, "layers": 12}, 512, "timm/vit_base_patch16_clip_224.openai"
)
MINI = Design(
    {"patch_size": 8, "embed_dim": 32, "depth": 6, "num_heads": 2},
    {"width": 16, "heads": 2, "layers": 2},
    16,
    None,
)


class ClipBackbone(TimmBackbone):
    """Each token of its last stage, the class token too, is followed by its projection."""

    def __init__(self, design: Design, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        activation = settings.model.clip_activation
        super().__init__(WITH_GELU if activation == "gelu" else IN_TIMM, settings, **design.image)
        self.activation = activation
        self.design, self.source = design, settings.model.weights
        self.projection: nn.Module = nn.Linear(self.token_width, design.shared_width, bias=False)

    def view(self) -> Backbone:
        return _ClipStages(self)

    def forward(self, images: Tensor) -> Tensor:
        return self.with_projection(super().forward(images))

    def with_projection(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens, self.projection(tokens)], -1)

    def adapt_weights(self, state: dict[str, Tensor], source: str) -> dict[str, Tensor]:
        if f"{OF_CLIP_REID}class_embedding" in state:
            state = _from_clip_reid(state)
        if POSITIONS in state:
            state = state | {POSITIONS: self._fitted(state[POSITIONS][None], source)[0]}
        adapted = super().adapt_weights(state, source)
        if "visual.proj" in state:  # As OpenAI and open_clip name it.
            adapted["projection.weight"] = state["visual.proj"].T
        elif "head.weight" in state:
            adapted["projection.weight"] = state["head.weight"]
        return adapted


def _from_clip_reid(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """It has OpenAI's names under another prefix."""
    return {
        f"visual.{name.removeprefix(OF_CLIP_REID)}": tensor
        for name, tensor in state.items()
        if name.startswith(OF_CLIP_REID)
    }


class _ClipStages(TimmStages):
    module: ClipBackbone

    def forward(self, images: Tensor, depth: int | None = None) -> Maps:
        backbone = self.module
        if backbone.depth or (depth is not None and depth < len(backbone.stages)):
            return super().forward(images, depth)
        last, after_blocks = backbone.network.forward_intermediates(
            backbone.converted(images), return_prefix_tokens=True
        )
        earlier = [after_blocks[place][0] for place in list(backbone.stages)[:-1]]
        feature_map, token = backbone.map_and_token(backbone.with_projection(last))
        return Maps(
            (*earlier, feature_map),
            token,
            tuple(prefix_tokens[:, 0] for _, prefix_tokens in after_blocks),
        )

    def cut(self, depth: int) -> None:
        super().cut(depth)
        if self.module.depth:
            self.module.projection = nn.Identity()


CLIP_BACKBONES = [
    BackboneSpec(
        "clip-vit-b-16",
        "OpenAI's CLIP ViT-B/16, with its projection and, for methods, its text tower.",
        partial(ClipBackbone, B_16),
        B_16.hub_id,
    ),
    BackboneSpec(
        "clip-mini", "A tiny CLIP without weights, for tests.", partial(ClipBackbone, MINI)
    ),
]
