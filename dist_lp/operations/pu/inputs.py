"""The forms of PU input, each read as `fit` reads its own: nodes, and labels for some of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.pu import PUOptions
from dist_lp.errors import InputError, OptionError, warn
from dist_lp.ids import Ids, find, from_numbers, show, take_ids, with_reserved
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.methods.given import make_given
from dist_lp.methods.pu.split import stand_in_ids
from dist_lp.operations.fit import FitInputs, Read, read_inputs
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.reader import Features, Labels, Reader
from dist_lp.readers.roles.feature_columns import WidthError
from dist_lp.readers.roles.row_order import RowIds


@dataclass(frozen=True)
class PUInputs:
    """Each is a path, or anything else that a `Reader` takes."""

    positives: Any = None
    unlabelled: Any = None
    features: Any = None
    positive_ids: Any = None
    edges: Any = None
    nodes: Any = None

    def __post_init__(self) -> None:
        given = {name for name, source in vars(self).items() if source is not None}
        by_ids = "positive_ids" in given and not given & {"positives", "unlabelled"}
        if given != {"positives", "unlabelled"} and not (by_ids and given & {"features", "edges"}):
            raise OptionError(
                "Give either --positives and --unlabelled, or --positive-ids with --features, "
                "--edges or both."
            )
        if "nodes" in given and "edges" not in given:
            raise OptionError(
                "--nodes goes with --edges. Features name their rows in an id column."
            )


class _GraphInputs(FitInputs):
    """The inputs of a fit on edges, whose `labels` list the known positives."""

    def read_labels(self, reader: Reader, solve: SolveOptions, order: RowIds) -> Labels:
        return _as_labels(_positive_ids(reader, self.labels, order))


def _positive_ids(reader: Reader, source: Any, order: RowIds) -> Ids:
    if not len(ids := reader.positives(source, row_ids=order)):
        raise InputError(
            f"There are no positives in {reader.accounts[-1].source}. List at least one."
        )
    return ids


def read_pu_inputs(
    reader: Reader, inputs: PUInputs, options: PUOptions
) -> tuple[Read, Features | None]:
    """Return the nodes with the known positives as labels, and positives that are not nodes.

    Those are a table of positives for `gw`, which need not have the unlabelled rows' columns.
    """
    graph = options.graph()
    if inputs.edges is not None:
        sources = _GraphInputs(inputs.positive_ids, inputs.features, inputs.edges, inputs.nodes)
        return read_inputs(reader, sources, GraphOptions(seed=graph.seed), SolveOptions()), None
    if inputs.features is not None:
        return _marked(reader, inputs, graph), None
    unlabelled = reader.features(inputs.unlabelled)
    if options.method == "gw" and not unlabelled.texts:  # embedded texts have the same columns
        return _read(unlabelled, np.empty(0, np.int64), graph), reader.features(inputs.positives)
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
    return _read(_stacked(unlabelled, positives), places, graph), None


def as_given(known: Array) -> GivenLabels:
    """Return the known positives at these slots as given labels of one class."""
    return make_given(known, from_numbers(np.ones(len(known), np.int64)), np.ones(len(known)))


def _as_labels(ids: Ids) -> Labels:
    return Labels(ids, from_numbers(np.ones(len(ids), np.int64)), np.ones(len(ids)), ids)


def _read(features: Features, places: Array, graph: GraphOptions) -> Read:
    return Read(
        features, _as_labels(take_ids(features.ids_or_numbers, places)), places, 0, None, graph
    )


def _marked(reader: Reader, inputs: PUInputs, graph: GraphOptions) -> Read:
    features = reader.features(inputs.features)
    ids = features.ids_or_numbers
    wanted = _positive_ids(reader, inputs.positive_ids, ids)
    places = find(ids, wanted)
    found = places >= 0
    if not found.any():
        raise InputError(
            f"No positive id occurs in the features. Positive ids: {show(wanted)}. The features' "
            f"ids: {show(ids)}. Write the ids alike in both, or name their column with --id-column."
        )
    if not found.all():
        warn(
            f"{np.count_nonzero(~found):,} of the {len(found):,} positive ids are left out, as "
            f"they have no features: {show(take_ids(wanted, ~found))}."
        )
    return _read(features, np.sort(places[found]), graph)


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
