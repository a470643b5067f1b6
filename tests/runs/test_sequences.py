"""Random sequences of commands on tiny sites. Each is right, or refused as unsound."""

import json
import random

import numpy as np
import pytest

import lreid_plugins as lp
from tests import scenes
from tests.helpers import bench, leaks, people_table

pytestmark = pytest.mark.slow

LABELLED = ("plaza", "depot", "night", "campus")


class Walk:
    """Keeps its own account of what has happened, from which it knows what is sound."""

    def __init__(self, seed, strategy, tiny, sites):
        self.random, self.sites, self.strategy = random.Random(seed), sites, strategy
        self.run, self.count = "run", 0
        self.steps, self.purged = ["plaza"], set()
        self.files = {}
        """Each file of vectors, with the steps that its model had learned."""
        self.links_fit, self.imports = False, -1
        for camera in (1, 2):
            scenes.write_frames(f"frames{camera}", camera)
            assert self.import_camera(camera).exit_code == 0
        self.imports = 0
        lp.run(strategy, **tiny | {"domains": [sites / "plaza"], "unseen": []}, output=self.run)

    def fresh(self, name):
        self.count += 1
        return name.format(self.count)

    def expect(self, is_sound, *command):
        done = bench(*command)
        assert done.exit_code == (0 if is_sound else 2), (command, self.steps, done.stderr)
        return is_sound and done

    def import_camera(self, camera, *flags):
        """Camera 2 is tracked anew each time: with other ids, and boxes a pixel further on."""
        shift = self.imports + 1 if camera == 2 else 0
        rows = [
            (f, (t + shift) % 16, x, y + shift, *size) for f, t, x, y, *size in scenes.boxes(camera)
        ]
        where = (
            "--frames",
            f"frames{camera}",
            f"--camera=c{camera}",
            "--output=site",
            "--per-track=3",
        )
        return bench("data", "import", scenes.write_mot("t.txt", rows), *where, *flags)

    # The commands.

    def import_again(self):
        is_asked = self.random.random() < 0.7
        assert self.import_camera(2, *["--replace"] * is_asked).exit_code == (0 if is_asked else 2)
        if is_asked:
            self.imports, self.links_fit = self.imports + 1, False

    def link(self):
        people_table(self.run, "site", "links.csv")
        self.links_fit = True

    def extend(self, branch=False):
        step = self.random.randint(1, len(self.steps)) if branch else len(self.steps)
        kept = self.steps[:step]
        name = self.random.choice([*LABELLED, "site", "links"])
        flags = ["--step", step, "--output", self.fresh("branch{}")] if branch else []
        flags += [f"--set={self.strategy}.width={self.random.randint(4, 12)}"]
        if name in LABELLED:
            # Under a name that the run has, all of its images are known.
            is_sound, source = name not in kept, self.sites / name
            if name in kept and name in self.purged:
                return
        else:
            is_sound = name == "site" or bool(self.links_fit)
            name, source = self.fresh(name + "{}"), {"site": "site", "links": "links.csv"}[name]
            source = f"{name}={source}"
        if self.expect(is_sound, "extend", self.run, "--domain", source, *flags):
            self.purged &= set(kept)
            self.steps, self.run = [*kept, name], flags[3] if branch else self.run

    def branch(self):
        self.extend(branch=True)

    def purge(self):
        name = self.random.choice(self.steps)
        # All that comes from the track site shares the crops of camera 1.
        together = [name] if name in LABELLED else [n for n in self.steps if n not in LABELLED]
        if name not in self.purged and set(together) - self.purged - {name}:
            self.expect(False, "purge", self.run, "--domain", name)
        self.expect(True, "purge", self.run, *(f"--domain={each}" for each in together))
        self.purged |= set(together)

    def embed(self):
        file = self.fresh("vectors{}.npz")
        self.expect(True, "embed", self.run, self.sites / "campus/0003", "--output", file)
        self.files[file] = (self.run, list(self.steps))

    def upgrade(self):
        for old in self.random.sample(list(self.files), min(1, len(self.files))):
            file = self.fresh("vectors{}.npz")
            if self.is_of_this_run(old):
                self.expect(True, "upgrade", self.run, old, "--output", file)
                self.files[file] = (self.run, list(self.steps))

    def is_of_this_run(self, file):
        return self.files[file][0] == self.run

    # What holds after each of them.

    def check(self):
        assert leaks(self.run) == set()
        result = lp.load_result(self.run)
        assert result.seen == self.steps
        step = self.random.randint(1, len(self.steps))
        embedder = lp.Embedder(self.run, step)
        for name in set(self.steps) & set(LABELLED) - self.purged:
            (found,) = lp.evaluate(embedder, name)
            assert found.models[0].scores["mAP"] == pytest.approx(result.matrix.score(step, name))
        if self.strategy == "scatter":  # A network that trains can only be followed roughly.
            self.check_searches()

    def check_searches(self):
        query, images = self.sites / "campus/0003/c2/1.png", self.sites / "campus/0003"

        def distances(gallery):
            done = bench("search", self.run, query, gallery, "--json")
            if done.exit_code:
                assert (done.exit_code, self.is_of_this_run(gallery)) == (2, False), done.stderr
                return None
            return {
                m["path"]: m["distance"] for m in json.loads(done.stdout)["queries"][0]["matches"]
            }

        found = [distances(gallery) for gallery in list(self.files)[-2:]]
        cold = distances(images)
        for stored in filter(None, found):
            np.testing.assert_allclose(
                [stored[path] for path in cold], list(cold.values()), atol=0.02
            )


@pytest.mark.parametrize(
    ("seed", "strategy"), [*((seed, "scatter") for seed in range(4)), (4, "keel")]
)
def test_any_sequence_of_commands_is_right_or_refused(seed, strategy, tiny, sites):
    walk = Walk(seed, strategy, tiny, sites)
    commands = [walk.extend] * 3 + [walk.purge, walk.embed] * 2
    commands += [walk.branch, walk.import_again, walk.link, walk.upgrade]
    walk.link()
    for command in walk.random.sample(commands, len(commands)):
        command()
        walk.check()
