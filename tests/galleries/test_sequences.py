"""Random sequences of a site's commands, some of them killed. Who is erased stays gone."""

import os
import random
import shutil
import sqlite3
from itertools import count
from pathlib import Path

import pytest

import lreid_plugins as lp
from lreid_plugins.galleries import database
from tests import scenes
from tests.galleries.tables import rows_of
from tests.helpers import bench, contents

pytestmark = pytest.mark.slow

CAMERAS = {"door": 1, "hall": 2}


def passage(row):
    """Who it is, by where and when the box lies, whatever the tracker has called them."""
    lane = int(row["box"].split()[0]) // (scenes.WIDTH // scenes.AT_ONCE)
    return row["camera"], (int(row["frame"]) - 1) // scenes.STAY, lane


def kill(command, home, after):
    """Leaves the folder as it was just before the command's so-manieth write, if it had one."""
    writes, connect, replace, unlink = count(1), sqlite3.connect, os.replace, os.unlink

    def before_a_write():
        if next(writes) == after:
            shutil.copytree(home, "as-it-was")

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda sql: sql == "COMMIT" and before_a_write())
        return connection

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", watched)
        patch.setattr(os, "replace", lambda *paths: before_a_write() or replace(*paths))
        patch.setattr(os, "unlink", lambda *path, **more: before_a_write() or unlink(*path, **more))
        bench(*command)
    if Path("as-it-was").exists():
        shutil.rmtree(home)
        shutil.move("as-it-was", home)


class Walk:
    def __init__(self, seed, run, footage):
        self.random, self.footage, self.count = random.Random(seed), footage, 0
        self.home = Path("project")
        shutil.copytree(run, self.home / "run")
        self.erased, self.traces, self.copied = set(), set(), {}
        for camera in CAMERAS:
            self.import_again(camera)

    @property
    def gallery(self):
        return self.home / "g.db"

    def do(self, *command):
        """Most are killed first, and then repeated."""
        if self.random.random() < 0.7:
            kill(command, self.home, self.random.randint(1, 12 if "erase" in command else 4))
        done = bench(*command)
        assert done.exit_code == 0, (command, done.stderr)
        return done

    def fresh(self, name):
        self.count += 1
        return name.format(self.count)

    def site(self):
        """Each passage's rows."""
        found = {}
        for row in rows_of(self.home / "site/manifest.csv"):
            found.setdefault(passage(row), []).append(row)
        return found

    def vectors(self):
        with database.opened(self.gallery) as store:
            query = "SELECT vectors FROM features WHERE track = ?"
            return {str(t.name): store.column(query, [t.id])[0] for t in store.tracks()}

    # The commands.

    def import_again(self, camera=None):
        """With other numbers and other thinning. The gallery then follows."""
        camera, shift = camera or self.random.choice(list(CAMERAS)), self.random.randrange(16)
        rows = [(f, (t + shift) % 16, *box) for f, t, *box in scenes.boxes(CAMERAS[camera])]
        self.do(
            *("data", "import", scenes.write_mot("t.txt", rows), f"--camera={camera}", "--replace"),
            *("--frames", self.footage / f"{camera}.mp4", "--output", self.home / "site"),
            *("--start=2026-05-04T09:00Z", f"--per-track={self.random.randint(2, 4)}"),
        )
        add = "gallery", "add", self.gallery, self.home / "site", "--model", self.home / "run"
        assert bench(*add).exit_code == 0
        self.people()

    def people(self):
        self.do("gallery", "people", self.gallery, "--output", self.home / "people.csv")

    def review(self):
        self.do("gallery", "review", self.gallery, "--output", self.home / self.fresh("{}.html"))

    def search(self):
        query = self.home / "site" / self.random.choice(list(self.site().values()))[0]["path"]
        among = self.random.choice([self.gallery, self.home / "site"])
        picture = self.home / self.fresh("{}.png")
        assert bench("search", self.home / "run", query, among, "--picture", picture).exit_code == 0

    def embed(self):
        lp.embed(self.home / "run", self.home / "site", self.home / self.fresh("{}.npz"))

    def move(self):
        self.home = Path(shutil.move(self.home, self.fresh("moved{}")))

    def copy(self):
        self.copied[self.home] = contents(self.home)
        self.home = Path(shutil.copytree(self.home, self.fresh("copy{}")))

    def erase(self):
        site, vectors = self.site(), self.vectors()
        who = self.random.choice(sorted(site))
        name = "/".join(site[who][0][column] for column in ("camera", "recording", "tracklet"))
        files = contents(self.home / "site/crops")
        theirs = {(self.home / "site" / row["path"]).read_bytes() for row in site[who]}
        self.traces |= {*theirs, vectors.pop(name)[:48]}
        self.erased.add(who)

        command = "gallery", "erase", self.gallery, "--track", name
        named = bench(*command).stdout
        self.do(*command, "--yes")
        assert all(file.name in named for file in self.home.glob("*.npz"))
        assert not [*self.home.glob("*.html*"), *self.home.glob("*.png"), *self.home.glob(".*.*")]
        assert self.vectors() == vectors
        left = {path: content for path, content in files.items() if content not in theirs}
        assert contents(self.home / "site/crops") == left

    def check(self):
        assert len(self.site()) == len(self.vectors()) == 32 - len(self.erased)
        assert not self.erased & self.site().keys()
        assert len(rows_of(self.home / "people.csv")) == 32 - len(self.erased)
        for path, content in contents(self.home).items():
            assert str(path).endswith(".npz") or not any(t in content for t in self.traces), path
        for folder, files in self.copied.items():
            assert contents(folder) == files


@pytest.mark.parametrize("seed", range(3))
def test_after_any_sequence_the_erased_are_gone_and_the_others_unchanged(seed, model, imported):
    walk = Walk(seed, model.source, imported)
    commands = [walk.erase] * 4 + [walk.import_again, walk.review] * 2
    commands += [walk.search, walk.embed, walk.move, walk.copy, walk.people]
    for command in walk.random.sample(commands, len(commands)):
        command()
        walk.check()
