"""A study's tables as files."""

from collections.abc import Sequence
from pathlib import Path

from lreid_plugins._utils import write_bytes
from lreid_plugins.reporting.main_table import main_table
from lreid_plugins.reporting.study import Study
from lreid_plugins.reporting.table import Table
from lreid_plugins.reporting.tables import SectionTables
from lreid_plugins.store.outputs import TABLES

FORMS = ("tex", "csv", "md")


def section_prefix(index: int) -> str:
    """Of the files of a report's further sections."""
    return f"data-{index + 1}-" if index else ""


def write_tables(folder: Path, study: Study, sections: Sequence[Sequence[Table]]) -> None:
    for index, (groups, tables) in enumerate(zip(study.sections(), sections, strict=True)):
        name = f"{section_prefix(index)}paper"
        paper = SectionTables(study, groups).paper()
        write_bytes(folder / TABLES / f"{name}.tex", paper.latex(name).encode())
        for table in tables:
            name = f"{section_prefix(index)}{table.name}"
            _write(folder / TABLES / name, table, table.latex(name))
    if main := main_table(study):
        _write(folder / TABLES / "main", main.plain("main"), main.latex("main"))


def _write(stem: Path, table: Table, latex: str) -> None:
    write_bytes(stem.with_suffix(".md"), table.markdown().encode())
    write_bytes(stem.with_suffix(".tex"), latex.encode())
    # The mark at the start makes spreadsheets read the file as UTF-8.
    write_bytes(stem.with_suffix(".csv"), table.csv().encode("utf-8-sig"))
