"""What a domain's people look like, for batches of those who are easily confused."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from lreid_plugins.data.loading.sampler import Features, Indices
from lreid_plugins.models.descriptor import StageDescriptor
from lreid_plugins.models.discriminant import discriminant
from lreid_plugins.training.context import Context

IMAGES_OF_A_PERSON = 4
WIDTH, FOCUS = 96, 1.5


def looks_of(context: Context, people: list[Indices]) -> Features:
    """A unit vector for each person, from the places of their images.

    It reads the network's stripes and no method's test feature, so that methods which share a
    first step also share its batches. Whitening takes out what changes between cameras.
    """
    shown = [images[:: math.ceil(len(images) / IMAGES_OF_A_PERSON)] for images in people]
    descriptor = StageDescriptor(context.model, FOCUS, token=True)
    places = np.concatenate(shown).tolist()
    rows = context.features_of(descriptor, context.strategy.adapted_dataset, places).cpu()
    rows -= rows.mean(0)

    counts = torch.tensor([len(images) for images in shown])
    means = torch.segment_reduce(rows, "mean", lengths=counts)
    residuals = rows - means.repeat_interleave(counts, dim=0)
    total = rows.T @ rows
    within = residuals.T @ residuals
    within.diagonal().add_(1e-6)  # Each person may have a single image.
    return F.normalize(means @ discriminant(total, within, shrinkage=1.0, width=WIDTH)).numpy()
