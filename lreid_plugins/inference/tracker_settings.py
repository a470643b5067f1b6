"""A tracker's appearance threshold for a model, in the tracker's own units."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lreid_plugins._utils import PathLike, UserError, shuffled
from lreid_plugins.data.domain import Domain
from lreid_plugins.evaluation.distances import pairwise_distances
from lreid_plugins.evaluation.scoring import numbered
from lreid_plugins.inference.embedder import Embedder
from lreid_plugins.inference.test_sets import find_domain

STRANGERS_PASSING = 0.01
MAX_IMAGES = 1000


class Tracker(NamedTuple):
    lines: str
    """Its BoT-SORT's settings, with places for the graph and the threshold."""
    threshold: Callable[[float], float]
    """From the cosine distance below which two crops are one person."""
    formula: str


TRACKERS = {
    "ultralytics": Tracker(
        "with_reid: True\nmodel: {graph}\nappearance_thresh: {threshold}",
        lambda distance: 1 - distance / 2,
        "1 - DISTANCE / 2",
    ),
    "boxmot": Tracker(
        # It divides a new track's distances by this scale before it applies the threshold.
        "use_embeddings: True\nappearance_thresh: {threshold}\nunconfirmed_emb_scale: 1.0",
        lambda distance: distance,
        "DISTANCE",
    ),
}


def tracker_settings(
    embedder: Embedder, consumer: str, graph: PathLike, domain: Domain | None
) -> str:
    """As lines for its YAML file. Without a domain to measure on, the threshold is a formula."""
    tracker = TRACKERS[consumer]
    if domain is None:
        note = (
            "# No labelled people that the model has not seen are at hand, so DISTANCE, a cosine\n"
            "# distance, is not measured. Export again with --domain and a labelled recording."
        )
        threshold = tracker.formula
    else:
        note = (
            f"# {STRANGERS_PASSING:.0%} of the strangers in one camera of {domain.name} pass this."
        )
        threshold = f"{tracker.threshold(_strangers_distance(embedder, domain)):.4f}"
    return f"{note}\n{tracker.lines.format(graph=graph, threshold=threshold)}"


def domain_to_measure_on(
    embedder: Embedder, source: str | None, data_root: PathLike | None
) -> Domain | None:
    """The one that is named, or else the newest site whose test images are at hand."""
    if source:
        return find_domain(embedder, source, data_root)
    for name in reversed(embedder.sites if embedder.run else []):
        try:
            return find_domain(embedder, name, data_root)
        except UserError:
            continue
    return None


def _strangers_distance(embedder: Embedder, domain: Domain) -> float:
    """A tracker compares crops of one camera, and always by their cosine."""
    records = shuffled(set(domain.test), "tracker")[:MAX_IMAGES]
    features = embedder.embed_records(domain, records)
    people = numbered(record.identity for record in records)
    cameras = numbered(record.camera for record in records)
    pairs = (people[:, None] != people) & (cameras[:, None] == cameras)
    if not pairs.any():
        raise UserError(f"No camera of {domain.name} shows two people. Give another --domain.")
    distances = pairwise_distances(features, features, "cosine").numpy()
    return float(np.quantile(distances[pairs], STRANGERS_PASSING))
