"""A run's results.json, as an object."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lreid_plugins._utils import PathLike, UserError, expanded
from lreid_plugins.evaluation.matrix import ScoreMatrix
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.records import ResultsRecord, Setup

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """Scores are fractions. What is undefined is None."""

    folder: Path
    strategy: str
    label: str
    seed: int
    matrix: ScoreMatrix = field(repr=False)
    setup: dict[str, Any] = field(repr=False)
    """The settings, options, starting weights and data that decided the scores."""
    cost: dict[str, Any] = field(repr=False)
    environment: dict[str, Any] = field(repr=False)

    @property
    def setup_record(self) -> Setup:
        return Setup.model_validate(self.setup)

    @property
    def seen(self) -> list[str]:
        return self.matrix.seen

    @property
    def unseen(self) -> list[str]:
        return self.matrix.unseen

    @property
    def steps(self) -> list[dict[str, Any]]:
        return self.matrix.to_dict()["steps"]

    @property
    def summary(self) -> dict[str, dict[str, float | None]]:
        """For example `summary["mAP"]["forgetting"]`."""
        return self.matrix.to_dict()["summary"]

    @property
    def finished(self) -> bool:
        return self.matrix.steps == len(self.matrix.stages)

    @property
    def generated(self) -> bool:
        return any(facts.generated for facts in self.setup_record.domains.values())

    @property
    def partial(self) -> bool:
        """True if some of the benchmark's data sets were left out."""
        return bool(self.setup_record.missing)

    def to_frame(self) -> pd.DataFrame:
        """A row for each step and domain, and a column for each metric. Step 0 is untrained."""
        import pandas as pd

        matrix = self.matrix
        return pd.DataFrame(
            {
                "label": self.label,
                "strategy": self.strategy,
                "seed": self.seed,
                "step": step,
                "trained_on": row.trained_on,
                "domain": domain,
                "unseen": domain in self.unseen,
                **{metric: matrix.score(step, domain, metric) for metric in matrix.metrics},
            }
            for step, row in sorted(matrix.rows.items())
            for domain in (*self.seen, *self.unseen)
        )

    def write(self) -> None:
        fields = {key: getattr(self, key) for key in ResultsRecord.model_fields}
        flags = {key: getattr(self, key) for key in ("finished", "generated", "partial")}
        fields["seen_stored"] = {
            name: self.matrix.seen_stored(name) for name in self.matrix.metrics
        }
        ResultsRecord(**fields | flags | self.matrix.to_dict()).write(
            RunFolder(self.folder).results
        )


def load_result(path: PathLike) -> Result:
    """The results at `path`, which is a run's folder or its results.json."""
    file = expanded(path) if expanded(path).is_file() else RunFolder(path).results
    RunFolder(file.parent).check_whole()
    if not file.is_file():
        cause = "has not scored its first step" if Path(path).is_dir() else "does not exist"
        raise UserError(f"There are no results in {path}: it is not a run, or {cause}.")
    return read_result(file)


def read_result(file: Path) -> Result:
    content = ResultsRecord.read(file).model_dump(exclude_unset=True)
    try:
        fields = {key: content[key] for key in ResultsRecord.model_fields}
        result = Result(file.parent, matrix=ScoreMatrix.from_dict(content), **fields)
        _ = result.summary
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is damaged ({error!r}). Restore it from a copy.") from error
    return result


def last_good_step(run: RunFolder) -> int:
    """The newest saved model that was scored. A later one has diverged, or was stopped too soon."""
    saved = run.saved_steps()
    scored = load_result(run.path).matrix.steps if run.results.exists() else max(saved, default=0)
    return max((step for step in saved if step <= scored), default=0)
