"""How alike two of a day's tracks must be to count as one person.

Everything is in the unit of `sightings.likeness`. The constants were chosen on the validation
scenes of benchmarks/people.py.
"""

import numpy as np
from numpy.typing import NDArray

from lreid_plugins.tracks.sightings import Floats, Sightings, deviations, likeness

THRESHOLD, USUAL_TRACKS, RISE = 2.65, 500, 0.3
"""Among more tracks, the most alike stranger is more alike."""
FEW_TRACKS, LEAST_TRACKS = 100, 65
"""Among few, a person's own tracks are much of what they deviate from, which lowers each score."""
STRICTNESS, USUAL_COHERENCE, LEAST_STRICTNESS = 4.0, 0.67, -0.15
"""Where the model makes one person's tracks more alike, a link can be asked for more."""
USUAL_LEAD, SHARE_OF_LEAD = 6.0, 0.5
"""A strong model gives a true match more likeness than that, and a look-alike more as well."""
MOMENT = 3.0
"""Seconds between two tracks that still count as one moment, since clocks differ a little."""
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


class Thresholds:
    """For these `sightings` and their `appearance`, judged from a sample of them."""

    def __init__(self, sightings: Sightings, appearance: Floats) -> None:
        cameras, self._times = sightings.cameras, sightings.times
        self._tracks = len(cameras)
        self._sample = np.arange(0, self._tracks, self._tracks // SAMPLE + 1)
        self._cosines = appearance[self._sample] @ appearance.T
        self._same_camera = cameras[self._sample, None] == cameras
        self._deviations = deviations(appearance, appearance)
        self._allowance = self._strictness() - FEW_TRACKS / max(self._tracks, LEAST_TRACKS)

    def within_the_day(self) -> float:
        """Someone is always the most alike, also on a day when nobody is seen twice.

        So the rarer clear matches are, the more is asked of a link: the odds that any two tracks
        show one person have fallen by that factor. They are counted before anything is joined,
        since wrong links would otherwise lower the threshold for more of them.
        """
        rise = RISE * float(np.log(max(self._tracks, LEAST_TRACKS) / USUAL_TRACKS))
        usual = THRESHOLD + rise + self._allowance
        matches = PRIOR_MATCHES / self._tracks + self._matches_above(usual + CLEAR)
        rarity = max(0.0, float(np.log(USUAL_MATCHES / matches)))
        return usual + rarity

    def recognition(self, known_people: int) -> float:
        """For one of the people who are known from other days."""
        among_known = RISE_WITH_KNOWN * float(np.log(max(known_people, 2) / USUAL_KNOWN))
        return RECOGNISED + self._allowance + among_known

    def _strictness(self) -> float:
        """What the model's quality adds to a threshold."""
        same_view = self._same_camera | self._at_one_moment()
        nearest_in_another_view = np.where(same_view, -1, self._cosines).max(1)
        coherence = float(np.quantile(nearest_in_another_view, 0.75))
        strictness = max(STRICTNESS * (coherence - USUAL_COHERENCE), LEAST_STRICTNESS)
        deviation = self._deviations[self._sample].mean()
        lead = float(likeness(np.array(coherence), deviation, deviation))
        return strictness + SHARE_OF_LEAD * max(lead - USUAL_LEAD, 0)

    def _at_one_moment(self) -> NDArray[np.bool_]:
        """Cameras that overlap show one pose twice, which says little of the model's quality."""
        starts, ends = self._times.T
        own_starts, own_ends = starts[self._sample, None], ends[self._sample, None]
        return (own_starts <= ends + MOMENT) & (starts <= own_ends + MOMENT)

    def _matches_above(self, least: float) -> float:
        """How many other tracks are that alike to a track, on average."""
        sample = self._sample
        scores = likeness(self._cosines, self._deviations[sample, None], self._deviations)
        scores -= SAME_CAMERA * self._same_camera
        scores[np.arange(len(sample)), sample] = -np.inf
        return float((scores > least).sum() / len(sample))
