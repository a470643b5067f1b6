"""Runs gathered for comparison, and grouped so that only like is averaged with like."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from lreid_plugins._utils.errors import UserError
from lreid_plugins._utils.files import PathLike, read_json
from lreid_plugins._utils.hashing import digest
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.setups import deciding

if TYPE_CHECKING:
    import pandas as pd

STUDY_FILE = "study.json"
STUDY_FORMAT = 1
MAX_NAMED_DIFFERENCES = 2


class Trial(TypedDict):
    """One point of a grid, for one row."""

    label: str
    settings: dict[str, Any]
    validation_mAP: float | None
    """None if its run failed."""
    chosen: bool


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone: one row of a table."""

    label: str
    results: list[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    def by_seed(self, value: Callable[[Result], float | None]) -> dict[int, float]:
        """Empty if any run lacks the value, so that a mean is always over all the seeds."""
        values = {result.seed: value(result) for result in self.results}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}


@dataclass(frozen=True)
class Study:
    """Finished runs, and what is wrong with those that are left out."""

    results: list[Result]
    problems: list[str] = field(default_factory=list)
    baseline: str | None = None
    trials: list[Trial] = field(default_factory=list)

    def to_frame(self) -> pd.DataFrame:
        """A row for each run, step and domain. Labels tell runs that were set up differently."""
        import pandas as pd

        frames = [
            result.to_frame().assign(label=group.label)
            for group in _label(_group(self.results))
            for result in group.results
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def sections(self) -> list[list[Group]]:
        """The groups, gathered by their data. Tables and figures never span two sections."""
        sections: dict[str, list[list[Result]]] = {}
        for results in _group(self.results):
            domains = results[0].setup["domains"]
            key = digest(
                [(n, facts["fingerprint"]) for n, facts in domains.items()], results[0].seen
            )
            sections.setdefault(key, []).append(results)
        return [_label(groups) for groups in sections.values()]


def _group(results: Sequence[Result]) -> list[list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(digest(result.label, deciding(result.setup)), []).append(result)
    return list(groups.values())


def _label(groups: Sequence[list[Result]]) -> list[Group]:
    """Where two groups have one label, add what tells them apart."""
    labelled = []
    for results in groups:
        label, own = results[0].label, deciding(results[0].setup)
        namesakes = [deciding(other[0].setup) for other in groups if other[0].label == label]
        names = [k for k in own if any(other.get(k) != own[k] for other in namesakes)]
        if len(names) > MAX_NAMED_DIFFERENCES or (len(namesakes) > 1 and not names):
            label += f" ({results[0].setup['recipe']}, setup {namesakes.index(own) + 1})"
        elif names:
            label += f" ({', '.join(f'{name}={own[name]}' for name in names)})"
        labelled.append(Group(label, sorted(results, key=lambda result: result.seed)))
    return labelled


def _run_paths(path: Path, study: dict[str, Any]) -> Iterator[Path]:
    if study:
        yield from (path / run for run in study["runs"])
        return
    markers = ("results.json", "run.json")
    found = (
        []
        if any((path / marker).exists() for marker in markers)
        else [
            file.parent
            for pattern in ("*/", "*/*/")
            for marker in markers
            for file in path.glob(pattern + marker)
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
    )
    yield from sorted(set(found)) or [path]


def load_study(*paths: PathLike) -> Study:
    """From runs, studies' folders, or folders of runs. A bad run is named, and the rest loaded."""
    results, problems, baseline, trials = [], [], None, []
    runs: dict[Path, Path] = {}
    for path in map(Path, paths):
        study = {}
        try:
            if (path / STUDY_FILE).exists():
                study = read_json(path / STUDY_FILE, "format", STUDY_FORMAT)
        except UserError as error:
            problems.append(str(error))
        baseline = baseline or study.get("baseline")
        trials += study.get("trials", [])
        runs |= {run.resolve(): run for run in _run_paths(path, study)}
    seeds: Counter[str] = Counter()
    for run in runs.values():
        try:
            result = load_result(run)
            key = digest(result.label, deciding(result.setup), result.seed)
        except UserError as error:
            problems.append(str(error))
            continue
        except (KeyError, TypeError, ValueError):
            problems.append(f"The setup in {run} is damaged, or from a later release.")
            continue
        if not result.finished:
            problems.append(f"{run} is unfinished: it has scored {result.matrix.steps} steps.")
        elif seeds[key]:
            problems.append(f"{run} repeats seed {result.seed} of {result.label}, and is left out.")
        else:
            seeds[key] += 1
            results.append(result)
    return Study(results, problems, baseline, trials)
