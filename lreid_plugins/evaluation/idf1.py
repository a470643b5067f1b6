"""IDF1 (Ristani et al., 2016) on true boxes."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from lreid_plugins.evaluation.scoring import numbered


def idf1(truth: Sequence[Hashable], given: Sequence[Hashable], boxes: Sequence[int]) -> float:
    """The share of boxes that the best one-to-one match of true and given ids gets right.

    The three have one entry for each track.
    """
    shared = sparse.coo_array((np.asarray(boxes), (numbered(truth), numbered(given)))).tocsr()
    # Each true id may stay unmatched, by a column of its own. Every choice gets 1 added, since
    # the solver takes 0 for no edge.
    shared.data += 1
    edges = sparse.hstack([shared, sparse.eye_array(shared.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(edges, maximize=True)
    return float(edges[rows, columns].sum() - len(rows)) / sum(boxes)
