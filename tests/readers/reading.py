"""Read a source, and return plain Python values."""

import numpy as np

from dist_lp.config.reading import LabelType, ReadOptions
from dist_lp.execution.runtime import Runtime
from dist_lp.readers.reader import Reader
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds


def reader(memory=2**28, **options):
    return Reader(ReadOptions(**options), memory, Runtime(2, memory))


def edge_list(found):
    ids, listed = found.ids.to_pylist(), []
    for sources, targets, weights in found.batches(1000):
        assert sources.dtype == targets.dtype == np.int32 and len(sources) <= 1000
        columns = [[ids[i] for i in sources], [ids[i] for i in targets]]
        listed += zip(*columns, *([] if weights is None else [weights.tolist()]), strict=True)
    assert len(listed) == found.count
    return listed


def edges(source, **options):
    with reader(**options) as opened:
        return edge_list(opened.edges(source))


def labels(source, multi_label=False, row_ids=None, **options):
    nodes = row_ids and Nodes.of(RowIds.of(row_ids))
    with reader(**options) as opened:
        found = opened.labels(
            source, kind=LabelType.TAGS if multi_label else LabelType.CLASS, row_ids=nodes
        )
        return list(zip(found.ids.to_pylist(), found.labels.to_pylist(), strict=True))


def ids(source, **options):
    with reader(**options) as opened:
        return opened.ids(source).to_pylist()


def positives(source, **options):
    with reader(**options) as opened:
        return opened.positives(source).to_pylist()


def scores(source, **options):
    with reader(**options) as opened:
        values = opened.scores(source).values
        return next(values.batches(values.rows)).tolist()


def features(source, labels=None, schema=None, **options):
    """Return the ids or None, the dense matrix, and the schema."""
    with reader(**options) as opened:
        found = opened.features(source, labels=labels, schema=schema)
        batches = list(found.batches(7))
    assert all(batch.shape == (7, found.columns) for batch in batches[:-1])
    assert all(batch.dtype == found.dtype for batch in batches)
    assert found.sparse or all(batch.flags.c_contiguous for batch in batches)
    matrix = np.concatenate([batch.toarray() if found.sparse else batch for batch in batches])
    assert matrix.shape == (found.rows, found.columns)
    return found.ids and found.ids.read().to_pylist(), matrix, found.schema
