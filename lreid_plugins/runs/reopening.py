"""Stopping a run early whose models could never be opened again."""

from collections.abc import Mapping

from torch import Tensor

from lreid_plugins._utils import UserError
from lreid_plugins.models.test_features import set_up
from lreid_plugins.store.run import StoredRun


class ReopeningCheck:
    """Whenever a third party's method has changed the network's shape, it is built anew."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self._shapes: dict[str, tuple[int, ...]] = {}

    def check(self, weights: Mapping[str, Tensor]) -> None:
        run = self.run.for_training()
        suspects = [name for name in run.setup.options if name in run.setup.sources]
        shapes = {k: tuple(v.shape) for k, v in weights.items() if not k.startswith("heads.")}
        if not suspects or shapes == self._shapes:
            return
        set_up(blank := run.blank_model(), run.methods(run.record.own_network))
        try:
            blank.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(
                f"{' or '.join(suspects)} changed the network so that this run could not be opened "
                'again. Declare replaces = ("network",), add parameters in setup(), and keep those '
                "that come with each domain in a lreid_plugins.Growing."
            ) from error
        self._shapes = shapes
