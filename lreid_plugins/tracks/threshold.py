"""How alike two of a day's tracks must be to count as one person.

Everything is in the unit of `sightings.likeness`. The constants were chosen on the validation
scenes of benchmarks/people.py.
"""

from typing import NamedTuple

import numpy as np

from lreid_plugins.tracks.sightings import Floats, Indices, deviations, likeness, likenesses

THRESHOLD, USUAL_TRACKS, RISE = 2.65, 500, 0.3
"""Among more tracks, the most alike stranger is more alike."""
FEW_TRACKS, LEAST_TRACKS = 100, 65
"""Among few, a person's own tracks are much of what they deviate from, which lowers each score."""
STRICTNESS, USUAL_COHERENCE, LEAST_STRICTNESS = 4.0, 0.69, -0.15
"""Where the model makes one person's tracks more alike, a link can be asked for more."""
USUAL_LEAD, SHARE_OF_LEAD = 6.2, 0.5
"""A strong model gives a true match more likeness than that, and a look-alike more as well."""
SAME_CAMERA = 1.2
"""It is taken off two tracks of one camera, whose light and angle make strangers alike too."""
CLEAR = 1.0
"""A likeness so far above the threshold is seldom a stranger's."""
USUAL_MATCHES = 3.0
"""A track's clear matches, on average, where people pass several cameras."""
PRIOR_MATCHES = 20
"""So many are added to a day's own, since a few tracks cannot show that matches are rare."""
RECOGNISED, USUAL_KNOWN, RISE_WITH_KNOWN = 3.6, 8, 0.45
"""Each known person is one more whom a visitor may be like. At most about 2% of tracks pass."""
SAMPLE = 256


class Thresholds(NamedTuple):
    within_the_day: float
    recognition: float
    """For one of the people who are known from other days."""


def thresholds_of(appearance: Floats, cameras: Indices, known_people: int = 0) -> Thresholds:
    """Someone is always the most alike, also on a day when nobody is seen twice.

    So the rarer clear matches are, the more is asked of a link: the odds that any two tracks show
    one person have fallen by that factor. They are counted before anything is joined, since
    wrong links would otherwise lower the threshold for more of them.
    """
    allowance = _allowance(appearance, cameras)
    rise = RISE * float(np.log(max(len(cameras), LEAST_TRACKS) / USUAL_TRACKS))
    usual = THRESHOLD + rise + allowance
    matches = PRIOR_MATCHES / len(cameras) + _matches_above(usual + CLEAR, appearance, cameras)
    rarity = max(0.0, float(np.log(USUAL_MATCHES / matches)))
    among_known = RISE_WITH_KNOWN * float(np.log(max(known_people, 2) / USUAL_KNOWN))
    return Thresholds(usual + rarity, RECOGNISED + allowance + among_known)


def _allowance(appearance: Floats, cameras: Indices) -> float:
    """What the model's quality adds to a threshold, less what a small day takes off."""
    some = _sample(len(cameras))
    cosines = appearance[some] @ appearance.T
    nearest_in_another_camera = np.where(cameras[some, None] == cameras, -1, cosines).max(1)
    coherence = float(np.quantile(nearest_in_another_camera, 0.75))
    strictness = max(STRICTNESS * (coherence - USUAL_COHERENCE), LEAST_STRICTNESS)
    deviation = deviations(appearance[some], appearance).mean()
    lead = float(likeness(np.array(coherence), deviation, deviation))
    strictness += SHARE_OF_LEAD * max(lead - USUAL_LEAD, 0)
    return strictness - FEW_TRACKS / max(len(cameras), LEAST_TRACKS)


def _matches_above(least: float, appearance: Floats, cameras: Indices) -> float:
    """How many other tracks are that alike to a track, on average."""
    some = _sample(len(cameras))
    scores = likenesses(appearance[some], appearance, appearance)
    scores -= SAME_CAMERA * (cameras[some, None] == cameras)
    scores[np.arange(len(some)), some] = -np.inf
    return float((scores > least).sum() / len(some))


def _sample(tracks: int) -> Indices:
    return np.arange(0, tracks, tracks // SAMPLE + 1)
