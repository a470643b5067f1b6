"""The ten nearest of a million generated vectors, beside FAISS's flat index (faiss-cpu).

The goal is at most 1.2 times its time. Building its index is not counted.
"""

import faiss
import torch
import torch.nn.functional as F
from measuring import measured, timed

from lreid_plugins.inference.nearest import nearest

ROWS, WIDTH = 1_000_000, 512


def main() -> None:
    gallery, queries = torch.randn(ROWS, WIDTH), F.normalize(torch.randn(1000, WIDTH))
    gallery /= gallery.norm(dim=1, keepdim=True)
    print(
        f"{measured(lambda: nearest(queries, gallery, 10, 'cosine'))[2]:.0f} MiB beyond the vectors"
    )
    index = faiss.IndexFlatIP(WIDTH)
    index.add(gallery.numpy())
    for count, turns in ((1, 5), (100, 3), (1000, 1)):
        asked = queries[:count]
        ours = [timed(lambda q=asked: nearest(q, gallery, 10, "cosine")[1]) for _ in range(turns)]
        theirs = [timed(lambda q=asked: index.search(q.numpy(), 10)[1]) for _ in range(turns)]
        same = (ours[0][0].numpy() == theirs[0][0]).mean()
        best = [min(seconds for _, seconds in side) for side in (ours, theirs)]
        print(f"{count} queries: {best[0]:.2f} s, FAISS {best[1]:.2f} s; {same:.2%} of rows alike")


if __name__ == "__main__":
    main()
