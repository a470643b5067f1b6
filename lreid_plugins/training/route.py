"""The one route of a batch through an Avalanche strategy, ours or a stock one."""

import warnings
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins.config.layers import build_settings, over_recipe
from lreid_plugins.config.settings import Settings
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.training.batches import IdentityBatches
from lreid_plugins.training.coordinator import Coordinator
from lreid_plugins.training.feeding import OrderedBatches

StrategyT = TypeVar("StrategyT")


class ReIDRoute(SupervisedTemplate):
    """The template methods that re-identification needs otherwise. The rest is in callbacks."""

    reid: Coordinator
    dataloader: Any

    def make_train_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = self.reid.batches = IdentityBatches(self)

    def make_eval_dataloader(self, **kwargs: Any) -> None:
        self.dataloader = OrderedBatches(self.reid, self.adapted_dataset)

    def forward(self) -> Tensor:
        """Logits in training, and test features in evaluation."""
        if self.is_training:
            return self.reid.iteration.forward()
        return self.reid.evaluation(self.mb_x)

    def criterion(self) -> Tensor:
        """The whole loss. In evaluation it is 0: no classifier knows those identities."""
        loss = torch.zeros((), device=self.device)
        if not self.is_training:
            return loss
        progress = self.clock.train_exp_iterations / self.reid.iterations
        return loss + self.reid.losses.total(self.reid.iteration.named_losses(), progress)


def resolve_settings(recipe: str, settings: Settings | Mapping[str, Any] | None) -> Settings:
    if isinstance(settings, Settings):
        return settings
    return build_settings(over_recipe(Registry().get("recipes", recipe).settings, settings))


def adapt_strategy(
    strategy: StrategyT,
    *,
    recipe: str = "cpu",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> StrategyT:
    """Prepare a stock Avalanche strategy for re-identification, in place.

    It gets P×K batches with the recipe's augmentation, heads that grow, a criterion that is safe
    in evaluation, and test features as its output there. Its optimiser and epochs stay its own.

    Args:
        strategy: such as `Naive`, on a model from `create_model`.
        recipe: the name of the recipe that gives the sampler, augmentation and identity loss.
        settings: dotted settings over the recipe.
        seed: of the batches, the augmentation and the methods' draws.
    """
    if hasattr(strategy, "reid"):
        raise UserError("This strategy is already adapted.")
    asked = strategy.train_mb_size  # type: ignore[attr-defined]
    size = Coordinator(strategy, resolve_settings(recipe, settings), seed).settings.train.batch_size
    if asked != size:
        warnings.warn(
            f"train_mb_size is now {size}, not {asked}: batches are P×K. Choose their size with "
            "the settings train.identities_per_batch and train.images_per_identity.",
            stacklevel=2,
        )
    strategy.__class__ = type(type(strategy).__name__, (ReIDRoute, type(strategy)), {})
    return strategy
