"""Keyed use of torch's global generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lreid_plugins._utils.hashing import seed_for


@contextmanager
def keyed(*key: object, device: torch.device | None = None) -> Iterator[None]:
    """Draw from the key inside the block, and leave the generators as they were."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed_for(*key))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
