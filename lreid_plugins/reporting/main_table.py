"""One table for runs on several orders of domains, side by side."""

from collections.abc import Sequence
from dataclasses import replace

from lreid_plugins.reporting.captions import section_name
from lreid_plugins.reporting.paper_table import MeasuredRow, PaperTable
from lreid_plugins.reporting.study import Study
from lreid_plugins.reporting.table import Cell
from lreid_plugins.reporting.tables import SectionTables


def main_table(study: Study) -> PaperTable | None:
    """Each section's means, with a method's rows joined by their label. None for one section."""
    sections = study.sections()
    if len(sections) < 2:
        return None
    parts = [SectionTables(study, groups).paper(with_domains=False) for groups in sections]
    names = [section_name(groups[0].first) for groups in sections]
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, start=1)]

    shared = [note for note in parts[0].notes if all(note in part.notes for part in parts)]
    notes = list(shared)
    for name, part in zip(names, parts, strict=True):
        notes += [f"[{name}]", *(note for note in part.notes if note not in shared)]
    return PaperTable(
        notes,
        [heading for part in parts for heading in part.headings],
        _measured_rows(parts),
        _published_rows(parts),
        keeps_order=bool(study.layout),
        blocks=[(name, len(part.headings)) for name, part in zip(names, parts, strict=True)],
    )


def _measured_rows(parts: Sequence[PaperTable]) -> list[MeasuredRow]:
    """A method that was not run on a section's data has empty cells there."""
    by_label = [{row.label: row for row in part.rows} for part in parts]
    everyone = {row.label: row for part in parts for row in part.rows}
    joined = []
    for label, row in everyone.items():
        columns: list[dict[int, float]] = []
        for part, rows in zip(parts, by_label, strict=True):
            columns += rows[label].columns if label in rows else [{}] * part.width
        joined.append(replace(row, columns=columns))
    return joined


def _published_rows(parts: Sequence[PaperTable]) -> list[list[Cell]]:
    by_label = [{row[0]: row[1:] for row in part.published} for part in parts]
    joined = []
    for label in dict.fromkeys(label for rows in by_label for label in rows):
        cells = [label]
        for part, rows in zip(parts, by_label, strict=True):
            cells += rows.get(label, [None] * part.width)
        joined.append(cells)
    return joined
