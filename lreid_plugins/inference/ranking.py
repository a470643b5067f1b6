"""A few queries' ranked matches, with their pictures."""

from lreid_plugins._utils import PathLike, shuffled
from lreid_plugins.data.loading.images import Tile, read_image
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.inference.test_sets import find_domain

QUERIES, RANKS = 5, 10


def ranked_matches(embedder: Embedder, name: str, data_root: PathLike | None) -> list[list[Tile]]:
    domain = find_domain(embedder, name, data_root)
    queries = shuffled(domain.query, "pictures")[:QUERIES]
    features = [embedder.embed_records(domain, records) for records in (queries, domain.gallery)]
    rows = []
    for query, distances in zip(queries, embedder.distances(features[0], features[1]), strict=True):
        ranked = (domain.gallery[index] for index in distances.argsort(stable=True).tolist())
        kept = [r for r in ranked if not domain.is_dropped(r, query)]
        ranks = [rank for rank, r in enumerate(kept, start=1) if r.identity == query.identity]
        precision = sum(n / rank for n, rank in enumerate(ranks, start=1)) / max(1, len(ranks))
        caption = f"query\nAP {100 * precision:.1f}" if ranks else "query\nno match"
        row = [Tile(read_image(domain, query.path), caption)]
        for rank, record in enumerate(kept[:RANKS], start=1):
            correct = record.identity == query.identity
            row.append(
                Tile(read_image(domain, record.path), f"{rank} {'✓' if correct else '✗'}", correct)
            )
        rows.append(row)
    return rows
