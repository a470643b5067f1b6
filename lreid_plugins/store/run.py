"""Rebuilding a run's settings, methods and models from its folder."""

import logging
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import MISSING
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import nn

from lreid_plugins._utils import PathLike, UserError
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import describe_options, instantiate
from lreid_plugins.data.seen import Seen
from lreid_plugins.models.description import build_feature
from lreid_plugins.models.encoder import Encoder
from lreid_plugins.models.factory import build_model, stored_backbone
from lreid_plugins.models.methods import another_network_error, feature_by_methods
from lreid_plugins.models.network import ReIDModel, channels_last
from lreid_plugins.models.probe import agree, changed_model_error
from lreid_plugins.plugins.registry import Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.store import migrate
from lreid_plugins.store.checkpoint import read_checkpoint, to_device
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.saved_feature import KEY, SavedFeature
from lreid_plugins.store.seen import seen_by

if TYPE_CHECKING:
    from lreid_plugins import StrategyPlugin

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


class StoredRun:
    """Nothing that the folder names is executed: plugins come from `registry` alone."""

    def __init__(
        self, path: PathLike, registry: Registry, purging: bool = False, reuse_edited: bool = False
    ) -> None:
        self.folder, self.registry, self.reuse_edited = RunFolder(path), registry, reuse_edited
        self.record = self.folder.record()
        if not purging:
            self.folder.check_whole()
        self.setup = self.record.setup
        self.settings = self.setup.parsed_settings()

    def changed_by(self, changes: Mapping[str, Any]) -> Self:
        """With other settings and options, as an extension has them. Not for writing the record."""
        changed, options = copy(self), deepcopy(self.setup.options)
        general = {k: v for k, v in changes.items() if k.partition(".")[0] not in options}
        self.registry.check_options_apply(general, set(options))
        for name in changes.keys() - general.keys():
            method, _, option = name.partition(".")
            options[method][option] = changes[name]
        if general:
            changed.settings = build_settings(self.settings.dotted(), general)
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
        self.reuse_edited = reuse_edited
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
        """Its `model.weights` names the commit that the run began from, for CLIP's text tower."""
        pinned = {"weights": self.setup.hub_weights or self.settings.model.weights}
        model = self.settings.model.model_copy(update=pinned)
        settings = self.settings.model_copy(update={"model": model})
        return build_model(self._backbone(), settings, self.record.seed, with_weights=False)

    @property
    def foreign_methods(self) -> list[str]:
        """Those of third parties."""
        return [name for name in self.setup.options if name in self.setup.sources]

    @property
    def plugin_methods(self) -> list[str]:
        """The third parties' methods that shape the network or the test feature."""
        return [name for name in self.record.own_network if name in self.setup.sources]

    def encoder(self, step: int, device: torch.device) -> Encoder:
        """It is refused unless it gives the features that it gave when it was scored."""
        state = read_checkpoint(self.folder.model(step))
        saved, encoder = self.saved_feature(step, state), self.encoder_from(step, state, CPU)
        suspects = [] if saved.description else self.plugin_methods
        suspects += [name for name in self.setup.sources if name.startswith("backbone ")]
        if saved.probe is None:
            self._check_unedited(suspects)
        elif not agree(encoder.probe(), saved.probe):
            raise changed_model_error(f"Step {step} of {self.folder.path}", suspects)
        return self.on_device(encoder, step, state, device)

    def saved_feature(self, step: int, state: dict[str, Any]) -> SavedFeature:
        if KEY in state:
            return SavedFeature(**state[KEY])
        if self.plugin_methods:
            return SavedFeature()
        options = {name: self.at(step).setup.options[name] for name in self.record.own_network}
        return SavedFeature(*migrate.feature_of_step(state, options))

    def encoder_from(self, step: int, state: dict[str, Any], device: torch.device) -> Encoder:
        """From the content of a step's checkpoint, unchecked."""
        saved = self.saved_feature(step, state)
        if saved.description is None or saved.tensors is None:
            feature = self.feature_by_methods(step, to_device(state, device), device)
        else:
            try:
                feature = build_feature(saved.description, saved.tensors, self.blank_model)
            except RuntimeError as error:
                raise another_network_error() from error
        return channels_last(Encoder(feature, self.settings).to(device))

    def on_device(
        self, encoder: Encoder, step: int, state: dict[str, Any], device: torch.device
    ) -> Encoder:
        """A third party's feature is built anew, since `to` may not reach all its tensors."""
        if device != CPU and self.saved_feature(step, state).description is None:
            return self.encoder_from(step, state, device)
        return encoder.to(device)

    def feature_by_methods(
        self, step: int, state: dict[str, Any], device: torch.device
    ) -> nn.Module:
        methods = self.at(step).methods(self.record.own_network)
        return feature_by_methods(self.blank_model(), methods, state, device)

    def _check_unedited(self, names: Sequence[str]) -> None:
        """For a model that has no probe to tell whether an edit has changed it."""
        if not names or self.reuse_edited:
            return
        now = self.registry.source_digests(names, self.settings.model.backbone)
        edited = [name for name in names if now.get(name) != self.setup.sources[name]]
        if edited:
            raise UserError(
                f"The source of {', '.join(edited)} was edited after {self.folder.path} was "
                "scored. Restore it, or pass --reuse-edited if the edit does not change what it "
                "computes."
            )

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
