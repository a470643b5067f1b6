"""Where a study keeps what."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

from lreid_plugins._utils import PathLike, UserError, digest, expanded
from lreid_plugins._utils.escaping import slug
from lreid_plugins._utils.files import PARTIAL_SUFFIX
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.outputs import FIGURES, TABLES
from lreid_plugins.store.records import Setup, StudyRecord
from lreid_plugins.store.setups import changes, deciding

SHARED = "shared"


class StudyFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = expanded(path)
        self.file = self.path / "study.json"
        self.trials = self.path / "grid.trials"  # No label gives a folder with a dot.

    def record(self) -> StudyRecord:
        return StudyRecord.read(self.file) if self.file.exists() else StudyRecord()

    def run(self, label: str, seed: int) -> Path:
        name = slug(label)
        if name != label or name in (SHARED, FIGURES, TABLES):
            name = f"{name}-{digest(label)[:6]}"
        return self.path / name / f"seed-{seed}"

    def trial(self, setup: Setup, seed: int) -> Path:
        """The stored one that was set up alike, or else a new folder."""
        strategy = slug("+".join(setup.options))
        for run in map(RunFolder, sorted(self.trials.glob(f"{strategy}-*/seed-{seed}"))):
            with suppress(UserError):
                if not changes(run.record(), setup, seed):
                    return run.path
        key = digest(deciding(setup.model_copy(update={"sources": {}})))
        return self.trials / f"{strategy}-{key}" / f"seed-{seed}"

    def first_step(self, key: str) -> Path:
        return self.path / SHARED / f"first-step-{key}.pt"

    def runs(self) -> list[RunFolder]:
        """Whatever runs are here, or two levels down, whether or not a study planned them."""
        as_run = RunFolder(self.path)
        if as_run.exists() or as_run.results.exists():
            return [as_run]
        below = [*self.path.glob("[!.]*/"), *self.path.glob("[!.]*/[!.]*/")]
        return [
            run for run in map(RunFolder, sorted(below)) if run.exists() or run.results.exists()
        ]

    def every_run(self) -> list[RunFolder]:
        """The planned runs and the grid's trials, with all copies that were set aside."""
        places = (self.path.glob("[!.]*/*/"), self.trials.glob("*/*/"))
        runs = map(RunFolder, sorted(chain(*places)))
        return [run for run in runs if run.exists() and run.path.suffix != PARTIAL_SUFFIX]

    def shared_steps(self) -> list[Path]:
        homes = (self, StudyFolder(self.trials))
        return [
            step
            for home in homes
            for step in sorted((home.path / SHARED).glob(home.first_step("*").name))
        ]

    def leftovers(self) -> list[Path]:
        """Files and runs' folders that a killed process left half-written."""
        return sorted(self.path.rglob(f".*{PARTIAL_SUFFIX}"))
