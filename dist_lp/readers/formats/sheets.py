"""Spreadsheets, which are written out as text and then read like any other text table."""

import csv
import dataclasses
import io
import math
import re
import zipfile
from typing import Any

from dist_lp.errors import InputError, note
from dist_lp.execution.scratch import writing
from dist_lp.ids import quote
from dist_lp.readers.files import File, reading
from dist_lp.readers.limits import SHEET_CELLS, check_limit
from dist_lp.readers.names import ID, LABEL, SOURCE, TARGET, Expected
from dist_lp.readers.sources import Workspace

_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c\b[^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>\s*<[vif]')
_LONGEST_TAG = 256
_ANY_INPUT = Expected("input", (*ID, *LABEL, *SOURCE, *TARGET))


def sheet_as_text(file: File, expected: Expected, workspace: Workspace) -> File:
    """Write the visible sheet that holds what is expected as UTF-8 with commas."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with reading(file.name, CalamineError, RuntimeError, ValueError), file.open_bytes() as stream:
        _check_size(file.name, stream)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        opened = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
        sheets = [sheet for sheet in opened if sheet.height]
    if len(sheets) > 1:
        sheets = [_chosen_sheet(file.name, sheets, expected)]
        note(f"Of {file.name}, the sheet {quote(sheets[0].name)} is read as the {expected.kind}.")
    rows = sheets[0].to_python() if sheets else []
    above = sheets[0].start[0] if sheets and sheets[0].start else 0
    text = io.StringIO()
    text.write("\n" * above)
    csv.writer(text, lineterminator="\n").writerows(
        [_spelled(cell) for cell in row] for row in rows
    )
    with writing(path := workspace.new_path()) as copy:
        copy.write(text.getvalue().encode())
    return dataclasses.replace(file, place=path)


def _chosen_sheet(book: str, sheets: list[Any], expected: Expected) -> Any:
    """Another sheet as wide as the one with known headers may go on with its rows."""
    tables = [sheet for sheet in sheets if sheet.width > 1] or sheets
    fitting = [sheet for sheet in tables if _has_header(sheet, expected)] or tables
    alike = (sheet for sheet in tables if sheet.width == fitting[0].width and sheet not in fitting)
    fitting += [sheet for sheet in alike if not _has_header(sheet, _ANY_INPUT)]
    if len(fitting) > 1:
        raise InputError(
            f"{book} has {len(fitting)} sheets that may hold the {expected.kind}: "
            f"{', '.join(quote(sheet.name) for sheet in fitting)}. Put all their rows on one "
            "sheet, or hide the others."
        )
    return fitting[0]


def _has_header(sheet: Any, expected: Expected) -> bool:
    """Features may have any header, and the known ones are those of labels too."""
    rows = [[_spelled(cell) for cell in row] for row in sheet.to_python(nrows=20)]
    is_known = expected.kind != "features" and any(expected.known_count(row) > 1 for row in rows)
    return is_known or any(map(expected.is_named, rows))


def _spelled(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _check_size(book: str, stream: Any) -> None:
    """The library allocates the rectangle of the filled cells, which a stray one can make huge.

    A sheet states a rectangle, but counts cells that are only formatted.
    """
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                xml = member.read(4096)
                if math.prod(_far_corner(_STATED_CORNER.findall(xml))) <= SHEET_CELLS:
                    continue
                columns = rows = 0
                while xml:
                    corner = _far_corner(_FILLED_CELL.findall(xml))
                    columns, rows = max(columns, corner[0]), max(rows, corner[1])
                    check_limit(book, columns * rows, SHEET_CELLS, "cells", "Save it as CSV.")
                    more = member.read(2**22)
                    xml = more and xml[-_LONGEST_TAG:] + more


def _far_corner(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Return the last column and the last row among cells such as (b"AB", b"12")."""
    letters = max((column for column, _ in cells), key=lambda c: (len(c), c), default=b"")
    column = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
    return column, max((int(row) for _, row in cells), default=0)
