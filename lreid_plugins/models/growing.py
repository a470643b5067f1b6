"""A part of a network that gets a further module with each domain."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn


class Growing(nn.ModuleList):
    """A list of modules from `make`. Loading a state gives it as many as were saved.

    Create it in a method's `setup`, and call `grow` in `before_training_exp`.
    """

    def __init__(self, make: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.make = make
        self._device: torch.Tensor
        self.register_buffer("_device", torch.empty(0), persistent=False)

    def grow(self, freeze_earlier: bool = True) -> None:
        """Add a module. With `freeze_earlier`, it is the only one that is trained from now on."""
        if freeze_earlier:
            self.requires_grad_(False)
        self.append(self.make().to(self._device.device).train(self.training))

    def __getitem__(self, place: Any) -> Any:
        """A slice is a plain list."""
        return list(self)[place]

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        inner_names = (name.removeprefix(prefix) for name in state_dict if name.startswith(prefix))
        saved = len({name.partition(".")[0] for name in inner_names})
        del self[saved:]
        with torch.random.fork_rng(devices=[]):
            while len(self) < saved:
                self.grow(freeze_earlier=False)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
