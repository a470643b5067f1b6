"""Ranked matches with their pictures. They show people, so they are only made on request."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from lreid_plugins._utils.files import PathLike
from lreid_plugins._utils.hashing import shuffled
from lreid_plugins.data.loading.images import read_image
from lreid_plugins.inference.assessment import find_domain
from lreid_plugins.inference.embedder import Embedder

QUERIES, RANKS = 5, 10
FRAMES = {None: "#999999", True: "#0072B2", False: "#D55E00"}


class Tile(NamedTuple):
    image: Image.Image
    caption: str
    correct: bool | None = None


def contact_sheet(rows: Sequence[Sequence[Tile]]) -> Figure:
    """A query and its matches in each row."""
    columns = max(map(len, rows))
    figure = Figure((max(4.5, 0.85 * columns), 1.75 * len(rows) + 0.3), layout="constrained")
    for axes, row in zip(figure.subplots(len(rows), columns, squeeze=False), rows, strict=True):
        for axis in axes[len(row) :]:
            axis.remove()
        for axis, tile in zip(axes, row, strict=False):
            axis.imshow(tile.image.resize((96, 192)))
            axis.set(xticks=[], yticks=[])
            axis.set_title(tile.caption, size=9)
            axis.spines[:].set(visible=True, color=FRAMES[tile.correct], linewidth=3)
    return figure


def ranked_matches(embedder: Embedder, name: str, data_root: PathLike | None) -> Figure:
    domain = find_domain(embedder.run, name, data_root)
    queries = shuffled(domain.query, "pictures")[:QUERIES]
    features = [embedder.embed_records(domain, records) for records in (queries, domain.gallery)]
    rows = []
    for query, distances in zip(queries, embedder.distances(features[0], features[1]), strict=True):
        ranked = (domain.gallery[index] for index in distances.argsort(stable=True).tolist())
        kept = [r for r in ranked if not r.is_dropped_for(query, domain.cross_camera)][:RANKS]
        row = [Tile(read_image(domain, query.path), "query")]
        for rank, record in enumerate(kept, start=1):
            correct = record.identity == query.identity
            row.append(
                Tile(read_image(domain, record.path), f"{rank} {'✓' if correct else '✗'}", correct)
            )
        rows.append(row)
    return contact_sheet(rows)
