"""The base class of methods."""

import copy
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, get_args

from avalanche.benchmarks import EagerCLStream
from avalanche.core import SupervisedPlugin
from avalanche.training.templates import SupervisedTemplate
from torch import Tensor, nn

from lreid_plugins._utils import UserError, unknown
from lreid_plugins.config.options import option_values
from lreid_plugins.config.settings import SECTIONS, TrainSettings
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.store.checkpoint import to_device
from lreid_plugins.training.current_domain import CurrentDomain
from lreid_plugins.training.phase import Phase
from lreid_plugins.training.step import TrainStep
from lreid_plugins.training.streams import DomainExperience
from lreid_plugins.training.teacher import TeacherMode

CALLBACKS = [name for name in dir(SupervisedPlugin) if name.startswith(("before_", "after_"))]
PARTS = ("identity-loss", "network", "test-feature", "readout")
NEAR_MISSES = {"loss": "losses", "loses": "losses", "get_losses": "losses", "set_up": "setup"}


def _keyed_callback(callback: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(callback)
    def wrapper(
        self: "StrategyPlugin", strategy: SupervisedTemplate, *args: Any, **kwargs: Any
    ) -> Any:
        if self not in getattr(getattr(strategy, "reid", None), "methods", ()):
            raise UserError(
                f"To use {self.name} in a stock strategy, pass it in plugins=[...] and then call "
                "lreid_plugins.adapt_strategy(strategy)."
            )
        with strategy.reid.context.keyed(self.name, callback.__name__):
            return callback(self, strategy, *args, **kwargs)

    return wrapper


class StrategyPlugin(SupervisedPlugin):
    """A lifelong method. Subclass it as a `@dataclass(eq=False)` whose fields are its options.

    Every other attribute is state: modules and parameters are trained and saved, and tensors and
    plain data are saved. Avalanche's callbacks may be overridden without calling the base class.
    In them and in the methods below, torch's random numbers are this method's own.
    """

    name: ClassVar[str]
    paper: ClassVar[str] = ""
    revision: ClassVar[int] = 1
    """Raise it when a correction changes the scores. Revisions share no row and no first step."""
    loss_names: ClassVar[Sequence[str]] = ()
    """Optional. With it, a clash in a stack is found before training starts."""
    teacher_mode: ClassVar[TeacherMode] = "eval"
    replaces: ClassVar[Sequence[str]] = ()
    """Which of PARTS it takes over. Two methods that replace the same part do not stack.

    A readout takes over the test feature and leaves the others' training as it is. Its callbacks
    come after theirs. Alone, it trains no network unless it declares `loss_names`.
    """
    per_domain_state: ClassVar[str] = ""
    """The attribute, if any, that maps each learned domain's name to a dict of tensors.

    A run stores each entry once instead of in every checkpoint, so it must never change after its
    step. `purge` calls `forget_domain`.
    """
    trained_with_network: ClassVar[Sequence[str]] = ()
    """Its modules, by attribute name, that follow the network's rate and schedule."""
    stages_used: int | None = None
    """If its losses need only the backbone's first so many stages. Where it replaces the identity
    loss and no other method needs more, the later stages are not run, and there are no logits.
    `setup` may set it."""
    idle_on_first_domain: ClassVar[bool] = False
    """True if it does nothing in the first domain's epochs, so that a study can share them."""
    check_settings: ClassVar[Mapping[str, Any]] = {}
    """What `check_strategy` changes of its tiny recipe, such as the backbone."""
    stores_images: ClassVar[bool] = False
    joint: ClassVar[bool] = False
    """True to train on all domains together, as one step."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, value in list(vars(cls).items()):
            if name in CALLBACKS:
                setattr(cls, name, _keyed_callback(value))
            elif callable(value) and name.startswith(("before_", "after_")):
                raise UserError(f"In {cls.__name__}: {unknown('callback', name, CALLBACKS)}")
            elif callable(value) and name in NEAR_MISSES and NEAR_MISSES[name] not in vars(cls):
                raise UserError(f"In {cls.__name__}: rename `{name}` to `{NEAR_MISSES[name]}`.")

    def setup(self, model: ReIDModel) -> None:
        """Create modules and state, before any training or loading. It may alter the network."""

    def losses(self, step: TrainStep) -> dict[str, Tensor]:
        """Named, weighted scalars that the trainer adds to the identity loss."""
        return {}

    def training_phases(self) -> Sequence[Phase]:
        """Further training around the current domain. It is asked after before_training_exp."""
        return ()

    def passes_wanted(self) -> float:
        """A later domain gets more epochs, up to the first one's, to draw its images so often."""
        return 0

    def augment(self, images: Tensor, standard: Callable[[Tensor], Tensor]) -> Tensor:
        """From a uint8 batch to the network's input. `standard` does so by the recipe."""
        return standard(images)

    def embedder(self, model: ReIDModel) -> nn.Module:
        """For a test feature or a readout: the module from normalised images to features."""
        raise NotImplementedError

    def upgrade_map(self) -> nn.Module:
        """Optional, beside `embedder`: from the previous step's stored vectors to this step's.

        It is called on the state after a step. Without it, a run fits a map itself.
        """
        raise NotImplementedError

    @classmethod
    def has_own_map(cls) -> bool:
        return cls.upgrade_map is not StrategyPlugin.upgrade_map

    def forget_domain(self, name: str) -> None:
        """With `per_domain_state`: drop what is about a domain's people, and what came of it.

        It is called on a loaded state, with no model at hand.
        """
        getattr(self, self.per_domain_state)[name] = {}

    def first_domain_methods(self) -> Sequence["StrategyPlugin"]:
        """Methods that train the first domain's epochs exactly as this one does."""
        return [] if self.idle_on_first_domain and not self.replaces else [self]

    def module_rate_factor(self) -> float:
        """Multiplies the recipe's rate for this method's parameters, also in the network."""
        return 1.0

    @property
    def current_domain(self) -> CurrentDomain:
        """The domain being learned, from before_train_dataset_adaptation to after_training_exp."""
        return self.__dict__["_coordinator"].current_domain

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data only."""
        return {
            name: value.state_dict() if isinstance(value, nn.Module) else value
            for name, value in state_attributes(self).items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            current = getattr(self, name, None)
            if isinstance(current, nn.Module):
                current.load_state_dict(value)
            elif isinstance(current, nn.Parameter):
                current.data.copy_(value)
            elif hasattr(value, "_metadata"):  # What only a module's state dict has.
                raise UserError(
                    f"{self.name} saved the module `{name}`, which does not exist when it is "
                    "loaded. Create it in setup(), or write load_state_dict()."
                )
            else:
                owner = self.__dict__.get("_coordinator")
                setattr(self, name, to_device(value, owner.strategy.device) if owner else value)

    def fresh(self) -> Self:
        """A copy with the same options and no state."""
        return type(self)(**copy.deepcopy(option_values(self)))

    @classmethod
    def _check_class(cls) -> None:
        """For the registry, which cannot import this module."""
        check_class(cls)

    @_keyed_callback
    def before_training(self, strategy: SupervisedTemplate, *args: Any, **kwargs: Any) -> None:
        """Does nothing but meet the wrapper's check that the strategy was adapted."""


def state_attributes(method: StrategyPlugin) -> dict[str, Any]:
    options = option_values(method)
    return {k: v for k, v in vars(method).items() if k not in options and k != "_coordinator"}


def check_class(method: type[StrategyPlugin]) -> None:
    """Refuse a declaration that would fail later, or silently."""

    def fail(advice: str) -> None:
        raise UserError(f"In {method.__name__}: {advice}")

    name = getattr(method, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        fail('write name = "my-method", with lower-case letters, digits and hyphens.')
    if name in SECTIONS:
        fail(f"the name {name!r} is that of a group of settings. Choose another.")
    annotations = inspect.get_annotations(method)
    options = [key for key, hint in annotations.items() if "ClassVar" not in str(hint)]
    if "__dataclass_fields__" not in vars(method) and any(hasattr(method, o) for o in options):
        fail("write @dataclass(eq=False) above the class, so that its fields become options.")
    taken = sorted(set(options) & {"name", *dir(StrategyPlugin)})
    if taken:
        fail(f"`{taken[0]}` is not an option. Write `{taken[0]} = ...` without a type annotation.")
    if method.teacher_mode not in get_args(TeacherMode):
        fail(str(unknown("teacher_mode", method.teacher_mode, get_args(TeacherMode))))
    if isinstance(method.replaces, str) or set(method.replaces) - set(PARTS):
        fail(f"`replaces` must be a tuple of some of {PARTS}.")
    if bool({"test-feature", "readout"} & set(method.replaces)) == (
        method.embedder is StrategyPlugin.embedder
    ):
        fail('define embedder() and replaces = ("test-feature",) together.')


def check_stack(methods: Sequence[StrategyPlugin]) -> None:
    owners: dict[str, StrategyPlugin] = {}
    for method in methods:
        check_class(type(method))
        claims = [
            "are the same method",
            *(f"both replace the {part.replace('-', ' ')}" for part in method.replaces),
            *(f"both return the loss {name!r}" for name in method.loss_names),
        ]
        for claim, key in zip(claims, [method.name, *claims[1:]], strict=True):
            if key in owners:
                raise UserError(
                    f"{owners[key].name} and {method.name} do not stack: they {claim}. "
                    "Leave one of them out."
                )
            owners[key] = method


def is_readout(plugin: object) -> bool:
    return isinstance(plugin, StrategyPlugin) and "readout" in plugin.replaces


def trains_network(methods: Sequence[StrategyPlugin]) -> bool:
    return not methods or any(method.loss_names or not is_readout(method) for method in methods)


def epochs_of(
    methods: Sequence[StrategyPlugin], train: TrainSettings, index: int, images: int
) -> int:
    """That a stack trains on the domain at this index, which has so many images."""
    if not trains_network(methods):
        return 0
    passes = max((method.passes_wanted() for method in methods), default=0)
    drawn_in_an_epoch = train.epoch_length(images, index) * train.batch_size
    wanted = math.ceil(passes * images / drawn_in_an_epoch)
    # So a stated `train.epochs` holds, since the first domain then has no more.
    return max(train.epochs_at(index), min(wanted, train.epochs_at(0)))


def stages_needed(methods: Sequence[StrategyPlugin]) -> int | None:
    """None for all of them, and the heads."""
    if not any("identity-loss" in method.replaces for method in methods):
        return None
    depths = [method.stages_used for method in methods]
    return None if None in depths else max(filter(None, depths))


def learns_at_once(methods: Sequence[StrategyPlugin]) -> bool:
    return any(method.joint for method in methods)


def in_steps(methods: Sequence[StrategyPlugin], experiences: Any) -> Any:
    """What is trained in turn: each experience or, in joint training, all of them as one."""
    if not learns_at_once(methods):
        return experiences
    if not isinstance(experiences, Iterable):
        raise UserError("Joint training is one step. Pass the whole train_stream.")
    parts = [part for experience in experiences for part in experience.parts]
    return EagerCLStream("train", [DomainExperience(parts, is_test=False)] if parts else [])


def check_takes_more_steps(methods: Sequence[StrategyPlugin]) -> None:
    if learns_at_once(methods):
        raise UserError(
            "Joint training is one step: it learns all domains at once from all their images, so "
            "there is no step to add. Start anew with every domain, or the whole train_stream."
        )
