"""Which recordings show the same people at all.

Among strangers, someone's best match is about as far ahead of the second as the second is of the
third, times two; and so on down. A true match is further ahead than that. So the ratio of the first
gap to the later ones is about 1 between recordings that share nobody (Weissman, 1978).
"""

import numpy as np

from lreid_plugins.tracks.sightings import Floats, Indices, members_of

GAPS = 6
MOST_ASKING = 200
"""Of one recording's people."""
NOBODY, MANY = 1.2, 1.35
"""The ratios, with their standard error added, between which doubt falls from 1 to 0."""


def doubts(people: Floats, recordings: Indices, asking: Indices) -> Floats:
    """Recordings × recordings: 1 where two seem to share nobody, and 0 where they share many.

    Args:
        people: a unit vector for each person within each recording.
        recordings: each one's recording.
        asking: the recordings that are compared with all. Too few people raise no doubt.
    """
    members = members_of(recordings)
    rows = np.concatenate([members[recording][:MOST_ASKING] for recording in asking])
    queries, homes, count = people[rows], recordings[rows], len(members)
    first, later, tried = (np.zeros((count, count), np.float32) for _ in range(3))
    for recording, theirs in enumerate(members):
        if len(theirs) > 2 * GAPS:
            likeness = np.partition(queries @ people[theirs].T, -GAPS - 1)[:, -GAPS - 1 :]
            best = np.arctanh(np.sort(likeness)[:, ::-1].clip(-0.999, 0.999))
            gaps = -np.diff(best) * np.arange(1, GAPS + 1)
            first[recording] = np.bincount(homes, gaps[:, 0], count)
            later[recording] = np.bincount(homes, gaps[:, 1:].mean(1), count)
            tried[recording] = np.bincount(homes, minlength=count)
    ratios = (first + first.T) / (later + later.T).clip(1e-6)
    errors = 1 / np.sqrt((tried + tried.T).clip(1e-6))
    found = ((MANY - ratios - errors) / (MANY - NOBODY)).clip(0, 1)
    np.fill_diagonal(found, 0)
    return found
