"""A ViT's table of positions, fitted to another size of image."""

import math
from typing import Literal

import torch
from torch import Tensor

from lreid_plugins._utils import UserError

Grid = tuple[int, int]
"""The rows and columns of an image's patches."""


def fitted_positions(
    table: Tensor, trained: Grid, grid: Grid, how: Literal["resized", "cropped"]
) -> Tensor:
    """From 1 × tokens × C, whose last tokens are the patches of `trained`, to that for `grid`.

    A network that was trained at one size has learned which positions are neighbours. Shrinking
    its table loses that, and cropping keeps it. A tall table was trained on people, and its rows
    stand for parts of the body, so it is always resized.
    """
    from timm.layers import resample_abs_pos_embed

    rows, columns = trained
    others = table.shape[1] - rows * columns
    if how == "cropped" and rows == columns:
        patches = table[:, others:].unflatten(1, (rows, columns))
        patches = patches[:, _middle(rows, grid[0]), _middle(columns, grid[1])]
        rows, columns = patches.shape[1:3]
        table = torch.cat([table[:, :others], patches.flatten(1, 2)], 1)
    if (rows, columns) == tuple(grid):
        return table
    return resample_abs_pos_embed(table, list(grid), [rows, columns], others)


def _middle(length: int, wanted: int) -> slice:
    start = max(0, (length - wanted) // 2)
    return slice(start, start + wanted)


def usual_grid(patches: int, source: str) -> Grid:
    """A file does not state it. timm assumes a square, but a table for people is taller."""
    for tallness in (1, 2, 3):
        columns = math.isqrt(patches // tallness)
        if tallness * columns * columns == patches:
            return tallness * columns, columns
    raise UserError(
        f"{source} has positions for {patches} patches, which no image of a usual shape has. "
        "If it was trained with overlapping patches, it does not fit this backbone. Otherwise "
        "set data.image_size to the size that it was trained at."
    )
