"""Where a run keeps what, and the operations on the folder as a whole."""

import csv
import io
import logging
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from glob import escape
from itertools import product
from pathlib import Path
from typing import Any

import filelock

from lreid_plugins._utils import PathLike, UserError, digest, expanded, write_bytes
from lreid_plugins._utils.escaping import csv_text, slug
from lreid_plugins._utils.files import PARTIAL_SUFFIX, NewerFormatError
from lreid_plugins.store import migrate
from lreid_plugins.store.ledger import LedgerFile
from lreid_plugins.store.records import RunRecord
from lreid_plugins.store.staging import RUN_FILE

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = expanded(path)
        self.results = self.path / "results.json"
        self.engines = self.path / "engines"
        self.tensorboard = self.path / "tensorboard"
        self.ledger = LedgerFile(self.path / "reports.json")
        self.loggers = self.path / "loggers.json"
        self.losses = self.path / "losses.csv"

    def exists(self) -> bool:
        return (self.path / RUN_FILE).is_file()

    def record(self) -> RunRecord:
        if not self.exists():
            raise UserError(f"{self.path} is not a run: it has no {RUN_FILE}. Check the path.")
        return RunRecord.read(self.path / RUN_FILE)

    def write_record(self, record: RunRecord) -> None:
        record.write(self.path / RUN_FILE)

    def write_losses(self, history: Sequence[tuple[int, int, int, str, float]]) -> None:
        text, rows = io.StringIO(), [(*row[:3], csv_text(row[3]), row[4]) for row in history]
        csv.writer(text).writerows([("step", "epoch", "iteration", "loss", "value"), *rows])
        write_bytes(self.losses, text.getvalue().encode())

    def read_losses(self, steps: int) -> list[tuple[int, int, int, str, float]]:
        """Of the first so many steps."""
        text = self.losses.read_text("utf-8", "replace") if self.losses.exists() else "\n"
        try:
            if not text.endswith("\n"):
                raise ValueError("its last row is cut")
            rows = list(csv.reader(io.StringIO(text)))[1:]
            history = [(int(r[0]), int(r[1]), int(r[2]), r[3], float(r[4])) for r in rows]
        except (ValueError, IndexError, csv.Error) as error:
            raise UserError(
                f"{self.losses} is damaged ({error}). Restore it, or delete it to go on without."
            ) from error
        return [row for row in history if row[0] <= steps]

    # A domain's name may be any text, so its files are named by a digest of it.

    def split(self, domain: str) -> Path:
        return self.path / "splits" / f"{digest(domain)}.json"

    def sample(self, step: int, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-step-{step}.safetensors"

    def precisions(self, step: int, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-precisions-{step}.safetensors"

    def gallery(self, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-gallery.safetensors"

    def descriptors(self, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-descriptors.safetensors"

    def domain_state(self, domain: str, method: str) -> Path:
        return self.path / "domains" / f"{digest(domain)}-{slug(method)}.safetensors"

    def files_of(self, domain: str, steps: int) -> list[Path]:
        """All that a run of so many steps may keep of a domain."""
        kinds = product((self.sample, self.precisions), range(steps + 1))
        return [
            self.split(domain),
            self.gallery(domain),
            self.descriptors(domain),
            *(kind(step, domain) for kind, step in kinds),
        ]

    def purge_mark(self, domain: str) -> Path:
        """It exists while the domain is being purged. Being empty, it needs no room on a disk."""
        return self.path / f"purging-{digest(domain)}"

    def half_purged(self) -> list[str]:
        if not any(self.path.glob("purging-*")):
            return []
        return [name for name in self.record().setup.domains if self.purge_mark(name).exists()]

    def check_whole(self) -> None:
        if names := self.half_purged():
            flags = [f"--visit={name}" for name in names]
            raise UserError(
                f"A purge of {self.path} has not finished. Finish it: "
                + shlex.join(["lreid-bench", "purge", str(self.path), *flags])
            )

    def _contents(self) -> list[Path]:
        """The files and folders that make up the run."""
        folders = ("checkpoints", "splits", "features", "domains", "engines", "tensorboard")
        return [self.path / RUN_FILE, self.results, self.losses, *(self.path / f for f in folders)]

    def owns(self, path: Path) -> bool:
        """Whether the path is, or could become, one of the run's own files."""
        places = (*self._contents(), self.ledger.path, self.loggers)
        return any(path.resolve().is_relative_to(place.resolve()) for place in places)

    def copy_into(self, target: Path) -> None:
        """Without reports, which may show sites that the copy drops, and without permissions."""
        for place in self._contents():
            for file in [place] if place.is_file() else place.rglob("[!.]*"):
                if file.is_file():
                    copy = target / file.relative_to(self.path)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)

    def model(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}.pt"

    def branch_point(self, step: int) -> Path:
        """What training needs after a step beside its model, if it needs anything."""
        return self.path / "checkpoints" / f"branch-{step}.pt"

    def branch_points(self) -> list[Path]:
        return self._checkpoints(r"branch-\d+")

    def upgrade(self, step: int) -> Path:
        """The map from the features of the step before."""
        return self.path / "checkpoints" / f"upgrade-{step}.safetensors"

    def of_step(self, step: int) -> list[Path]:
        return [self.model(step), self.branch_point(step), self.upgrade(step)]

    def saved_steps(self) -> list[int]:
        return sorted(int(path.stem[5:]) for path in self._checkpoints(r"step-\d+"))

    @property
    def start(self) -> Path:
        """The network as it was built, until the trainer has saved step 0."""
        return self.path / "checkpoints" / "start.pt"

    def resume_point(self, steps: int, epochs: int) -> Path:
        return self.path / "checkpoints" / f"resume-{steps:04}-{epochs:05}.pt"

    def resume_points(self) -> list[Path]:
        """Newest first."""
        return sorted(self._checkpoints(r"resume-\d+-\d+"), reverse=True)

    def _checkpoints(self, name: str) -> list[Path]:
        """A user's copy, such as `step-1 (copy).pt`, is none of them."""
        return [path for path in self.start.parent.glob("*.pt") if re.fullmatch(name, path.stem)]

    def newest_state(self) -> dict[str, Any] | None:
        """The newest checkpoint that opens; None if training has not begun."""
        from lreid_plugins.store.checkpoint import read_checkpoint  # Results need no torch.

        errors = []
        for path in self.resume_points():
            try:
                state = read_checkpoint(path)
            except NewerFormatError:
                raise
            except UserError as error:
                errors.append(str(error))
                continue
            if errors:
                log.warning("%s Falling back to %s.", " ".join(errors), path.name)
            return state
        if self.start.exists():
            return None
        causes = " ".join(errors) or "Its resume checkpoints are gone."
        raise UserError(f"{self.path} cannot go on. {causes} Restore one from a copy.")

    def prune(self, newest: Path, keep: int, extended_after: int) -> None:
        """Keep `newest` and those just before it, and the point that an extension began from."""
        kept = [path for path in self.resume_points() if path <= newest][:keep]
        if extended_after:
            kept.append(self.resume_point(extended_after, 0))
        for path in {*self.resume_points(), self.start} - set(kept):
            path.unlink(missing_ok=True)

    def set_aside(self) -> Path:
        """Keep a run of a plugin that has since been edited, where no report finds it."""
        with self.locked():
            return self.path.rename(self.path.parent / f".edited-{self.path.name}-{time.time_ns()}")

    def copies_set_aside(self) -> list["RunFolder"]:
        path = self.path.resolve()
        return [
            RunFolder(copy) for copy in sorted(path.parent.glob(f".edited-{escape(path.name)}-*"))
        ]

    def leftovers(self) -> list[Path]:
        """What a killed process left: half-written files, and splits that it never recorded."""
        partial = [path for path in self.path.rglob(f".*{PARTIAL_SUFFIX}") if path.is_file()]
        splits = self.split("").parent.glob("[0-9a-f]" * 16 + ".json")
        unrecorded = set(splits) - set(map(self.split, self.record().setup.domains))
        return [*partial, *sorted(unrecorded), *migrate.kept_searches(self.path)]

    def tidy(self) -> None:
        """Remove the leftovers, unless a process is at work here or the run is read-only."""
        if self.leftovers():
            with suppress(UserError), self.locked():
                pass

    @contextmanager
    def locked(self, only_reading: bool = False) -> Iterator[None]:
        """The system drops this lock with the process, however that ends.

        With `only_reading`, a folder that cannot be written to needs none.
        """
        self.record()
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise UserError(f"Another process is working on {self.path}. Wait for it.") from error
        except OSError as error:
            if not only_reading:
                raise UserError(f"Cannot write into {self.path}: {error.strerror}.") from error
        try:
            if lock.is_locked:
                for leftover in self.leftovers():
                    leftover.unlink()
            yield
        finally:
            lock.release()
