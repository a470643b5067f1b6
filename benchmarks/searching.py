"""The ten nearest of a million generated vectors, beside FAISS's flat index (faiss-cpu).

The goal is at most 1.2 times its time. FAISS is timed twice: on an index that is ready, and from
the same raw vectors as ours, which it normalises in place and searches without building an index.
"""

from functools import partial

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from measuring import measured, timed

from lreid_plugins.galleries.nearest import nearest

ROWS, WIDTH, TOP = 1_000_000, 512, 10


def from_raw_vectors(queries: np.ndarray, gallery: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    faiss.normalize_L2(gallery)
    return faiss.knn(queries, gallery, TOP, faiss.METRIC_INNER_PRODUCT)


def main() -> None:
    gallery, queries = torch.randn(ROWS, WIDTH), F.normalize(torch.randn(1000, WIDTH))
    gallery /= gallery.norm(dim=1, keepdim=True)
    memory = measured(partial(nearest, queries, gallery, TOP, "cosine"))[2]
    print(f"{memory:.0f} MiB beyond the vectors")
    index = faiss.IndexFlatIP(WIDTH)
    index.add(gallery.numpy())
    for count, turns in ((1, 5), (100, 3), (1000, 1)):
        asked = queries[:count]
        sides = {
            "ours": partial(nearest, asked, gallery, TOP, "cosine"),
            "ready index": partial(index.search, asked.numpy(), TOP),
            "raw vectors": partial(from_raw_vectors, asked.numpy(), gallery.numpy()),
        }
        runs = {name: [timed(side) for _ in range(turns)] for name, side in sides.items()}
        same = (runs["ours"][0][0][1].numpy() == runs["ready index"][0][0][1]).mean()
        best = (f"{name} {min(seconds for _, seconds in own):.2f} s" for name, own in runs.items())
        print(f"{count} queries: {', '.join(best)}; {same:.2%} of rows alike")


if __name__ == "__main__":
    main()
