"""Learning a domain's style, and giving it to the next domain's images."""

import logging
import math

import torch
from torch import Tensor

from lreid_plugins import StrategyPlugin, TrainingError, TrainStep, UserError, load_weights
from lreid_plugins.strategies.dask.style import StyleNetwork

log = logging.getLogger(__name__)

# The published 20,000 for each domain are about five times its mean on the standard orders.
STYLE_ITERATIONS_EACH = 5


class Restyling(StrategyPlugin):
    """For a method that has these four options."""

    style_encoder: str
    style_weights: str | None
    style_iterations: int | None
    style_lr: float

    def _set_up_style(self) -> None:
        # The previous domain's. As in the released code, it stays in training mode.
        self.style = StyleNetwork(self.style_encoder).requires_grad_(False)
        self.has_style = False

    def _restyled(self, step: TrainStep) -> Tensor:
        return self.style(self.current_domain.flip_and_crop(step.raw_images) / 255)

    def _new_style_network(self) -> StyleNetwork:
        network = StyleNetwork(self.style_encoder)
        if self.style_weights:
            try:
                load_weights(network.encoder, self.style_weights)
            except UserError as error:
                raise UserError(
                    f"{self.name}.style_weights: {self.style_weights} is missing, or holds no "
                    f"weights of the {self.style_encoder} encoder. Give torchvision's file of "
                    f"mobilenet_v3_small, with {self.name}.style_encoder=mobilenet."
                ) from error
        return network

    def _learn_style(self, batch_size: int, device: torch.device) -> None:
        domain, network = self.current_domain, self._new_style_network().to(device)
        optimizer = torch.optim.Adam(network.parameters(), self.style_lr, betas=(0.0, 0.999))
        images = len(domain.labels)
        iterations = self.style_iterations or STYLE_ITERATIONS_EACH * domain.iterations
        log.info("Learning the style of %s, in %d iterations.", domain.name, iterations)
        for _ in range(iterations):
            batch = domain.flip_and_crop(domain.images(torch.randperm(images)[:batch_size]))
            optimizer.zero_grad()
            loss = network.restoration_loss(batch)
            loss.backward()
            optimizer.step()
        if not math.isfinite(loss.item()):
            raise TrainingError(
                f"The style network's loss is not finite. Lower {self.name}.style_lr."
            )
        self.style.load_state_dict(network.state_dict())
        self.has_style = True
