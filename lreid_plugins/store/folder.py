"""Where a run keeps what, and the operations on the folder as a whole."""

import logging
import platform
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import psutil
import torch

import lreid_plugins
from lreid_plugins._utils.errors import TrainingError, UserError
from lreid_plugins._utils.files import (
    PARTIAL_SUFFIX,
    NewerFormatError,
    PathLike,
    read_json,
    write_json,
)
from lreid_plugins._utils.hashing import digest
from lreid_plugins.runs.plan import Plan
from lreid_plugins.store.splits import write_split
from lreid_plugins.training.checkpoint import read_checkpoint, write_checkpoint

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST = "run.json"
LIBRARIES = ("torch", "torchvision", "torchreid", "avalanche-lib", "numpy", "pillow")


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "versions": {
            "lreid_plugins": lreid_plugins.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in LIBRARIES},
        },
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{psutil.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}",
        "threads": torch.get_num_threads(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }


def is_free(path: Path) -> bool:
    if not path.exists():
        return True
    return path.is_dir() and all(child.name.endswith(PARTIAL_SUFFIX) for child in path.iterdir())


def check_free(path: Path) -> None:
    if not is_free(path):
        advice = ", or pass --resume to go on with it" if (path / MANIFEST).exists() else ""
        raise UserError(f"{path} already exists and is never overwritten. Choose another{advice}.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden folder that becomes `path` once it is complete."""
    check_free(path)
    # An empty folder that is already there may be a mount point, which cannot be replaced.
    in_place = path.exists()
    stage = (path if in_place else path.parent) / f".{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    try:
        stage.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Choose another.") from error
    try:
        yield stage
        check_free(path)
        if in_place:
            for child in sorted(stage.iterdir(), key=lambda child: child.name == MANIFEST):
                child.rename(path / child.name)
        else:
            stage.rename(path)
    except OSError as error:
        raise TrainingError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.results = self.path / "results.json"
        self.searches = self.path / "searches"
        self.losses = self.path / "losses.csv"

    @classmethod
    def create(cls, path: Path, plan: Plan, device: torch.device) -> "RunFolder":
        """The folder appears whole, so it can be resumed as soon as it exists."""
        plan.check_methods_fit()
        with staged(path) as stage:
            folder = cls(stage)
            for checked in (*plan.data.seen, *plan.data.unseen):
                write_split(folder.split(checked.domain.name), checked, plan.data.root, path)
            write_checkpoint(folder.start, {"model": plan.model().state_dict()})
            folder.write_manifest(
                {
                    "strategy": plan.strategy,
                    "label": plan.label,
                    "seed": plan.seed,
                    "seen": [checked.domain.name for checked in plan.data.seen],
                    "unseen": [checked.domain.name for checked in plan.data.unseen],
                    "joint": any(method.joint for method in plan.methods),
                    "own_network": [
                        method.name
                        for method in plan.methods
                        if {"network", "test-feature"} & set(method.replaces)
                    ],
                    "setup": plan.setup(),
                    "data_root": plan.data.root and str(plan.data.root),
                    "plugin_files": [str(file) for file in plan.registry.plugin_files],
                    "extended_after": 0,
                    "purged": [],
                    "environment": environment(device),
                }
            )
        return cls(path)

    def manifest(self) -> dict[str, Any]:
        if not (self.path / MANIFEST).is_file():
            raise UserError(f"{self.path} is not a run: it has no {MANIFEST}. Check the path.")
        return read_json(self.path / MANIFEST, "format", FORMAT)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_json(self.path / MANIFEST, {"format": FORMAT, **manifest})

    # A domain's name may be any text, so its files are named by a digest of it.

    def split(self, domain: str) -> Path:
        return self.path / "splits" / f"{digest(domain)}.json"

    def sample(self, step: int, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-step-{step}.safetensors"

    def precisions(self, step: int, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-precisions-{step}.safetensors"

    def gallery(self, domain: str) -> Path:
        return self.path / "features" / f"{digest(domain)}-gallery.safetensors"

    def files_of(self, domain: str) -> list[Path]:
        return sorted(self.path.glob(f"*/{digest(domain)}*"))

    def model(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}.pt"

    def saved_steps(self) -> list[int]:
        saved = [int(path.stem[5:]) for path in self.path.glob("checkpoints/step-[0-9]*.pt")]
        return sorted(saved)

    @property
    def start(self) -> Path:
        """The network as it was built, until the trainer has saved step 0."""
        return self.path / "checkpoints" / "start.pt"

    def resume_point(self, steps: int, epochs: int) -> Path:
        return self.path / "checkpoints" / f"resume-{steps:04}-{epochs:05}.pt"

    def resume_points(self) -> list[Path]:
        """Newest first."""
        return sorted((self.path / "checkpoints").glob("resume-*.pt"), reverse=True)

    def newest_state(self) -> dict[str, Any] | None:
        """The newest checkpoint that opens; None if training has not begun."""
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops this lock with the process, however that ends."""
        self.manifest()
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise UserError(f"Another process is working on {self.path}. Wait for it.") from error
        except OSError as error:
            raise UserError(f"Cannot write into {self.path}: {error.strerror}.") from error
        try:
            for leftover in self.path.rglob(f".*{PARTIAL_SUFFIX}"):
                if leftover.is_file():
                    leftover.unlink()
            yield
        finally:
            lock.release()
