"""Open any source as a table or as a matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dist_lp.errors import InputError
from dist_lp.ids import as_ids
from dist_lp.readers.files import File
from dist_lp.readers.formats.frames import memory_table
from dist_lp.readers.formats.json_lines import json_array_table, json_table
from dist_lp.readers.formats.matrices import (
    MatrixPlan,
    annotated_matrix,
    is_annotated,
    memory_matrix,
    open_annotated,
    stacked,
    zarr_matrix,
)
from dist_lp.readers.formats.matrix_files import file_matrix
from dist_lp.readers.formats.networks import open_network
from dist_lp.readers.formats.parquet import parquet_table
from dist_lp.readers.formats.sheets import sheet_as_text
from dist_lp.readers.formats.text import text_table
from dist_lp.readers.names import Expected, is_unnamed, key
from dist_lp.readers.sources import Workspace, location_of
from dist_lp.readers.table import Table
from dist_lp.storage.user_files import open_zarr


def open_table(source: Any, expected: Expected, workspace: Workspace) -> Table:
    """Return the read plan. The table of a network or of AnnData is that of its nodes."""
    name = location_of(source) or f"the {expected.kind}"
    if network := open_network(source, name, workspace):
        return network.nodes
    if (data := open_annotated(source, workspace)) is not None:
        return memory_table(data.obs, name, workspace.chunk_bytes)
    files = workspace.files(source)
    if not files:
        return memory_table(source, name, workspace.chunk_bytes)
    tables = [(file, _file_table(file, expected, workspace)) for file in files]
    if len(files) == 1 and not files[0].folder_values:
        return tables[0][1]
    if any(table.index is not None for _, table in tables):  # so the part from 0 has ids too
        tables = [
            (file, parquet_table(file, workspace.chunk_bytes, keep_row_numbers=True))
            if file.format == "parquet" and table.index is None
            else (file, table)
            for file, table in tables
        ]
    return _joined(name, [pair for pair in tables if pair[1].width] or tables[:1])


def _file_table(file: File, expected: Expected, workspace: Workspace) -> Table:
    options = workspace.options
    if file.format == "parquet":
        return parquet_table(file, workspace.chunk_bytes)
    if file.format == "jsonl":
        return json_table(file, expected, workspace)
    if file.format == "json":
        return json_array_table(file, workspace)
    if file.format == "sheet":
        options = replace(options, encoding="utf-8", delimiter=",", decimal="point")
        return text_table(sheet_as_text(file, expected, workspace), expected, options, workspace)
    if file.format != "text":
        raise InputError(
            f"{file.name} is in the {file.format} format, which cannot hold these "
            f"{expected.kind}. Give a table, such as CSV or Parquet."
        )
    return text_table(file, expected, options, workspace)


def _joined(name: str, tables: list[tuple[File, Table]]) -> Table:
    """Make one table of several files, with a column for each key of their key=value folders."""
    file, first = tables[0]
    inside = set(map(key, first.header or ()))
    keys = [k for k, _ in file.folder_values if first.header and key(k) not in inside]
    partitions = []
    for file, table in tables:
        constants = [dict(file.folder_values).get(k, "") for k in keys]
        sources: list[int | str] = [*_matched_columns(table, first), *constants]
        partitions += [replace(partition, columns=sources) for partition in table.partitions]
    width = first.width + len(keys)
    header, added = first.header and first.header + keys, tuple(range(first.width, width))
    return replace(
        first, name=name, header=header, width=width, partitions=partitions, folder_columns=added
    )


def _matched_columns(table: Table, first: Table) -> Sequence[int | str]:
    """Find the first file's columns in a later one: by header, or by place if it has none."""
    if table.header == first.header and table.width == first.width:
        return range(first.width)
    if len(table.others()) == len(first.others()):
        if table.header is None and table.width == first.width:
            return range(first.width)
        if first.header and table.header:
            index = "" if table.unnamed_index is None else table.unnamed_index
            found = [index if is_unnamed(h) else table.headed([key(h)]) for h in first.header]
            if None not in found:
                return [column for column in found if column is not None]
    raise InputError(
        f"{table.name} does not have the columns of {first.name}. {table.listing()} "
        "Move one away, or pick the files with a glob such as 'folder/part-*.csv'."
    )


def open_matrix(
    source: Any, name: str, workspace: Workspace, member: str = "X"
) -> MatrixPlan | None:
    """Return the source as a matrix, or None if it is a table or a list.

    `name` stands for it in messages if it is in memory. `member` is its name in a .npz file or a
    Zarr group.
    """
    location = location_of(source)
    if member != "X" and is_annotated(source, workspace):
        return None
    if (data := open_annotated(source, workspace)) is not None:
        return replace(annotated_matrix(data.matrix, location or name), ids=as_ids(data.obs.index))
    if location is None:
        return memory_matrix(source, name)
    if not (files := workspace.files(location)):
        return zarr_matrix(open_zarr(location, member), location)
    if not all(file.format in ("npy", "npz", "market") for file in files):
        return None
    parts = [file_matrix(file, workspace, member) for file in files]
    return parts[0] if len(parts) == 1 else stacked(location, parts)
