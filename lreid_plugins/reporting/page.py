"""The report: one HTML page that needs no other file, and its figures and tables as files."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment

from lreid_plugins._utils import PathLike, absolute
from lreid_plugins.reporting import figures
from lreid_plugins.reporting.answer import answers, highlighted, ranking
from lreid_plugins.reporting.captions import data_notes, imperfections, row_label
from lreid_plugins.reporting.main_table import main_table
from lreid_plugins.reporting.pictures import Pictures, pictured
from lreid_plugins.reporting.section import Drawn, Section
from lreid_plugins.reporting.study import Study, check_names_a_row
from lreid_plugins.reporting.style import Styles, drawing
from lreid_plugins.reporting.table import Table
from lreid_plugins.reporting.table_files import FORMS, section_prefix, write_tables
from lreid_plugins.reporting.tables import baseline_of, study_tables
from lreid_plugins.store.folder import RunFolder
from lreid_plugins.store.ledger import Holder, write_entered
from lreid_plugins.store.outputs import FIGURES, OF_PEOPLE, REPORT_PAGE, TABLES, check_output

DPI, PIXELS_AN_INCH = 150, 96


class ShownFigure(NamedTuple):
    name: str
    title: str
    caption: str
    png: str
    """In base64."""
    width: int


class ShownTable(NamedTuple):
    name: str
    table: Table
    rows: list[list[tuple[str, bool]]]
    """Each cell's text, and whether it is its column's best."""


class ShownSection(NamedTuple):
    title: str
    answers: list[str]
    notes: list[str]
    in_colour: list[str]
    """Empty if all are."""
    tables: list[ShownTable]
    figures: list[ShownFigure]
    not_drawn: list[str]


def common_folder(runs: Sequence[PathLike]) -> Path:
    existing = [path for path in map(absolute, runs) if path.exists()]
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in existing]))


def write_report(
    study: Study,
    folder: Path,
    baseline: str | None,
    highlight: Sequence[str],
    column: bool,
    pictures: Pictures | None,
) -> Path:
    tables = study_tables(study, baseline)
    sections = _sections(study, baseline, highlight)
    check_output(folder / REPORT_PAGE, overwrite=True)
    styles = Styles([group for section in sections for group in section.highlighted])
    with_people = [group for section in sections for group in pictured(section)] if pictures else []
    holders = [RunFolder(group.first.folder).ledger for group in with_people]

    names = [name for run in study.results for name in (run.label, *run.seen, *run.unseen)]
    shown = []
    with drawing([*names, *(row.name for row in study.layout.values())], column):
        for index, section in enumerate(sections):
            drawn = list(figures.draw_results(section, styles.limited_to(section.highlighted)))
            drawn.append(figures.draw_sweeps(section, study))
            if pictures:
                drawn += pictures.draw(section)
            saved = _save_all(drawn, folder, section_prefix(index), section, holders)
            shown.append(
                _shown_section(study, section, section_prefix(index), tables[index], saved)
            )
    write_tables(folder, study, tables)

    main = main_table(study)
    source = (files(__package__) / "page.html.jinja").read_text("utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(source)
    content = page.render(
        main=_shown_table(main.plain("main"), "", _order(study, sections[0])) if main else None,
        sections=shown,
        problems=study.problems,
        folders={"tables": TABLES, "figures": FIGURES},
        forms=FORMS,
    )
    write_entered(holders, folder / REPORT_PAGE, "report", content.encode())
    return folder / REPORT_PAGE


def write_sensitivity(study: Study, folder: Path) -> None:
    """The one figure that `compare` draws itself."""
    with drawing(row["method"] for row in study.swept):
        for index, section in enumerate(_sections(study, None, ())):
            _save_all(
                [figures.draw_sweeps(section, study)], folder, section_prefix(index), section, ()
            )


def _sections(study: Study, baseline: str | None, highlight: Sequence[str]) -> list[Section]:
    sections = []
    for groups in study.sections():
        base = baseline_of(groups, baseline or study.baseline)
        sections.append(Section(groups, highlighted(groups, highlight, base), base))
    for name in highlight:
        check_names_a_row("row to highlight", name, (section.groups for section in sections))
    return sections


def _order(study: Study, section: Section) -> list[str]:
    """Of the rows on the page: the best first, unless the user has ordered them."""
    return [] if study.layout else [row_label(row.group) for row in ranking(section.groups, "seen")]


def _shown_table(table: Table, prefix: str, order: Sequence[str]) -> ShownTable:
    """Rows that `order` lacks, such as published ones, come last."""
    rows = [
        [(text, (row, column) in table.best) for column, text in enumerate(texts)]
        for row, texts in enumerate(table.texts())
    ]
    place_of = {label: place for place, label in enumerate(order)}
    rows.sort(key=lambda row: place_of.get(row[0][0], len(order)))
    return ShownTable(prefix + table.name, table, rows)


def _shown_section(
    study: Study, section: Section, prefix: str, tables: Sequence[Table], saved: list[ShownFigure]
) -> ShownSection:
    first = section.groups[0].first
    order = _order(study, section)
    title = ", ".join([" → ".join(first.seen), *imperfections(first)])
    if first.unseen:
        title += f"; unseen: {', '.join(first.unseen)}"
    has_grey_rows = len(section.highlighted) < len(section.groups)
    return ShownSection(
        title=title,
        answers=answers(section.groups),
        notes=data_notes(first),
        in_colour=[row_label(group) for group in section.highlighted] if has_grey_rows else [],
        tables=[_shown_table(table, prefix, order) for table in tables],
        figures=saved,
        not_drawn=section.not_drawn,
    )


def _save_all(
    drawn: Iterable[Drawn], folder: Path, prefix: str, section: Section, holders: Sequence[Holder]
) -> list[ShownFigure]:
    first = section.groups[0].first
    # A figure travels without its page, so it carries these labels itself.
    applies = {"Generated data": first.generated, "Partial benchmark": first.partial}
    labels = [*(label for label in applies if applies[label]), *imperfections(first)]
    return [
        _save(each, folder / FIGURES / f"{prefix}{each.name}", "; ".join(labels), holders)
        for each in drawn
        if each.figure
    ]


def _save(drawn: Drawn, stem: Path, label: str, holders: Sequence[Holder]) -> ShownFigure:
    """A figure of people is entered in the ledgers of the `holders`."""
    figure = drawn.figure
    assert figure is not None
    if label:
        figure.suptitle(label, x=0.005, ha="left", size=9, color="#666666")
    # Laying out takes longer than drawing, so both forms share one layout.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    for form in ("pdf", "png"):
        content = io.BytesIO()
        file = stem.with_suffix(f".{form}")
        figure.savefig(content, format=form, dpi=DPI)
        ledgers = holders if OF_PEOPLE.fullmatch(file.name) else ()
        write_entered(ledgers, file, "report", content.getvalue())
    png = base64.b64encode(content.getvalue()).decode()
    width = round(PIXELS_AN_INCH * figure.get_figwidth())
    return ShownFigure(stem.name, drawn.title, drawn.caption, png, width)
