"""The report: one HTML page that needs no other file, and its figures and tables as files."""

import base64
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from jinja2 import Environment
from matplotlib.figure import Figure

from lreid_plugins._utils import PathLike, UserError, absolute, expanded, refuse
from lreid_plugins.data.loading.images import Tile
from lreid_plugins.reporting import feature_figures, matches, score_figures
from lreid_plugins.reporting.layout import RowsLike
from lreid_plugins.reporting.sensitivity import sensitivity
from lreid_plugins.reporting.study import Group, Study, load_study
from lreid_plugins.reporting.style import Styles, drawing
from lreid_plugins.reporting.table import Table
from lreid_plugins.reporting.tables import data_notes, section_prefix, study_tables, write_tables
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Holder, write_entered
from lreid_plugins.store.outputs import FIGURES, OF_PEOPLE, REPORT_PAGE, check_output

T = TypeVar("T")
DPI = 150


class Drawn(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure | None


@dataclass
class Section:
    groups: Sequence[Group]
    tables: Sequence[Table]
    notes: list[str]
    figures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def title(self) -> str:
        first = self.groups[0].first
        unseen = f"; unseen: {', '.join(first.unseen)}" if first.unseen else ""
        return " → ".join(first.seen) + unseen

    def for_each(self, what: str, read: Callable[[Group], T]) -> dict[str, T]:
        """By label. A group whose files are absent or damaged is named in the notes instead."""
        found = {}
        for group in self.groups:
            try:
                found[group.label] = read(group)
            except (OSError, ValueError, KeyError):
                continue
        if lacking := [group.label for group in self.groups if group.label not in found]:
            self.notes.append(
                f"Not drawn, as their {what} are absent or damaged: {', '.join(lacking)}."
            )
        return found


def write_report(
    runs: Sequence[PathLike],
    rows: RowsLike | None,
    column: bool,
    output: PathLike | None,
    baseline: str | None,
    published: bool,
    rank: Callable[[Path, str], list[list[Tile]]] | None,
) -> Path:
    """`rank` gives pictures of a run's ranked matches on one of its domains, if they are wanted."""
    study = load_study(*runs)
    if not study.results:
        refuse("There is no finished run to report:", study.problems or ["No folder was named."])
    study = study.laid_out(rows)
    tables = study_tables(study, baseline, published)
    existing = [path for path in map(absolute, runs) if path.exists()]
    folders = [path if path.is_dir() else path.parent for path in existing]
    folder = expanded(output or os.path.commonpath(folders))
    sections = [
        Section(groups, own, data_notes(groups[0].first))
        for groups, own in zip(study.sections(), tables, strict=True)
    ]
    styles = Styles([group for section in sections for group in section.groups])
    check_output(folder / REPORT_PAGE, overwrite=True)
    names = [name for r in study.results for name in (r.label, *r.seen, *r.unseen)]
    pictured = [group for section in sections for group in section.groups] if rank else []
    holders = [RunFolder(group.first.folder).ledger for group in pictured]
    with drawing([*names, *(row.name for row in study.layout.values())], column):
        for index, section in enumerate(sections):
            shown = list(_draw_matches(section, rank)) if rank else []
            for drawn in (*_draw(section, styles), _draw_sweeps(section, study), *shown):
                stem = folder / FIGURES / f"{section_prefix(index)}{drawn.name}"
                section.figures += [_save(drawn, stem, section, holders)] if drawn.figure else []
    write_tables(folder, study, tables, published)
    source = (files(__package__) / "page.html.jinja").read_text("utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(source)
    content = page.render(sections=sections, problems=study.problems).encode()
    write_entered(holders, folder / REPORT_PAGE, "report", content)
    return folder / REPORT_PAGE


def write_sensitivity(study: Study, folder: Path) -> None:
    """The one figure that `compare` draws itself."""
    with drawing(row["method"] for row in study.swept):
        for index, groups in enumerate(study.sections()):
            drawn = _draw_sweeps(section := Section(groups, [], []), study)
            if drawn.figure:
                _save(drawn, folder / FIGURES / f"{section_prefix(index)}{drawn.name}", section, ())


def _draw_sweeps(section: Section, study: Study) -> Drawn:
    caption = (
        "Test scores after the last step, ± one standard deviation where there are several seeds. "
        "Choosing a value from this figure would be tuning on test data."
    )
    return Drawn("sensitivity", "Sensitivity", caption, sensitivity(section.groups, study.swept))


def _draw(section: Section, styles: Styles) -> Iterator[Drawn]:
    groups = section.groups
    several = any(len(group.results) > 1 for group in groups)
    spread = " Bands and bars are ± one standard deviation over seeds." if several else ""
    at_once = not all(group.first.matrix.is_sequence for group in groups)
    yield Drawn(
        "progress",
        "Scores after each step",
        "The set of seen domains grows with each step, so their mean is not a learning curve."
        + (" Joint training has one step, shown with the others' last." if at_once else "")
        + spread,
        score_figures.progress(groups, styles),
    )
    yield Drawn(
        "matrix",
        "Every domain after every step",
        "Step 0 is the untrained model. Domains right of the white line are never trained on.",
        score_figures.matrices(groups, styles),
    )
    yield Drawn(
        "cmc",
        "CMC curves after the last step",
        "The share of queries with a true match at or before each rank.",
        score_figures.cmc(groups, styles),
    )
    yield Drawn(
        "tradeoff",
        "Forgetting against generalisation",
        "Up and to the left is better."
        + (" Joint training has no forgetting." if at_once else "")
        + spread,
        score_figures.tradeoff(groups, styles),
    )
    logs = section.for_each(
        "loss logs", lambda g: pd.concat(map(score_figures.read_losses, g.results))
    )
    yield Drawn(
        "losses",
        "Losses",
        "Means over ten iterations and over seeds, with each method's weight but before any ramp. "
        "Methods that share their first step lie on top of each other there.",
        score_figures.losses(groups, styles, logs) if logs else None,
    )
    samples = section.for_each("feature samples", _samples)
    if sampled := [group for group in groups if group.label in samples]:
        role = "unseen" if groups[0].first.unseen else "seen"
        source = f"{role} domains, for each method's lowest seed"
        yield Drawn(
            "tsne",
            "t-SNE of test features",
            f"The same randomly chosen people of the {source}. Lines join one person's images: "
            "short lines are good. Positions cannot be compared between panels.",
            feature_figures.tsne(sampled, samples),
        )
        yield Drawn(
            "distances",
            "Distances between test features after the last step",
            f"Pairs in a fixed sample of the {source}. Overlap is the area that the two "
            "histograms share: lower is better.",
            feature_figures.histograms(sampled, samples),
        )


def _samples(group: Group) -> feature_figures.Samples:
    samples = feature_figures.read_samples(group.first)
    if not samples[group.first.matrix.steps]:
        raise UserError("No sample is left.")
    return samples


def _draw_matches(section: Section, rank: Callable[[Path, str], Any]) -> Iterator[Drawn]:
    for index, group in enumerate(section.groups, start=1):
        result = group.first
        name = result.unseen[0] if result.unseen else result.seen[-1]
        yield Drawn(
            f"matches-{index}",
            f"Ranked matches of {group.label} on {name}",
            f"Seed {result.seed}, last step. The queries were drawn at random with a fixed seed, "
            "without regard to their results, and are the same for every method. Each has its AP "
            "above it.",
            matches.contact_sheet(rank(result.folder, name)),
        )


def _save(drawn: Drawn, stem: Path, section: Section, holders: Sequence[Holder]) -> dict[str, Any]:
    """A figure of people is entered in the ledgers of the `holders`."""
    assert drawn.figure is not None
    first = section.groups[0].first
    # A figure travels without its page, so it carries these labels itself.
    applies = {"Generated data": first.generated, "Partial benchmark": first.partial}
    if labels := [label for label in applies if applies[label]]:
        drawn.figure.suptitle("; ".join(labels), x=0.005, ha="left", size=9, color="#666666")
    # Laying out takes longer than drawing, so both forms share one layout.
    if engine := drawn.figure.get_layout_engine():
        engine.execute(drawn.figure)
        drawn.figure.set_layout_engine(None)
    for form in ("pdf", "png"):
        content = io.BytesIO()
        drawn.figure.savefig(content, format=form, dpi=DPI)
        file = stem.with_suffix(f".{form}")
        own = holders if OF_PEOPLE.fullmatch(file.name) else ()
        write_entered(own, file, "report", content.getvalue())
    png, width = (
        base64.b64encode(content.getvalue()).decode(),
        round(96 * drawn.figure.get_figwidth()),
    )
    return {"title": drawn.title, "caption": drawn.caption, "png": png, "width": width}
