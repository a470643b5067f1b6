"""Scoring any step's model on any domain, and comparing two models on one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lreid_plugins._utils import PathLike, UserError, refuse
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.sources import DomainLoader, named_place
from lreid_plugins.data.verify import check_domain
from lreid_plugins.evaluation.reranking import reranked_rows
from lreid_plugins.evaluation.retrieval import RetrievalScores, as_features, score_rows
from lreid_plugins.evaluation.scoring import RANKS, domain_retrieval, numbered
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.runs.stored import StoredDomains, StoredRun
from lreid_plugins.store.features import read_arrays
from lreid_plugins.store.splits import StoredSplit

RESAMPLES = 2000


def find_domain(run: StoredRun, source: str, data_root: PathLike | None, moved: Any = ()) -> Domain:
    """A domain of the run keeps its stored split. Any other is read as --domain reads it."""
    places = StoredDomains(run, data_root, moved)
    if source in run.setup.domains and source not in run.record.purged:
        split, domain = places.restore(source)
        changes = split.changes(domain, domain.test)
        refuse(
            f"The test images of {source} are gone or changed (see --data-root, --moved):", changes
        )
    else:
        domain = DomainLoader(run.registry, places.root, run.settings.data).load(source)
        refuse(f"{domain.name} cannot be scored:", check_domain(replace(domain, train=()))[1])
    if not domain.test:
        raise UserError(f"{domain.name} has no query and gallery to test on.")
    return domain


def find_stored_gallery(
    run: StoredRun, source: str, queries: str | None, data_root: PathLike | None, moved: Any = ()
) -> Domain:
    """A seen domain whose gallery is only labels. Its queries are its own, or all of `queries`."""
    name = source if source in run.setup.domains else named_place(source).name
    if not run.folder.gallery(name).exists():
        stored = [known for known in run.record.seen if run.folder.gallery(known).exists()]
        raise UserError(
            f"No gallery is stored for {name!r}. There are: {', '.join(stored) or 'none'}."
        )
    places = StoredDomains(run, data_root, moved if name == source else [*moved, source])
    if queries is None:
        split, domain = places.restore(name)
        refuse(
            "The queries are gone or changed. Give new ones with --queries:",
            split.changes(domain, domain.query),
        )
        return domain
    new = DomainLoader(run.registry, places.root, run.settings.data).load(queries)
    gallery = StoredSplit.read(run.folder.split(name)).parts["gallery"]
    return replace(new, name=name, train=(), query=[*new.train, *new.test], gallery=gallery)


def _score(
    embedder: Embedder, domain: Domain, rerank: bool, stored_gallery: bool
) -> RetrievalScores:
    """With `stored_gallery`, the gallery's features are those of the domain's own step."""
    if stored_gallery:
        gallery = read_arrays(embedder.run.folder.gallery(domain.name))["features"]
        if len(gallery) != len(domain.gallery):
            raise UserError(f"The gallery stored in {embedder.run.folder.path} has another split.")
        features = np.concatenate([embedder.embed_records(domain, domain.query), gallery])
    else:
        features = embedder.embed_records(domain, domain.test).numpy()
    retrieval = domain_retrieval(domain, as_features(features, "test"), embedder.distance)
    if not rerank:
        return retrieval.scores
    rows = reranked_rows(retrieval.features, retrieval.queries, embedder.distance)
    return score_rows(rows, retrieval.labels)


@dataclass(frozen=True)
class Difference:
    """In mAP, with a 95% bootstrap interval."""

    value: float
    low: float
    high: float


def difference(domain: Domain, new: RetrievalScores, old: RetrievalScores) -> Difference:
    """People are resampled, not queries: one person's queries succeed or fail together."""
    gaps = new.average_precisions - old.average_precisions
    scored = ~np.isnan(gaps)
    people = numbered(q.identity for q, kept in zip(domain.query, scored, strict=True) if kept)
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
    reranked: bool
    stored_gallery: bool
    models: list[ModelScores]
    skipped_queries: int
    difference: Difference | None
    """The first model's mAP minus the second's."""

    def to_dict(self) -> dict[str, Any]:
        own, *other = ({"run": m.run, "step": m.step, **m.scores} for m in self.models)
        content = {"domain": self.domain.name, "generated": self.domain.generated, **own}
        content["skipped_queries"] = self.skipped_queries
        if self.difference:
            content |= {"against": other[0], "difference": vars(self.difference)}
        return content


def assess(
    embedders: Sequence[Embedder],
    domain: str,
    *,
    rerank: bool = False,
    stored_gallery: bool = False,
    queries: str | None = None,
    data_root: PathLike | None = None,
    moved: Sequence[str] = (),
) -> Assessment:
    """One model, or two on the same images. The first one's run says what `domain` means."""
    if stored_gallery:
        data = find_stored_gallery(embedders[0].run, domain, queries, data_root, moved)
    else:
        data = find_domain(embedders[0].run, domain, data_root, moved)
    scores = [_score(embedder, data, rerank, stored_gallery) for embedder in embedders]
    models = [
        ModelScores(
            str(embedder.run.folder.path),
            embedder.step,
            {"mAP": s.mAP, **{f"rank{k}": s.cmc[k - 1] for k in RANKS}, "mINP": s.mINP},
        )
        for embedder, s in zip(embedders, scores, strict=True)
    ]
    gap = difference(data, scores[0], scores[1]) if len(scores) > 1 else None
    return Assessment(data, rerank, stored_gallery, models, scores[0].skipped_queries, gap)
