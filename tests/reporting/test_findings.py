"""The manual's intervals over identities, against the stored scores and the normal interval."""

import json
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import lreid_plugins as lp
from tests.helpers import REPOSITORY

FINDINGS = runpy.run_path(str(REPOSITORY / "benchmarks/findings.py"))


@pytest.mark.parametrize("name", ["seen", "delta", "unseen"])
def test_draws_of_people_centre_on_the_stored_score(name):
    result = lp.load_result(REPOSITORY / "benchmarks/compact/sft/seed-0")
    draws = FINDINGS["resampled"](result, name)
    assert draws.mean() == pytest.approx(100 * result.summary["mAP"][name], abs=0.15)


def test_the_interval_is_that_of_each_persons_difference(tmp_path):
    generator = np.random.default_rng(0)
    # People differ far more than the methods do, so an unpaired interval would be much wider.
    base, gains = generator.integers(100, 800, 400), generator.integers(0, 100, 400)

    def run(name, thousandths):
        (folder := tmp_path / name).mkdir()
        people = {"queries": [1] * 400, "thousandths": [thousandths.tolist()]}
        (folder / "people.json").write_text(json.dumps({"site": people}))
        summary = {"mAP": {"seen": thousandths.mean() / 1000}}
        return {0: SimpleNamespace(folder=folder, seen=["site"], summary=summary)}

    seeds, gap, interval = FINDINGS["difference"](run("a", base + gains), run("b", base), ("seen",))
    centre, half = gains.mean() / 10, 1.96 * gains.std() / 10 / 400**0.5
    assert (seeds, gap.value) == (1, pytest.approx(centre))
    bounds = [float(bound) for bound in interval.split(" to ")]
    assert bounds == pytest.approx([centre - half, centre + half], abs=0.08)
