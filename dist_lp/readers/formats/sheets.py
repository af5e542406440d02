"""Spreadsheets, which are written out as text and then read like any other text table."""

import csv
import dataclasses
import io
import math
import re
import zipfile
from typing import Any

from dist_lp.errors import warn
from dist_lp.execution.scratch import writing
from dist_lp.ids import quote
from dist_lp.readers.files import File, reading
from dist_lp.readers.limits import SHEET_CELLS, check_limit
from dist_lp.readers.names import Expected
from dist_lp.readers.workspace import Workspace

_STATED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED_CELL = re.compile(rb'<c\b[^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>\s*<[vif]')
_LONGEST_TAG = 256


def sheet_as_text(file: File, expected: Expected, workspace: Workspace) -> File:
    """Write the first visible sheet with known headers, or else the first, as UTF-8 with commas."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with reading(file.name, CalamineError, RuntimeError, ValueError), file.open_bytes() as stream:
        _check_size(file.name, stream)
        stream.seek(0)
        book = CalamineWorkbook.from_filelike(stream)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.height]
        sheets.sort(key=lambda sheet: not _has_header(sheet, expected))
        rows = sheets[0].to_python() if sheets else []
    if len(sheets) > 1:
        warn(f"{file.name} has {len(sheets)} sheets. Only {quote(sheets[0].name)} is read.")
    above = sheets[0].start[0] if sheets and sheets[0].start else 0
    text = io.StringIO()
    text.write("\n" * above)
    csv.writer(text, lineterminator="\n").writerows(
        [_spelled(cell) for cell in row] for row in rows
    )
    with writing(path := workspace.new_path()) as copy:
        copy.write(text.getvalue().encode())
    return dataclasses.replace(file, place=path)


def _has_header(sheet: Any, expected: Expected) -> bool:
    rows = ([_spelled(cell) for cell in row] for row in sheet.to_python(nrows=20))
    return any(expected.usual_count(row) > 1 or expected.is_named(row) for row in rows)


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
