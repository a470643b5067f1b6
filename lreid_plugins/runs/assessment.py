"""Scoring any step's model on any domain, and comparing two models on one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.seen import LATER_RECORDING
from lreid_plugins.data.sources import DomainLoader, find_data_root, named_place
from lreid_plugins.data.trials import trials
from lreid_plugins.evaluation.reranking import reranked_rows
from lreid_plugins.evaluation.retrieval import RetrievalScores, as_features, score_rows
from lreid_plugins.evaluation.scoring import (
    Retrieval,
    domain_retrieval,
    numbered,
    score_cell,
    scored_items,
)
from lreid_plugins.galleries.maps import Upgrades
from lreid_plugins.inference.embedder import Embedder, ModelLike, as_embedder
from lreid_plugins.inference.test_sets import Tested, find_test_set
from lreid_plugins.store.domains import StoredDomains
from lreid_plugins.store.run import CPU, StoredRun
from lreid_plugins.store.splits import StoredSplit
from lreid_plugins.store.table import FeatureTable

log = logging.getLogger(__name__)

RESAMPLES = 2000


def find_stored_gallery(
    run: StoredRun, source: str, queries: str | None, data_root: PathLike | None, moved: Any = ()
) -> Domain:
    """A seen domain whose gallery is only labels. Its queries are its own, or all of `queries`."""
    name = source if source in run.setup.domains else named_place(source).name
    Upgrades(run).check_has_gallery(name)
    places = StoredDomains(run, data_root, moved if name == source else [*moved, source])
    if queries is None:
        split, domain = places.restore(name)
        refuse(
            "The queries are gone or changed. Give new ones with --queries:",
            split.changes(domain, domain.query),
        )
        return domain
    new = DomainLoader(run.registry, places.root, run.settings.data).load(queries)
    stored_domain = StoredSplit.read(run.folder.split(name)).on(new)
    return replace(stored_domain, train=(), query=[*new.train, *new.test], generated=new.generated)


def _with_stored_gallery(embedder: Embedder, domain: Domain, upgraded: bool) -> NDArray[np.float32]:
    """The queries' features, and then the gallery's from the domain's own step."""
    run, items = embedder.own_run("stored galleries"), scored_items(domain, domain.gallery)
    upgrades, own_step = Upgrades(run), run.record.step_of(domain.name)
    gallery = FeatureTable.read(run.folder.gallery(domain.name)).features
    if upgraded:
        gallery = upgrades.gallery(domain.name, embedder.step, embedder.module.metric).numpy()
    elif run.record.purged and embedder.module.metric is not None:  # It may have changed.
        metric = run.encoder(own_step, CPU).metric
        gallery = upgrades.gallery(domain.name, own_step, metric).numpy()
    assert gallery is not None
    queries = embedder.embed_records(domain, domain.query).numpy()
    if gallery.shape != (items.max() + 1, queries.shape[1]):
        raise UserError(f"The gallery stored in {run.folder.path} has another split or width.")
    return np.concatenate([queries, gallery[items]])


def retrieval_of(embedder: Embedder, domain: Domain, how: "How") -> Retrieval:
    if how.stored_gallery:
        features = _with_stored_gallery(embedder, domain, how.upgraded)
    else:
        features = embedder.embed_records(domain, domain.test).numpy()
    features = as_features(features, "test")
    retrieval = domain_retrieval(domain, features, embedder.distance, how.camera_means)
    return Reranked(**vars(retrieval)) if how.reranked else retrieval


class How(NamedTuple):
    reranked: bool
    stored_gallery: bool
    upgraded: bool
    camera_means: bool


class Reranked(Retrieval):
    @cached_property
    def scores(self) -> RetrievalScores:
        return score_rows(reranked_rows(self.compared, self.queries, self.distance), self.labels)


@dataclass(frozen=True)
class Difference:
    """In mAP, with a 95% bootstrap interval."""

    value: float
    low: float
    high: float


def difference(asking: NDArray[np.int64], new: RetrievalScores, old: RetrievalScores) -> Difference:
    """`asking` has each query's person. People are resampled, since their queries fail together."""
    gaps = new.average_precisions - old.average_precisions
    scored = ~np.isnan(gaps)
    people = numbered(asking[scored].tolist())
    sums, counts = np.bincount(people, gaps[scored]), np.bincount(people)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    low, high = np.quantile([sums[d].sum() / counts[d].sum() for d in draws], [0.025, 0.975])
    return Difference(float(gaps[scored].mean()), float(low), float(high))


class ModelScores(NamedTuple):
    run: str
    step: int
    scores: dict[str, float]


@dataclass(frozen=True)
class Assessment:
    domain: Domain
    how: How
    models: list[ModelScores]
    skipped_queries: int
    difference: Difference | None
    """The first model's mAP minus the second's."""
    trained_people: int
    """Left out, since a model was trained on them."""
    unknown_sites: list[str]
    """The weights have learned them, and whether they had these people could not be checked."""
    trials: int = 1
    """The scores are means over so many splits and directions. The counts are the first one's."""

    def to_dict(self) -> dict[str, Any]:
        first, *other = ({"run": m.run, "step": m.step, **m.scores} for m in self.models)
        content = {"domain": self.domain.name, "generated": self.domain.generated, **first}
        content["skipped_queries"] = self.skipped_queries
        content |= {"trained_people": self.trained_people, "unknown_sites": self.unknown_sites}
        if self.how.camera_means:
            content["camera_means"] = True
        if self.trials > 1:
            content["trials"] = self.trials
        if self.difference:
            content |= {"against": other[0], "difference": vars(self.difference)}
        return content


