"""Runs gathered for comparison, and grouped so that only like is averaged with like."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lreid_plugins._utils import PathLike, UserError, digest, expanded, unknown
from lreid_plugins.reporting.layout import RowName, RowsLike, read_layout
from lreid_plugins.reporting.published.reading import PublishedRow, read_published
from lreid_plugins.store.records import StudyRecord, SweptRow, Trial
from lreid_plugins.store.result import Result, load_result
from lreid_plugins.store.setups import deciding
from lreid_plugins.store.study_folder import StudyFolder

if TYPE_CHECKING:
    import pandas as pd

MAX_NAMED_DIFFERENCES = 2


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seed alone: one row of a table."""

    label: str
    results: list[Result]
    heading: str = ""
    """Of the block of rows that it stands in."""

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def names(self) -> set[str]:
        """A user may call it by its label here, or by its runs' own."""
        return {self.label, self.first.label}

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
    swept: list[SweptRow] = field(default_factory=list)
    layout: dict[str, RowName] = field(default_factory=dict)
    """Rows that it does not name come last."""
    published: list[PublishedRow] | None = None
    """The rows that its tables show beside the measured ones."""

    def with_published(self, wanted: bool, added: PathLike | None = None) -> Study:
        """With the rows that we know, and those of the CSV file `added`."""
        if not wanted and added is None:
            return self
        return replace(self, published=read_published(None if added is None else expanded(added)))

    def laid_out(self, rows: RowsLike | None) -> Study:
        """With its `rows` renamed, ordered and grouped, as `report` takes them."""
        layout = read_layout(rows)
        labels = {group.label for groups in self.sections() for group in groups}
        for label, row in layout.items():
            if label not in labels:
                raise unknown("row", label, labels)
            if row.name in labels - layout.keys():
                raise UserError(f"Another row is called {row.name!r}. Choose another name.")
        return replace(self, layout=layout)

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
            data = [(n, facts.fingerprint) for n, facts in results[0].setup_record.domains.items()]
            labels = results[0].setup_record.parsed_settings().data
            key = digest(data, results[0].seen, labels.label_rate, labels.label_noise)
            sections.setdefault(key, []).append(results)
        return [self._arranged(_label(groups)) for groups in sections.values()]

    def _arranged(self, groups: Sequence[Group]) -> list[Group]:
        left = {group.label: group for group in groups}
        named = [
            Group(row.name, left.pop(label).results, row.heading)
            for label, row in self.layout.items()
            if label in left
        ]
        return [*named, *left.values()]


def check_names_a_row(kind: str, name: str, sections: Iterable[Sequence[Group]]) -> None:
    known = {each for groups in sections for group in groups for each in group.names}
    if name not in known:
        raise unknown(kind, name, known)


def _deciding(results: Sequence[Result]) -> list[dict[str, Any]]:
    setups = [result.setup_record for result in results]
    return [deciding(setup, setups) for setup in setups]


def _row_keys(results: Sequence[Result]) -> list[str]:
    return [digest(r.label, setup) for r, setup in zip(results, _deciding(results), strict=True)]


def _group(results: Sequence[Result]) -> list[list[Result]]:
    groups: dict[str, list[Result]] = {}
    for key, result in zip(_row_keys(results), results, strict=True):
        groups.setdefault(key, []).append(result)
    return list(groups.values())


def _label(groups: Sequence[list[Result]]) -> list[Group]:
    """Where two groups have one label, add what tells them apart."""
    labelled = []
    setups = _deciding([results[0] for results in groups])
    for results, setup in zip(groups, setups, strict=True):
        label = results[0].label
        namesakes = [s for s, other in zip(setups, groups, strict=True) if other[0].label == label]
        names = [k for k in setup if any(other.get(k) != setup[k] for other in namesakes)]
        if len(names) > MAX_NAMED_DIFFERENCES or (len(namesakes) > 1 and not names):
            label += f" ({results[0].setup_record.recipe}, setup {namesakes.index(setup) + 1})"
        elif names:
            label += f" ({', '.join(f'{name}={setup[name]}' for name in names)})"
        labelled.append(Group(label, sorted(results, key=lambda result: result.seed)))
    return labelled


def load_study(*paths: PathLike) -> Study:
    """The runs at `paths`: runs, studies' folders, or folders of runs.

    A bad run is named in the result's `problems`, and the rest are loaded.
    """
    problems = []
    baseline = None
    trials = []
    swept = []
    runs: dict[Path, Path] = {}
    for folder in map(StudyFolder, paths):
        record = StudyRecord()
        try:
            record = folder.record()
        except UserError as error:
            problems.append(str(error))
        baseline = baseline or record.baseline
        trials += record.trials
        swept += record.swept
        found = [folder.path / run for run in record.runs] or [r.path for r in folder.runs()]
        runs |= {run.resolve(): run for run in found or [folder.path]}
    loaded = []
    for run in runs.values():
        try:
            result = load_result(run)
            deciding(result.setup_record)
        except UserError as error:
            problems.append(str(error) if str(run) in str(error) else f"{run}: {error}")
            continue
        if StudyFolder(run.resolve().parent.parent).file.exists():
            # A study compares methods on the same data, also once that has been purged.
            result = replace(result, matrix=result.matrix.as_learned())
        if result.finished:
            loaded.append(result)
        else:
            problems.append(f"{run} is unfinished: it has scored {result.matrix.steps} steps.")
    firsts: dict[tuple[str, int], Result] = {}
    for key, result in zip(_row_keys(loaded), loaded, strict=True):
        if firsts.setdefault((key, result.seed), result) is not result:
            repeat = f"repeats seed {result.seed} of {result.label}"
            problems.append(f"{result.folder} {repeat}, and is left out.")
    return Study(list(firsts.values()), problems, baseline, trials, swept)
