"""How a method asks for further training, before or after a domain's own epochs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from torch import Tensor
from torch.optim import Optimizer


@dataclass(frozen=True, eq=False)
class PhaseStep:
    """What a phase is shown of one iteration: some of the domain's images, drawn at random."""

    indices: Tensor
    """Their places in `current_domain.labels`. `current_domain.images` reads them."""
    labels: Tensor
    precision: Callable[[], AbstractContextManager[None]] = field(repr=False)
    """`with step.precision():` gives passes the trainer's precision and processes."""
    log: Callable[[str, Tensor | float], None] = field(repr=False)
    """As `TrainStep.log`."""


@dataclass(frozen=True, eq=False)
class Phase:
    """Further training, which the trainer logs, shows, saves and resumes as it does its own.

    The model is in eval mode meanwhile.
    """

    name: str
    optimizer: Optimizer
    """Over parameters that the method or the model holds, so that they are saved."""
    losses: Callable[[PhaseStep], dict[str, Tensor]]
    length: float = 1.0
    """Its epochs as a multiple of the domain's, and at least one. They are equally long."""
    after: bool = False
    """True to follow the domain's epochs. `after_training_exp` comes later still."""
    batch_size: int | None = None
    """Default: the recipe's."""
    rate: Callable[[float], float] = lambda progress: 1.0
    """The share of the optimiser's rates, from 0 to 1 of the way through."""
    finish: Callable[[], None] = lambda: None
    """Called once, after its last iteration."""