def _assess(embedders: Sequence[Embedder], tested: Tested, how: How) -> Assessment:
    data = tested.domain
    found = [retrieval_of(embedder, data, how) for embedder in embedders]
    metrics, first = embedders[0].registry.values("metrics"), found[0]
    cells = [score_cell(retrieval, metrics) for retrieval in found]
    models = [
        ModelScores(str(e.source), e.step, {m.name: cell[m.name] for m in metrics})
        for e, cell in zip(embedders, cells, strict=True)
    ]
    asking = first.identities[: first.queries]
    gap = difference(asking, first.scores, found[1].scores) if len(found) > 1 else None
    return Assessment(
        data, how, models, first.scores.skipped_queries, gap, tested.trained_people, tested.unknown
    )


def _over_splits(
    embedder: Embedder, name: str, count: int, how: How, data_root: PathLike | None
) -> Assessment:
    root = StoredDomains(embedder.run, data_root, ()).root if embedder.run else None
    loader = DomainLoader(
        embedder.registry, root or find_data_root(data_root), embedder.settings.data
    )
    found = [
        _assess([embedder], find_test_set([embedder], domain, data_root), how)
        for domain in trials(loader, name, count)
    ]
    model = found[0].models[0]
    means = {key: fmean(each.models[0].scores[key] for each in found) for key in model.scores}
    return replace(found[0], models=[model._replace(scores=means)], trials=len(found))


def evaluate(
    model: ModelLike,
    domains: Any = (),
    *,
    against: ModelLike | None = None,
    rerank: bool = False,
    camera_means: bool = False,
    stored_gallery: bool = False,
    upgraded: bool = False,
    queries: str | None = None,
    splits: int | None = None,
    data_root: PathLike | None = None,
    moved: Sequence[str] = (),
) -> list[Assessment]:
    """Score a model on each domain, alone or against another model.

    Args:
        model: a run's folder, or an `Embedder` for another step or device.
        domains: one or several: the run's by name, or any others. Default: each site of the run
            that has test images. One whose images are gone is named in the log, and left out.
        against: the model to take the difference from.
        rerank: use k-reciprocal re-ranking.
        camera_means: subtract the mean of each camera's test features. It is also done if one of
            the models' runs was scored so.
        stored_gallery: use the gallery features of the domain's own step.
        upgraded: with `stored_gallery`, carry those features to this model first.
        queries: with `stored_gallery`, a domain of new labelled images to use as the queries.
        splits: give a small standard set's mean over so many splits, as papers do.
        data_root: where the named data sets are now.
        moved: where own domains of the run are now, as NAME=PATH.
    """
    if upgraded and not stored_gallery:
        raise UserError("--upgraded goes with --stored-gallery.")
    if queries and not stored_gallery:
        raise UserError("--queries goes with --stored-gallery. Otherwise name them with --domain.")
    embedders = [as_embedder(each) for each in (model, against) if each is not None]
    run = embedders[0].run
    if run:
        StoredDomains(run, data_root, moved)  # Refuses a wrong name before any site is passed over.

    given = list(dict.fromkeys(domains)) if isinstance(domains, list | tuple) else [domains]
    camera_means = camera_means or any(each.settings.eval.camera_means for each in embedders)
    how = How(rerank, stored_gallery, upgraded, camera_means)
    if splits is not None:
        if against is not None or stored_gallery or not given or splits < 1:
            raise UserError(
                "--splits N goes with --domain, and not with a second model or gallery."
            )
        return [_over_splits(embedders[0], name, splits, how, data_root) for name in given]

    def find(source: Any) -> Tested:
        if not stored_gallery:
            return find_test_set(embedders, source, data_root, moved)
        run = embedders[0].own_run("stored galleries")
        domain = find_stored_gallery(run, source, queries, data_root, moved)
        split = StoredSplit.read(run.folder.split(domain.name)).checked()
        if any(each.seen.without_trained(split, None, by_name=False)[1] for each in embedders):
            raise UserError(
                f"The stored gallery of {domain.name} has people that a model was trained on. "
                + LATER_RECORDING
            )
        return Tested(domain, 0, [])

    data = [find(source) for source in given]
    by_default = testable_sites(run, stored_gallery) if run and not given else []
    for name in by_default:
        try:
            data.append(find(name))
        except UserError as error:
            log.warning("%s is not checked. %s", name, " ".join(str(error).splitlines()[:2]))
    if not data:
        raise UserError("No site of the model has test images at hand. Name one with --domain.")
    return [_assess(embedders, domain, how) for domain in data]


def testable_sites(run: StoredRun, seen_only: bool) -> list[str]:
    names = run.record.seen if seen_only else run.setup.domains
    tested = (name for name in names if run.setup.domains[name].counts["query"]["images"])
    return [name for name in tested if name not in run.record.purged]
