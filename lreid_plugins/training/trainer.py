"""The Avalanche template that trains a recipe, and can stop and go on at any epoch's end."""

import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.compute.devices import resolve_device
from lreid_plugins.compute.ranks import ALONE, Ranks
from lreid_plugins.config.layers import stated_groups
from lreid_plugins.config.recipes import DEFAULT_RECIPE
from lreid_plugins.config.settings import Settings
from lreid_plugins.models.methods import load_network
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.store import migrate
from lreid_plugins.store.checkpoint import read_checkpoint, snapshot, write_checkpoint
from lreid_plugins.training import optimisation
from lreid_plugins.training.avalanche_plugins import load_plugin_state, plugin_state
from lreid_plugins.training.coordinator import Coordinator
from lreid_plugins.training.evaluation_plugin import ReIDEvaluationPlugin
from lreid_plugins.training.ownership import NETWORK, check_has_parameters
from lreid_plugins.training.plugin import epochs_of, in_steps
from lreid_plugins.training.route import ReIDStrategy, resolve_settings
from lreid_plugins.training.schedule import rate_and_momentum


class ReIDTrainer(ReIDStrategy):
    """An Avalanche template that trains one domain at a time, by a recipe.

    Args:
        model: from `create_model`.
        plugins: methods, and Avalanche's own plugins.
        evaluator: by default a `ReIDEvaluationPlugin`.
        recipe: its name.
        settings: dotted settings over the recipe.
        seed: of the batches, the augmentation, new heads and the methods' draws.
        device: auto, cpu, cuda or cuda:N.
        optimizer: takes the place of the recipe's optimiser and schedule, for all domains.
        eval_every: Avalanche's: evaluate after this many epochs, or with -1 never.
        on_checkpoint: called with the trainer after each epoch and each domain, when `save` works.
        distributed: the processes of a torchrun launch share each batch. All make the same calls,
            and all get the whole result.
    """

    _stop_training: bool

    def __init__(
        self,
        *,
        model: ReIDModel,
        plugins: Sequence[Any] = (),
        evaluator: Any = None,
        recipe: str = DEFAULT_RECIPE,
        settings: Settings | Mapping[str, Any] | None = None,
        seed: int = 0,
        device: str | torch.device = "auto",
        optimizer: Optimizer | None = None,
        eval_every: int = -1,
        on_checkpoint: Callable[["ReIDTrainer"], None] | None = None,
        distributed: bool = False,
    ) -> None:
        self.settings = resolve_settings(recipe, settings)
        self.on_checkpoint = on_checkpoint
        self.seconds = {"wall": 0.0, "cpu": 0.0}
        """Time spent training."""
        self.trained_parameters: int | None = 0
        """How many values had a gradient in the latest of the recipe's iterations."""
        self._follows_recipe = optimizer is None
        self._domain_start: dict[str, Any] | None = None
        self._resume_from: dict[str, Any] | None = None
        self._can_save = True
        device = resolve_device(device, distributed)
        self.ranks = Ranks.join(device) if distributed else ALONE
        super().__init__(
            model=model,
            optimizer=optimizer or optimisation.build_optimizer(self.settings.train, device),
            device=device,
            plugins=plugins,
            evaluator=ReIDEvaluationPlugin() if evaluator is None else evaluator,
            eval_every=eval_every,
        )
        Coordinator(self, self.settings, seed, self.ranks)
        if isinstance(settings, Mapping):
            self.check_groups(stated_groups(settings))
        self._saved_plugins = self._find_saved_plugins(self.plugins[1 : 1 + len(plugins)])

    @property
    def finished_steps(self) -> int:
        return self.clock.train_exp_counter

    @property
    def finished_epochs(self) -> int:
        """Of the domain under way, with those of the methods' phases; 0 between domains."""
        state = self._resume_from
        of_phases = state["phases"]["epochs"] if state else self.reid.phases.finished
        return self.finished_recipe_epochs + sum(of_phases.values())

    @property
    def finished_recipe_epochs(self) -> int:
        if self._resume_from is not None:
            return self._resume_from["clock"]["train_exp_epochs"]
        return self.clock.train_exp_epochs if self._domain_start else 0

    def train(self, experiences: Any, eval_streams: Any = None, **kwargs: Any) -> dict[str, Any]:
        if kwargs:  # Avalanche would ignore them silently.
            raise UserError(f"train() takes no {', '.join(kwargs)}. Pass the trainer settings=.")
        with self.reid.compute.algorithms():
            return super().train(in_steps(self.reid.methods, experiences), eval_streams)

    def eval(self, exp_list: Any, **kwargs: Any) -> dict[str, Any]:
        self._agree_on_weights()
        with self.reid.compute.algorithms():
            return super().eval(exp_list, **kwargs)

    def save(self, path: PathLike) -> None:
        """Write all that is needed to go on, atomically."""
        write_checkpoint(Path(path), self.state_dict())

    def load(self, path: PathLike) -> None:
        """Restore a trainer that is built like the saved one.

        Then train `train_stream[trainer.finished_steps:]`: a domain under way goes on after its
        last finished epoch.
        """
        self.load_state_dict(read_checkpoint(Path(path)))

    def state_dict(self) -> dict[str, Any]:
        if self._resume_from is not None:
            return self._resume_from
        if not self._can_save:
            raise UserError("An epoch is under way. Save from on_checkpoint, or between domains.")
        state = self._core_state() | {"start": self._domain_start, "optimizer": None}
        if self._domain_start:
            state["domain"] = self.experience.name
        if self._domain_start or not (self._follows_recipe and self.settings.train.restart):
            kept = optimisation.optimizer_state(self.optimizer, self.reid.parameters())
            state["optimizer"] = snapshot(kept, "optimizer")
        if hasattr(self.evaluator, "state_dict"):
            state["evaluator"] = snapshot(self.evaluator.state_dict(), "evaluator")
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """For a domain under way, go back to its start; `train` then skips to the saved epoch.

        So the teacher, the new head and whatever methods prepare are rebuilt by the usual code.
        """
        state = migrate.trainer_state(state)
        start = state["start"] or state
        if start["plugins"].keys() != self._saved_plugins.keys():
            raise UserError(
                f"The checkpoint has the plugins {sorted(start['plugins'])}, and this trainer "
                f"{sorted(self._saved_plugins)}. Build it with the same ones."
            )
        self._restore(start)
        self._resume_from = state if state["start"] else None
        self._domain_start, self._can_save = None, True

    def check_groups(self, names: Iterable[str]) -> None:
        """Refuse a name in `train.groups` that no parameter would ever have."""
        methods = {method.name: method for method in self.reid.methods}
        for name in names:
            if name not in methods:
                raise UserError(
                    f"train.groups.{name} names none of the methods ({', '.join(methods)}). The "
                    "network's rate is train.lr."
                )
            check_has_parameters(methods[name], self.model)

    def collect_parameters(self) -> None:
        if self._follows_recipe:
            places = self.reid.ownership.places(self.reid.parameters(), self.reid.methods)
            optimisation.regroup(self.optimizer, places, self.settings.train)
        else:
            self.reid.admit_new_parameters()

    def check_model_and_optimizer(self, **kwargs: Any) -> None:
        # Avalanche's version cannot place a new head when there are several parameter groups.
        if self._follows_recipe and self.settings.train.restart:
            self.optimizer.state.clear()

    def backward(self) -> None:
        super().backward()
        groups = self.optimizer.param_groups
        self.ranks.average(
            p.grad for group in groups for p in group["params"] if p.grad is not None
        )

    def optimizer_step(self) -> None:
        if self._follows_recipe:
            self._set_rates()
        if self.settings.train.clip:
            trained = [p for group in self.optimizer.param_groups for p in group["params"]]
            torch.nn.utils.clip_grad_norm_(trained, self.settings.train.clip)
        self.optimizer.step()

    def _set_rates(self) -> None:
        clock, iterations = self.clock, self.reid.context.iterations
        position = clock.train_exp_counter, clock.train_exp_epochs, clock.train_exp_iterations
        milestones = self.settings.train.milestones_at(self.finished_steps, self.experience.name)
        train = self.settings.train.model_copy(update={"milestones": milestones})
        methods = {method.name: method for method in self.reid.methods}
        for group in self.optimizer.param_groups:
            name = group["name"]
            rate, momentum = rate_and_momentum(train, name, *position, iterations)
            factor = methods[name].module_rate_factor() if name != NETWORK else 1
            optimisation.set_rate(group, factor * group["share"] * rate, momentum)

    def _before_training_exp(self, **kwargs: Any) -> None:
        name = getattr(self.experience, "name", None)
        resumed = self._resume_from
        if resumed and resumed["domain"] != name:
            raise UserError(
                f"The checkpoint is part of the way through {resumed['domain']!r}, not {name!r}. "
                "Train train_stream[trainer.finished_steps:]."
            )
        self._agree_on_weights()
        self._domain_start = self._core_state()
        self._can_save = False
        self._timer = time.perf_counter(), time.process_time()
        # A step of several domains gets the epochs of them all.
        self.train_epochs = sum(
            epochs_of(self.reid.methods, self.settings.train, index, len(part))
            for index, part in enumerate(getattr(self.experience, "parts", ()), self.finished_steps)
        )
        with self.reid.context.keyed("domain start"):
            super()._before_training_exp(**kwargs)

    def _train_exp(self, experience: Any, eval_streams: Any = None, **kwargs: Any) -> None:
        if self._resume_from is not None:
            state = self._resume_from
            self._resume_from = None
            self._restore(state)
        self.reid.phases.collect(self.reid.current_domain)
        self._train_phases(after=False)
        while self.clock.train_exp_epochs < self.train_epochs:
            # For plugins that draw without a key of their own.
            with self.reid.context.keyed("epoch"):
                self._before_training_epoch(**kwargs)
                if self._stop_training:
                    break
                self._agree_on_weights()
                self.training_epoch(**kwargs)
                trained = self.reid.parameters().values()
                self.trained_parameters = sum(p.numel() for p in trained if p.grad is not None)
                self._after_training_epoch(**kwargs)
            self._offer_checkpoint()
            self._can_save = False
        self._stop_training = False
        self._train_phases(after=True)

    def _train_phases(self, after: bool) -> None:
        self._agree_on_weights()
        for _ in self.reid.phases.epochs(after):
            self._offer_checkpoint()
            self._can_save = False

    def _after_training_exp(self, **kwargs: Any) -> None:
        with self.reid.context.keyed("domain end"):
            super()._after_training_exp(**kwargs)
        self._agree_on_weights()
        self._domain_start = None
        self._offer_checkpoint()

    def _agree_on_weights(self) -> None:
        """Each rank does the work between iterations for itself, and GPUs round differently."""
        if self.ranks.count > 1:
            modules = self.reid.modules().values()
            self.ranks.copy_from_first(t for m in modules for t in (*m.parameters(), *m.buffers()))

    def _offer_checkpoint(self) -> None:
        self.seconds["wall"] += time.perf_counter() - self._timer[0]
        self.seconds["cpu"] += time.process_time() - self._timer[1]
        self._can_save = True
        if self.on_checkpoint:
            self.on_checkpoint(self)
        self._timer = time.perf_counter(), time.process_time()

    def _core_state(self) -> dict[str, Any]:
        return {
            "model": snapshot(self.model.state_dict(), "model"),
            "plugins": {k: snapshot(plugin_state(p), k) for k, p in self._saved_plugins.items()},
            "clock": dict(vars(self.clock)),
            "learned": list(self.reid.learned),
            "losses": list(self.reid.losses.history),
            "seconds": dict(self.seconds),
            "trained_parameters": self.trained_parameters,
            "phases": snapshot(self.reid.phases.state_dict(), "a phase's optimizer"),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        load_network(self.model, state["model"])
        for name, saved in state["plugins"].items():
            load_plugin_state(self._saved_plugins[name], saved, self.device)
        self.clock.__dict__.update(state["clock"])
        self.reid.learned = list(state["learned"])
        self.reid.losses.history = list(state["losses"])
        self.seconds = dict(state["seconds"])
        self.trained_parameters = state["trained_parameters"]
        self.reid.phases.load_state_dict(snapshot(state["phases"], "phases"))
        if state.get("optimizer"):
            self.collect_parameters()
            parameters = self.reid.parameters()
            optimisation.load_optimizer_state(self.optimizer, parameters, state["optimizer"])
        if state.get("evaluator") and hasattr(self.evaluator, "load_state_dict"):
            self.evaluator.load_state_dict(state["evaluator"])

    @staticmethod
    def _find_saved_plugins(plugins: Sequence[Any]) -> dict[str, Any]:
        saved = {}
        for plugin in plugins:
            name = getattr(plugin, "name", type(plugin).__name__)
            state = plugin_state(plugin)
            if state is not None:
                snapshot(state, name)  # Fails now, if it is going to.
                while name in saved:
                    name += "'"
                saved[name] = plugin
            elif vars(plugin):
                warnings.warn(
                    f"The state of {name} cannot be saved, so a loaded trainer would start it "
                    "afresh. Give it state_dict() and load_state_dict().",
                    stacklevel=4,
                )
        return saved
