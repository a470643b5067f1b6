"""Attention in bfloat16 on a CPU, as two products of matrices.

The backward pass of torch's fused kernel is slow there. For the few dozen tokens of a crop or a
sentence, both passes together take three to nine times as long as in the plain form.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

MAX_TOKENS = 300
"""The plain form keeps tokens × tokens values for each head, which the fused one does not."""


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """It has the arguments of torch's, and leaves the rarer cases to it."""
    is_usual = not (dropout_p or is_causal or enable_gqa)
    adds_its_mask = attn_mask is None or attn_mask.is_floating_point()
    if not (is_usual and adds_its_mask and query.requires_grad and key.shape[-2] <= MAX_TOKENS):
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    logits = (query * scale) @ key.mT
    if attn_mask is not None:
        logits = logits + attn_mask
    return torch.softmax(logits, -1) @ value


class PlainAttention(TorchFunctionMode):
    """Inside this block, attention that needs a gradient takes that form. No module is changed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.scaled_dot_product_attention:
            func = _attention
        return func(*args, **(kwargs or {}))
