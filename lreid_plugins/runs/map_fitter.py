"""Fitting the map from one step's vectors to the next's, where the method has none of its own."""

from collections.abc import Sequence
from typing import Any

from avalanche.core import SupervisedPlugin

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins.evaluation.scoring import score_cell
from lreid_plugins.galleries.maps import Upgrades
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.models.affine import sample
from lreid_plugins.models.methods import feature_owner
from lreid_plugins.models.parts import TwoParts
from lreid_plugins.runs.assessment import How, retrieval_of
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.result import load_result
from lreid_plugins.store.run import StoredRun
from lreid_plugins.training.route import ReIDStrategy


def _needs_maps(run: StoredRun) -> bool:
    owner = feature_owner(run.methods(run.record.own_network))
    return owner is None or not owner.has_own_map()


class MapFitter(SupervisedPlugin):
    """After the methods' own work on a domain, while its images may still be read."""

    def __init__(self, run: StoredRun, writes: bool) -> None:
        super().__init__()
        self.run, self.writes = run, writes

    def after_training_exp(self, strategy: ReIDStrategy, **kwargs: Any) -> None:
        domain = strategy.reid.current_domain
        if not domain.index or not _needs_maps(self.run):
            return
        try:
            before = self.run.encoder(domain.index, strategy.device).descriptor
        except UserError:  # That model is lost. Using the map will say so.
            return
        now, chosen = strategy.reid.embedder(), sample(len(domain.labels))
        old = domain.features(before, chosen)
        new = domain.features(now[0] if isinstance(now, TwoParts) else now, chosen)
        if self.writes:
            Upgrades(self.run).fit(domain.index + 1, old, new)


def fit_upgrades(
    model: ModelLike, *, data_root: PathLike | None = None, moved: Sequence[str] = ()
) -> list[int]:
    """Fit the maps that a run lacks, and score its stored galleries. Returns their steps.

    Args:
        model: a run's folder, or an `Embedder` for a device or plugins.
        data_root: where the named data sets are now. Those steps' training images must exist.
        moved: where own domains are now, as NAME=PATH.
    """
    last = as_embedder(model)
    run = last.own_run("fitting maps")
    places, plugins = StoredDomains(run, data_root, moved), last.registry.given
    steps = [t for t in range(2, last.step + 1) if not run.folder.upgrade(t).exists()]
    if not (steps and _needs_maps(run)):
        return []
    with run.folder.locked():
        for step in steps:
            split, domain = places.restore(run.record.seen[step - 1])
            records = [domain.train[place] for place in sample(len(domain.train))]
            changes = split.changes(domain, records)
            refuse(f"Step {step}'s training images are gone or changed:", changes)
            old, new = (
                Embedder(last.source, t, device=str(last.device), plugins=plugins)
                for t in (step - 1, step)
            )
            Upgrades(run).fit(
                step, old.embed_records(domain, records), new.embed_records(domain, records)
            )
        result = load_result(run.folder.path)
        means = run.settings.eval.camera_means
        how = How(reranked=False, stored_gallery=True, upgraded=True, camera_means=means)
        for name in result.matrix.learned_by(last.step - 1):
            try:
                retrieval = retrieval_of(last, places.restore(name)[1], how)
            except UserError:  # Its queries are gone, so it stays null.
                continue
            cell = score_cell(retrieval, run.registry.values("metrics"))
            result.matrix.rows[last.step].stored[name] = cell
        result.write()
    return steps
