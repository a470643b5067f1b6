"""A model's ranked matches on a test set, with their pictures."""

from dataclasses import replace

import numpy as np

from lreid_plugins._utils import shuffled
from lreid_plugins.data.domain import Domain
from lreid_plugins.data.loading.images import Tile, read_image
from lreid_plugins.evaluation.scoring import domain_retrieval
from lreid_plugins.inference.embedder import Embedder

RANKS = 10


def random_queries(domain: Domain, count: int) -> list[int]:
    """Their places. They are the same for every model, whatever its results."""
    return [domain.query.index(query) for query in shuffled(domain.query, "pictures")[:count]]


class Rankings:
    """Image by image, also in a set that is scored by tracklet."""

    def __init__(self, embedder: Embedder, domain: Domain) -> None:
        self._embedder, self.domain = embedder, replace(domain, by_tracklet=False)
        features = embedder.embed_records(domain, domain.test).numpy()
        camera_means = embedder.settings.eval.camera_means
        retrieval = domain_retrieval(self.domain, features, embedder.distance, camera_means)
        self._queries, self._gallery = np.split(retrieval.compared, [retrieval.queries])
        self._precisions = retrieval.scores.average_precisions

    def worst_queries(self, count: int) -> list[int]:
        """Their places, by rising AP, with each person once."""
        of_person: dict[str, int] = {}
        for place in self._precisions.argsort(kind="stable").tolist():
            if not np.isnan(self._precisions[place]):
                of_person.setdefault(self.domain.query[place].identity, place)
        return list(of_person.values())[:count]

    def row(self, place: int, title: str = "query") -> list[Tile]:
        """The query at this place, and then its first matches."""
        domain, query, precision = self.domain, self.domain.query[place], self._precisions[place]
        (distances,) = self._embedder.distances(self._queries[place], self._gallery)
        ranked = (domain.gallery[index] for index in distances.argsort(stable=True).tolist())
        kept = [record for record in ranked if not domain.is_dropped(record, query)]
        score = "no match" if np.isnan(precision) else f"AP {100 * precision:.1f}"
        row = [Tile(read_image(domain, query.path), f"{title}\n{score}")]
        for rank, record in enumerate(kept[:RANKS], start=1):
            correct = record.identity == query.identity
            caption = f"{rank} {'✓' if correct else '✗'}"
            row.append(Tile(read_image(domain, record.path), caption, correct))
        return row
