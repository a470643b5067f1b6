"""Score a moving average of the weights, and merge the network with it after each domain.

    lreid-bench --strategy ema --plugin examples/ema.py

The average is the test feature itself. Swapping it into the network in `before_eval` would score
weights that no saved model has, and a run stops on that.
"""

from copy import deepcopy
from dataclasses import dataclass

import lreid_plugins as lp


@dataclass(eq=False)
class EMA(lp.StrategyPlugin):
    """Test on an exponential moving average of the network."""

    name = "ema"
    replaces = ("test-feature",)

    momentum: float = lp.option(0.99, "of the average, in each iteration", ge=0, le=1)
    share: float = lp.option(0.5, "of the trained weights in the merge", ge=0, le=1)

    def setup(self, model):
        # As an attribute, it is saved and resumed. Frozen, it is left alone by the optimiser.
        self.average = deepcopy(model).requires_grad_(False)

    def before_training_exp(self, strategy, **kwargs):
        self.average.load_state_dict(strategy.model.state_dict())  # It gains the new head.
        self.average.requires_grad_(False)

    def after_update(self, strategy, **kwargs):
        lp.fuse(self.average, strategy.model.state_dict(), self.momentum)

    def after_training_exp(self, strategy, **kwargs):
        lp.fuse(strategy.model, self.average.state_dict(), self.share)

    def embedder(self, model):
        return lp.PooledFeature(self.average)


@lp.hookimpl
def lreid_strategies():
    return [EMA]


if __name__ == "__main__":
    from lreid_plugins.testing import check_strategy

    print("Passed:", ", ".join(check_strategy(EMA)))
