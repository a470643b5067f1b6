"""PAD's visual prompts: learned tokens that go through one block of a ViT beside the image's."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lreid_plugins.models.backbone import Backbone
from lreid_plugins.models.growing import Growing
from lreid_plugins.models.network import ReIDModel

START = 0.02


def _uniform(*shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-START, START)


class _Slots(nn.Module):
    def __init__(self, slots: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(_uniform(slots, length, width))
        # As in the released code, no gradient reaches the keys.
        self.register_buffer("keys", _uniform(slots, width))


class BlockPrompts(nn.Module):
    """One block's `shared` tokens, and a pool that grows by `slots` slots of `length` tokens.

    An image of tokens of this `width` gets the `chosen` slots whose keys are nearest to it.
    """

    def __init__(self, width: int, shared: int, slots: int, length: int, chosen: int) -> None:
        super().__init__()
        self.slots, self.length, self.chosen = slots, length, chosen
        self.shared = nn.Parameter(_uniform(shared, width))
        self.pool: Any = Growing(partial(_Slots, slots, length, width))

    @classmethod
    def install(cls, model: ReIDModel, **shape: int) -> None:
        """Give each block of `model`'s CLIP its `prompts`, of this `shape`."""
        backbone: Any = model.backbone
        blocks: Any = Backbone.of(backbone).blocks()
        for block in blocks:
            if not hasattr(block, "prompts"):  # Another trainer may have trained this model.
                block.prompts = cls(backbone.token_width, **shape)
                # What becomes of a prompt is thrown away, so it can skip the block's MLP.
                block.norm1.register_forward_pre_hook(block.prompts.insert)
                block.attn.register_forward_hook(block.prompts.remove)

    @property
    def shape(self) -> dict[str, int]:
        """What `install` was given."""
        sizes = {"slots": self.slots, "length": self.length, "chosen": self.chosen}
        return {"shared": len(self.shared), **sizes}

    @property
    def picks(self) -> int:
        return min(self.chosen, self.slots * len(self.pool))

    def forward(self, tokens: Tensor) -> Tensor:
        """The prompts for each image, from its `tokens` of B × N × width."""
        prompts = [self.shared.expand(tokens.shape[0], -1, -1)]
        if self.picks:
            keys = F.normalize(torch.cat([of_domain.keys for of_domain in self.pool]))
            # The choice would otherwise depend on the precision.
            with torch.autocast(tokens.device.type, enabled=False):
                nearest = (tokens.float().mean(1) @ keys.T).topk(self.picks).indices
            slots = torch.cat([of_domain.tokens for of_domain in self.pool])
            # As a product, since the gradient of indexing adds up in no fixed order.
            picked = F.one_hot(nearest, len(slots)).to(slots.dtype) @ slots.flatten(1)
            prompts.append(picked.reshape(-1, self.picks * self.length, slots.shape[2]))
        return torch.cat(prompts, 1).to(tokens.dtype)

    def insert(self, norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (tokens,) = inputs
        return torch.cat([tokens[:, :1], self(tokens), tokens[:, 1:]], 1)

    def remove(self, attention: nn.Module, inputs: Any, tokens: Tensor) -> Tensor:
        count = len(self.shared) + self.picks * self.length
        return torch.cat([tokens[:, :1], tokens[:, 1 + count :]], 1)
