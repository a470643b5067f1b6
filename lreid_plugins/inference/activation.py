"""Where in an image a model's feature comes from, by occlusion (Zeiler and Fergus, ECCV 2014).

It needs only the model's output, so a CNN, a ViT and any method's test feature are drawn alike.
Grad-CAM needs a last map that the feature is pooled from, which a class token does not have.
"""

from itertools import product

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from lreid_plugins.inference.embedder import Embedder

ROWS, COLUMNS = 12, 6
"""Of the map. Each pass covers 2 × 2 of its cells."""


def activation_map(embedder: Embedder, image: Image) -> Tensor:
    """ROWS × COLUMNS: how far the feature moves when the cell is covered, on average."""
    pixels = embedder.resized(image)
    height, width = pixels.shape[1:]
    # The image's own mean colour, since any other would look like a piece of clothing.
    cover = pixels.float().mean((1, 2), keepdim=True).to(pixels.dtype)
    views = [pixels]
    for row, column in product(range(ROWS - 1), range(COLUMNS - 1)):
        rows = slice(row * height // ROWS, (row + 2) * height // ROWS)
        columns = slice(column * width // COLUMNS, (column + 2) * width // COLUMNS)
        views.append(pixels.clone())
        views[-1][:, rows, columns] = cover
    features = torch.cat([embedder.features_of(rows) for rows in embedder.describe(iter(views))])
    moves = embedder.distances(features[0], features[1:]).reshape(1, ROWS - 1, COLUMNS - 1)
    return F.avg_pool2d(moves, 2, stride=1, padding=1, count_include_pad=False)[0]
