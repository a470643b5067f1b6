"""A LoRA for each domain, on a frozen ViT.

    lreid-bench --strategy lora --plugin examples/lora.py --recipe clip --benchmark compact \\
        --set train.groups.lora.lr=3e-4
"""

from dataclasses import dataclass
from functools import partial

from torch import nn

import lreid_plugins as lp


def low_rank(inputs, outputs, rank):
    """It starts as no change."""
    up = nn.Linear(rank, outputs, bias=False)
    nn.init.zeros_(up.weight)
    return nn.Sequential(nn.Linear(inputs, rank, bias=False), up)


def add_adapters(layer, inputs, output):
    return output + sum(adapter(*inputs) for adapter in layer.adapters)


def attention_layers(model):
    return [layer for name, layer in model.backbone.named_modules() if name.endswith(".qkv")]


@dataclass(eq=False)
class LoRA(lp.StrategyPlugin):
    """Each domain adds a low-rank change to every attention layer. Earlier ones stay frozen."""

    name = "lora"
    replaces = ("network",)
    check_settings = {"model.backbone": "clip-mini"}  # noqa: RUF012

    rank: int = lp.option(8, "of each change", fixed=True, ge=1)

    def setup(self, model):
        if not attention_layers(model):
            raise lp.UserError("lora needs a ViT. Use --recipe clip or vit.")
        model.backbone.requires_grad_(False)
        for layer in attention_layers(model):
            layer.adapters = lp.Growing(
                partial(low_rank, layer.in_features, layer.out_features, self.rank)
            )
            layer.register_forward_hook(add_adapters)

    def before_training_exp(self, strategy, **kwargs):
        for layer in attention_layers(strategy.model):
            layer.adapters.grow()


@lp.hookimpl
def lreid_strategies():
    return [LoRA]


if __name__ == "__main__":
    from lreid_plugins.testing import check_strategy

    print("Passed:", ", ".join(check_strategy(LoRA)))
