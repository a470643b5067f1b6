"""Rebuilding a run's settings, methods and models from its folder."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any, Self

import torch

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import describe_options, instantiate
from lreid_plugins.data.seen import Seen
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.factory import build_model, stored_backbone
from lreid_plugins.models.network import ReIDModel, channels_last
from lreid_plugins.models.test_features import built_in_feature, feature_by_methods
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.store.checkpoint import read_checkpoint, to_device
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.seen import seen_by

if TYPE_CHECKING:
    from lreid_plugins import StrategyPlugin

log = logging.getLogger(__name__)


class StoredRun:
    """Nothing that the folder names is executed: plugins come from `registry` alone."""

    def __init__(self, path: PathLike, registry: Registry, purging: bool = False) -> None:
        self.folder, self.registry = RunFolder(path), registry
        self.record = self.folder.record()
        if not purging:
            self.folder.check_whole()
        self.setup = self.record.setup
        self.settings = self.setup.parsed_settings()

    def changed_by(self, changes: Mapping[str, Any]) -> Self:
        """With other settings and options, as an extension has them. Not for writing the record."""
        changed, options = copy(self), deepcopy(self.setup.options)
        own = {k: v for k, v in changes.items() if k.partition(".")[0] not in options}
        self.registry.check_options_apply(own, set(options))
        for name in changes.keys() - own.keys():
            method, _, option = name.partition(".")
            options[method][option] = changes[name]
        if own:
            changed.settings = build_settings(self.settings.dotted(), own)
        changed.setup = self.setup.model_copy(update={"options": options})
        return changed

    def at(self, step: int) -> Self:
        """With the settings and options that this step was learned with."""
        domain = self.record.seen[step - 1] if 0 < step <= len(self.record.seen) else ""
        return self.changed_by(self.setup.step_settings.get(domain, {}))

    def for_training(self) -> Self:
        """Only the newest extension can have steps left."""
        return self.at(len(self.record.seen))

    def seen_by(self, step: int) -> Seen:
        return seen_by(self.folder, self.record, step)

    def methods(self, names: Sequence[str] | None = None) -> "list[StrategyPlugin]":
        """This loads their code, and with it Avalanche."""
        methods = []
        for name in self.setup.options if names is None else names:
            method = self._method(name)
            absent = {option.name: option.absent for option in describe_options(method)}
            known = {key: value for key, value in absent.items() if value is not MISSING}
            methods.append(instantiate(method, known | self.setup.options[name]))
        return methods

    def edited_sources(self) -> list[str]:
        now = self.registry.source_digests([m.name for m in self.methods()], self._backbone().name)
        return [name for name, source in self.setup.sources.items() if now.get(name) != source]

    def check_sources(self, reuse_edited: bool) -> None:
        edited = ", ".join(self.edited_sources())
        if edited and not reuse_edited:
            raise UserError(
                f"The source of {edited} was edited after this run began. Start a new run, or "
                "pass --reuse-edited if the edit does not change what it computes."
            )
        if edited:
            log.warning("Going on although the source of %s was edited.", edited)

    def note_revisions(self) -> None:
        """Before training goes on: a run of two revisions shares a row with neither."""
        began = self.setup.revisions
        for method in self.methods():
            was, now = str(began.get(method.name, 1)), str(method.revision)
            if was.rpartition("+")[2] != now:
                log.warning(
                    "%s was corrected after this run began, and goes on as corrected. Tables "
                    "give the run a row of its own.",
                    method.name,
                )
                began[method.name] = f"{was}+{now}"
                self.folder.write_record(self.record)

    def blank_model(self) -> ReIDModel:
        return build_model(self._backbone(), self.settings, self.record.seed, with_weights=False)

    @property
    def plugin_methods(self) -> list[str]:
        """The third parties' methods without which a step's model cannot be used."""
        return [name for name in self.record.own_network if name in self.setup.sources]

    def encoder(self, step: int, device: torch.device) -> Encoder:
        run, model, names = self.at(step), self.blank_model(), self.record.own_network
        state = to_device(read_checkpoint(self.folder.model(step)), device)
        if self.plugin_methods:
            feature = feature_by_methods(model, run.methods(names), state)
        else:
            options = {name: run.setup.options[name] for name in names}
            feature = built_in_feature(model, options, state)
        return channels_last(Encoder(feature, model, self.settings).to(device))

    def sites_in_model(self, step: int) -> list[str]:
        """A purged site stays in weights that were trained on it."""
        learned = self.record.matrix({}).learned_by(step)
        return [name for name in learned if self.record.trains or name not in self.record.purged]

    def _backbone(self) -> BackboneSpec:
        name = self.settings.model.backbone
        if f"backbone {name}" in self.setup.sources:
            return self.registry.from_plugin("backbones", name, self.record.plugin_files)
        return stored_backbone(name)

    def _method(self, name: str) -> Any:
        """The built-in or the plugin's, as the run had it, whichever has the name now."""
        if name in self.setup.sources:
            return self.registry.from_plugin("strategies", name, self.record.plugin_files)
        return self.registry.built_in("strategies", name) or self.registry.get("strategies", name)
