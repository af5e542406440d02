"""Known positives and negatives as the labels 1 and 0. Positives may have a table of their own."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError
from dist_lp.ids import (
    Ids,
    concat_ids,
    find,
    from_numbers,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.methods.pu.split import stand_in_ids
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.inputs import Inputs, Read
from dist_lp.readers.reader import Features, Labels, Reader
from dist_lp.readers.roles.feature_columns import WidthError
from dist_lp.readers.roles.meaning import as_marks
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import Chunk, RowIds


def read_known(reader: Reader, negatives: Any, positives: Any, order: Nodes) -> Labels:
    if not len(ids := reader.positives(positives, row_ids=order)):
        raise InputError(
            f"There are no positives in {reader.accounts[-1].source}. List at least one."
        )
    if negatives is None:
        return as_labels(ids, 1)
    return joined([as_labels(ids, 1), read_negatives(reader, negatives, order)])


def read_changes(reader: Reader, sources: Mapping[str, Any], order: Nodes) -> Labels:
    parts = []
    if "add_positives" in sources:
        parts.append(as_labels(reader.positives(sources["add_positives"], row_ids=order), 1))
    if "add_negatives" in sources:
        parts.append(read_negatives(reader, sources["add_negatives"], order))
    if "add_labels" in sources:
        # Unlike in a list of positives, a lone word such as "cleared" is no mark of one.
        sheet = reader.labels(sources["add_labels"], row_ids=order)
        entries, marks = as_marks(reader.accounts[-1].source, sheet.labels)
        parts.append(as_labels(take_ids(sheet.ids, entries), to_numbers(marks)))
    return joined(parts)


def read_negatives(reader: Reader, source: Any, order: Nodes) -> Labels:
    if isinstance(reader.options.label_column, str):  # any marks would have to be in it
        return as_labels(reader.ids(source, order), 0)
    marks = reader.marks(source, row_ids=order)
    reader.accounts[-1] = replace(reader.accounts[-1], kind="negative ids")
    if len(marks.labels.unique()) > 1:
        raise InputError(
            f"There are marks of both 1 and 0 in {reader.accounts[-1].source}. List only the ids "
            "of the negatives, or give the marks to `dist-lp update --add-labels`."
        )
    return as_labels(marks.ids, 0)


def joined(parts: list[Labels]) -> Labels:
    ids = concat_ids([part.ids for part in parts])
    marks = np.concatenate([to_numbers(part.labels) for part in parts])
    ones, zeros = (take_ids(ids, marks == mark).unique() for mark in (1, 0))
    if len(both := take_ids(zeros, find(ones, zeros) >= 0)):
        raise InputError(
            f"These ids are given as positive and as negative: {show(both)}. Keep one of the two."
        )
    return as_labels(concat_ids([ones, zeros]), np.repeat([1, 0], [len(ones), len(zeros)]))


def with_negatives(reader: Reader, read: Read, source: Any) -> Read:
    """Mark some rows of the table of unlabelled ones, which come before any positives."""
    assert read.features is not None
    nodes = Nodes.of(
        read.features.ids_or_numbers.between(0, read.features.rows - len(read.positions))
    )
    negatives = read_negatives(reader, source, nodes)
    positions = np.append(read.positions, nodes.find(negatives.ids))
    return replace(read, labels=joined([read.labels, negatives]), positions=positions)


def read_two_tables(reader: Reader, inputs: Inputs, graph: GraphOptions, own_columns: bool) -> Read:
    """The positives become nodes too, unless they may have `own_columns`."""
    unlabelled = reader.features(inputs.features)
    if own_columns and not unlabelled.texts:  # embedded texts have the same columns
        read = _read(unlabelled, np.empty(0, np.int64), graph)
        return replace(read, external=reader.features(inputs.positives))
    try:
        positives = reader.features(inputs.positives, schema=unlabelled.schema)
    except WidthError:
        raise InputError(
            f"The positives do not have the {unlabelled.columns:,} feature columns of the "
            "unlabelled rows. Give both the same columns, or use --method gw."
        ) from None
    if not positives.rows:
        raise InputError("There are no rows in the positives. Give at least one.")
    places = unlabelled.rows + np.arange(positives.rows)
    return _read(_stacked(reader, unlabelled, positives), places, graph)


def as_labels(ids: Ids, marks: Array | int) -> Labels:
    return Labels(
        ids, from_numbers(np.full(len(ids), marks, np.int64)), np.ones(len(ids)), RowIds.of(ids)
    )


def _read(features: Features, places: Array, graph: GraphOptions) -> Read:
    labels = as_labels(features.ids_or_numbers.take(places), 1)
    return Read(features, labels, places, None, graph, own_table=True)


def _stacked(reader: Reader, unlabelled: Features, positives: Features) -> Features:
    """Put the positives last, under ids that no other row has."""
    sparse, dtype = unlabelled.sparse, np.result_type(unlabelled.dtype, positives.dtype)

    def blocks(rows: int) -> Iterator[Matrix]:
        for batch in chain(unlabelled.batches(rows), positives.batches(rows)):
            yield in_form(batch, sparse).astype(dtype, copy=False)

    entries = unlabelled.matrix.entries
    if entries is not None:
        entries += positives.matrix.entries or positives.rows * positives.columns
    shape = (unlabelled.rows + positives.rows, unlabelled.columns)
    ids, reserved = unlabelled.ids_or_numbers, stand_in_ids(positives.rows)
    if len(taken := take_ids(reserved, ids.find(reserved) >= 0)):
        raise InputError(
            f"These ids are reserved for the rows of --positives: {show(taken)}. Give the "
            "unlabelled rows other ids."
        )
    chunks, sorter = [*ids.chunks, Chunk.held(reserved)], ids.sorter or reader.sorter(False)
    ids = RowIds(chunks, ids.portable, ids.text, sorter)
    texts = unlabelled.texts and positives.texts and unlabelled.texts.followed_by(positives.texts)
    matrix = MatrixPlan("the features", shape, dtype, blocks, entries)
    return Features(matrix, ids, unlabelled.schema, texts)
