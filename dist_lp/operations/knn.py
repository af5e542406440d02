"""Neighbour lists in input order, without a model."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.execution.plan import Shape
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.neighbours.build import build_lists
from dist_lp.neighbours.index import read_lists
from dist_lp.operations.features import store_features, with_default_embedder
from dist_lp.operations.session import Session


def nearest(session: Session, source: Any, options: Mapping[str, Any]) -> tuple[Array, Array]:
    graph = GraphOptions.pick(options)
    with session.reader(ReadOptions.pick(options)) as reader:
        features = reader.features(source)
        rows, k = features.rows, graph.neighbours(features.rows)
        work = session.plan(Shape(rows, 32 * k + features.nbytes / rows), graph.block_rows)
        work.plan.require_in_all(2 * 16 * rows * k, f"A table of {k} neighbours for {rows:,} rows")
        with session.writing(work) as work:
            work.draft.durable, work.draft.private = False, work.runtime.is_local
            place = partial(build_lists, work, options=graph)
            reading = with_default_embedder(session.runtime, features, reader.options)
            version, _ = store_features(work, features, reading, place, resumable=False)
            ranks = np.append(version.column(Field.RANK).whole(), -1)  # a padding of -1 stays
            indices, distances = np.empty((rows, k), np.int64), np.empty((rows, k))
            for block in version.blocks:
                slots, lengths = read_lists(version, block)
                own = ranks[version.span(block)]
                indices[own], distances[own] = ranks[slots[:, :k]], lengths[:, :k]
            work.draft.abandon()
    return indices, distances
