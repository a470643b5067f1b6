"""Rebuilding a run's methods, models and domains from its folder."""

import logging
from collections.abc import Collection, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from lreid_plugins._utils import PathLike, UserError, refuse, unknown
from lreid_plugins.config.layers import build_settings
from lreid_plugins.config.options import describe_options, instantiate
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.seen import Seen
from lreid_plugins.data.sources import DomainLoader, find_data_root, named_place
from lreid_plugins.evaluation.plugin import ReIDEvaluationPlugin
from lreid_plugins.models.factory import build_model
from lreid_plugins.models.network import ReIDModel
from lreid_plugins.models.timm_backbones import timm_spec
from lreid_plugins.plugins.registry import BUILT_IN, Registry
from lreid_plugins.plugins.specs import BackboneSpec
from lreid_plugins.runs.plan import check_options_apply, source_digests
from lreid_plugins.store.domain_states import DomainStates
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.seen import seen_by
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.training.checkpoint import read_checkpoint
from lreid_plugins.training.plugin import StrategyPlugin, revision_of
from lreid_plugins.training.trainer import ReIDTrainer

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
        check_options_apply(own, set(options), self.registry)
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

    def methods(self, names: Sequence[str] | None = None) -> list[StrategyPlugin]:
        methods = []
        for name in self.setup.options if names is None else names:
            method = self._need("strategies", name, name)
            absent = {o.name: o.terms.absent for o in describe_options(method) if o.terms.added}
            methods.append(instantiate(method, absent | self.setup.options[name]))
        return methods

    def edited_sources(self) -> list[str]:
        now = source_digests(self.registry, [m.name for m in self.methods()], self._backbone().name)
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
            was, now = str(began.get(method.name, 1)), str(revision_of(method))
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

    def evaluator(self) -> ReIDEvaluationPlugin:
        return ReIDEvaluationPlugin(scores=self.registry.values("metrics"))

    def trainer_at(self, step: int, device: torch.device, whole: bool = False) -> ReIDTrainer:
        """For using a step's model. It has only the methods that shape the test feature.

        With `whole`, they get what they keep of each domain too.
        """
        state = read_checkpoint(self.folder.model(step))
        if whole:
            state = DomainStates(self.folder, self.record).put_back(state)
        trainer = ReIDTrainer(
            model=self.blank_model(),
            plugins=self.at(step).methods(self.record.own_network),
            evaluator=self.evaluator(),
            settings=self.settings,
            device=device,
        )
        trainer.load_state_dict(state)
        return trainer

    def _backbone(self) -> BackboneSpec:
        name = self.settings.model.backbone
        return self._need("backbones", name, f"backbone {name}")

    def _need(self, kind: str, name: str, source: str) -> Any:
        """The built-in or the plugin's, as the run had it, whichever has the name now."""
        if source not in self.setup.sources:
            found = self.registry.built_in(kind, name)
            return found or (timm_spec(name) if "/" in name else self.registry.get(kind, name))
        entry = self.registry.entries(kind).get(name)
        if entry is None or entry.origin == BUILT_IN:
            files = " ".join(f"--plugin {file}" for file in self.record.plugin_files)
            how = f"If you trust it, pass {files}." if files else "Install it, or pass --plugin."
            raise UserError(f"This run needs {name!r}, from a plugin that is not loaded. {how}")
        return entry.value


class StoredDomains:
    """The stored splits, on the images where they are now."""

    def __init__(
        self, run: StoredRun, data_root: PathLike | None, moved: Sequence[PathLike | Domain]
    ) -> None:
        self.run = run
        self.root = find_data_root(data_root) or find_data_root(run.record.data_root)
        self.places = {place.name: place for place in map(named_place, moved)}
        for name in self.places.keys() - run.setup.domains.keys():
            raise unknown("domain of this run", name, run.setup.domains)

    def restore(self, name: str) -> tuple[StoredSplit, Domain]:
        split = StoredSplit.read(self.run.folder.split(name))
        if name in self.places:
            return split, split.on(self.places[name])
        if split.root is not None:
            return split, split.on(
                Domain(name, root=split.find_root(self.run.folder.path, self.root))
            )
        if name not in self.run.registry.entries("datasets"):
            raise UserError(f"The images of {name!r} are not files. Pass its Domain object again.")
        loader = DomainLoader(self.run.registry, self.root, self.run.settings.data)
        return split, split.on(loader.load(name))

    def usable(self, must_train: Collection[str], must_test: Collection[str]) -> dict[str, Domain]:
        """Every domain, checked. One that is in neither set scores null if its images are gone."""
        domains, problems, record = {}, [], self.run.record
        history = self.run.seen_by(len(record.seen))
        for name in self.run.setup.domains:
            if name in record.purged and name not in must_train and name not in must_test:
                domains[name] = Domain(name, root=Path())
                continue
            try:
                split, domain = self.restore(name)
            except UserError as error:
                domain, changes = Domain(name, root=Path()), [str(error)]
            else:
                held_out = domain.validation.test if domain.validation else ()
                changes = split.changes(domain, domain.test)
                if name in must_train:
                    changes += split.changes(domain, [*domain.train, *held_out])
                elif split.changes(domain, held_out):
                    domain = replace(domain, validation=None)
                if history.without_trained(split.checked(), None, by_name=False)[1]:
                    log.warning("%s scores null: the run trains on some of its test people.", name)
                    domain = replace(domain, query=(), gallery=(), validation=None)
            if name in must_train or name in must_test:
                problems += changes
            elif changes:
                log.warning(
                    "%s scores null, as its test images are gone or changed. %s", name, changes[0]
                )
                domain = replace(domain, query=(), gallery=(), validation=None)
            domains[name] = domain
        refuse(
            "The run's data is gone or has changed. If it has moved, pass --data-root, or say "
            "where with --moved NAME=PATH:",
            problems,
        )
        return domains
