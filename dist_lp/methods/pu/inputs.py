"""Known positives as labels: given by their ids, or as a table of their own."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError
from dist_lp.ids import Ids, from_numbers, take_ids, with_reserved
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.methods.pu.split import stand_in_ids
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.inputs import Inputs, Read
from dist_lp.readers.reader import Features, Labels, Reader
from dist_lp.readers.roles.feature_columns import WidthError
from dist_lp.readers.roles.row_order import RowIds


def read_positives(reader: Reader, source: Any, order: RowIds) -> Labels:
    if not len(ids := reader.positives(source, row_ids=order)):
        raise InputError(
            f"There are no positives in {reader.accounts[-1].source}. List at least one."
        )
    return as_labels(ids)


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
    return _read(_stacked(unlabelled, positives), places, graph)


def as_labels(ids: Ids) -> Labels:
    return Labels(ids, from_numbers(np.ones(len(ids), np.int64)), np.ones(len(ids)), ids)


def _read(features: Features, places: Array, graph: GraphOptions) -> Read:
    labels = as_labels(take_ids(features.ids_or_numbers, places))
    return Read(features, labels, places, 0, None, graph, own_table=True)


def _stacked(unlabelled: Features, positives: Features) -> Features:
    """Put the positives last, under ids that no other row has."""
    sparse, dtype = unlabelled.sparse, np.result_type(unlabelled.dtype, positives.dtype)

    def blocks(rows: int) -> Iterator[Matrix]:
        for batch in chain(unlabelled.batches(rows), positives.batches(rows)):
            yield in_form(batch, sparse).astype(dtype, copy=False)

    entries = unlabelled.matrix.entries
    if entries is not None:
        entries += positives.matrix.entries or positives.rows * positives.columns
    shape = (unlabelled.rows + positives.rows, unlabelled.columns)
    ids = with_reserved(unlabelled.ids_or_numbers, stand_in_ids(positives.rows))
    texts = unlabelled.texts and positives.texts and unlabelled.texts.followed_by(positives.texts)
    matrix = Stored("the features", shape, dtype, blocks, entries)
    return Features(matrix, ids, unlabelled.schema, texts)
