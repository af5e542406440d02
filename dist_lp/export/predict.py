"""`predict`: label rows that are not in the store, which stays as it is."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dist_lp.config.export import ExportOptions
from dist_lp.errors import StoreError, note
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.predictions import empty_table
from dist_lp.export.tables import Partitions, write_table
from dist_lp.methods.base import RecordBatch
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.neighbours.index import NeighbourIndex
from dist_lp.neighbours.search import batch_rows
from dist_lp.operations.features import check_embedder, query_rows
from dist_lp.operations.session import Session
from dist_lp.text.embedding import embedder_bytes

_SCORE_BYTES = 16  # for each score of each neighbour of a row, with its copies


def predict(
    session: Session, version: Version, source: Any, options: Mapping[str, Any]
) -> Iterator[RecordBatch]:
    """Yield tables with the columns of an export, a batch of rows at a time."""
    if version.source == "edges" and not version.column(Field.EMBEDDING):
        raise StoreError(
            "The store was made from edges, and has no model of features to apply to new rows. "
            "Add the new nodes with `dist-lp update --add-edges`."
        )
    later = embedder_bytes(version.embedder) if version.embedder.name else 0
    work = session.reading(version, loaded_later=later)
    method, export = method_of(version), ExportOptions.pick(options)
    method.check(export)
    check_embedder(version, options)
    if version.source == "edges":
        note("These rows have no edges. For better answers, add them with theirs by `update`.")
    with session.reader(version.reading.changed(options), version) as reader:
        features, start = reader.features(source, schema=version.schema), 0
        ids = features.ids_or_numbers
        if not features.rows:
            yield empty_table(method, export)
        for rows in query_rows(work, version, features, _batch_rows(work, version)):
            stop = start + rows.shape[0]
            yield method.table(ids.between(start, stop).read(), method.predict(work, rows, export))
            start = stop


def predict_into(
    session: Session, version: Version, source: Any, out: str, options: Mapping[str, Any]
) -> int:
    """Write the predictions to `out`, and return the number of rows."""
    inputs = {"the rows to label": source}
    output = guarded(version.store, session.runtime, out, inputs=inputs)
    output = replace(output, spreadsheet=ExportOptions.pick(options).spreadsheet)
    return write_table(Partitions.of(predict(session, version, source, options)), output)


def _batch_rows(work: Work, version: Version) -> int:
    values = len(method_of(version).classes) + 4
    if version.column(Field.EMBEDDING):
        values += 2 * version.column(Field.EMBEDDING).width
    if version.source == "edges":
        features = version.column(Field.FEATURES)
        values += features.values // version.slots
        return max(1, work.plan.room // 2 // (4 * _SCORE_BYTES * values))
    index = NeighbourIndex.open(version)
    row_bytes = _SCORE_BYTES * (index.width + 4) * values
    return max(1, min(work.plan.room // 2 // row_bytes, batch_rows(work, index, index.width)))
