"""Labels: joined to their nodes, and with their meaning settled."""

from dataclasses import dataclass

import numpy as np

from dist_lp.config.reading import LabelType, ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, listing_problems, note, refuse
from dist_lp.ids import Ids, from_numbers, quote, row_ids, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.names import LABEL, heads_labels, key
from dist_lp.readers.roles.ids import distinct
from dist_lp.readers.roles.label_sources import Listing
from dist_lp.readers.roles.matching import matched, node_ids
from dist_lp.readers.roles.meaning import LabelColumn, as_classes, as_marks, as_numbers
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.table import RowAccount, account


@dataclass(frozen=True)
class Labels:
    """One entry for each distinct (id, label). `listed` has the ids without a label too."""

    ids: Ids
    labels: Ids
    weights: Array
    listed: Ids


def no_labels(*, numeric: bool) -> Labels:
    ids = row_ids(0, 0)
    return Labels(ids, from_numbers(np.empty(0)) if numeric else ids, np.empty(0), ids)


def note_unread_labels(schema: FeatureSchema, options: ReadOptions) -> None:
    for name in schema.ignored:
        if key(name) in LABEL and name not in options.drop_columns:
            note(f"The column {quote(name)} is not read. For its labels, name the --label-column.")


def settle(
    listing: Listing,
    nodes: Nodes,
    kind: LabelType | None,
    options: ReadOptions,
    stored: Ids | None,
) -> tuple[Labels, RowAccount]:
    """A refusal lists what is wrong with the join, with the labels, and between them."""
    rows, problems = listing.rows, list[str]()
    listed, entries, labels = None, np.arange(len(listing.labels)), listing.labels
    with listing_problems(problems):
        listed = sides.named(node_ids(rows, nodes), options)
    owned = listed if listed is None or rows.ids is None else distinct(listed)
    is_whole = True if rows.ids is None else None
    column = LabelColumn(
        rows.name,
        labels,
        listing.owners,
        has_blanks=_count_rows(listing.owners) < rows.count,
        is_whole=is_whole if nodes.count is None else rows.count >= nodes.count,
        one_row_each=listed is None or owned is None or len(owned) == len(listed),
        written=listing.written,
        in_array=listing.in_array,
        missing_label=options.missing_label,
        stored=stored,
    )
    with listing_problems(problems):
        entries, labels = _meaning(column, kind, is_fit=nodes.unknown != "refused")
    if nodes.unknown == "refused":
        problems += _leaks(listing, nodes)
    if listed is None:
        raise InputError("\n".join(problems))
    ids, weights = take_ids(listed, listing.owners[entries]), np.ones(len(entries))
    if listing.weights is not None:
        weights = listing.weights[entries]
    used = weights > 0
    with listing_problems(problems):
        ids, known = matched(rows.name, ids, nodes)
        used &= known
    if not used.all():
        ids, labels, weights = take_ids(ids, used), take_ids(labels, used), weights[used]
    with listing_problems(problems):
        kept = _distinct_pairs(rows.name, ids, labels, weights, kind)
    refuse(problems)
    labelled = _count_rows(listing.owners[entries[used]])
    repeated, skipped = len(ids) - len(kept), listing.skipped + rows.count - labelled
    return (
        Labels(take_ids(ids, kept), take_ids(labels, kept), weights[kept], owned),
        account(rows.name, "labels", len(kept), repeated=repeated, skipped=skipped),
    )


def _count_rows(owners: Array) -> int:
    return int(np.count_nonzero(np.diff(owners, prepend=-1)))


def _leaks(listing: Listing, nodes: Nodes) -> list[str]:
    """A store that was fitted before these labels came may have their column as a feature."""
    features = (nodes.schema and nodes.schema.names) or []
    return [
        f"The labels of {listing.rows.name} are headed {quote(name)}, as is a stored feature. "
        "Fit again with that column as the --label-column, or in --drop-columns. If it is another "
        "thing, head the labels `label`."
        for column, name in enumerate(features)
        if name != "label" and heads_labels(features, column, [listing.header])
    ]


def _meaning(column: LabelColumn, kind: LabelType | None, is_fit: bool) -> tuple[Array, Ids]:
    if kind is None:
        return as_marks(column.name, column.labels, any_word=is_fit)
    if kind is LabelType.NUMBER:
        return as_numbers(column)
    return as_classes(column, kind is LabelType.TAGS)


def _distinct_pairs(
    name: str, ids: Ids, labels: Ids, weights: Array, kind: LabelType | None
) -> Array:
    """Return the entries to keep: of a repeated (id, label), the one with the largest weight."""
    classes, nodes = labels.dictionary_encode(), ids.dictionary_encode()
    count = len(classes.dictionary)
    if len(nodes.dictionary) == len(ids):
        return np.arange(len(ids))
    node = to_numbers(nodes.indices).astype(np.int64)
    pairs = node * count + to_numbers(classes.indices)
    order = np.lexsort((-weights, pairs))
    kept = order[np.diff(pairs[order], prepend=-1) > 0]
    clashes = np.flatnonzero(np.diff(node[kept]) == 0)
    if len(clashes) and kind is not LabelType.TAGS:
        several = ", or pass --multi-label" if kind is LabelType.CLASS else ""
        both, others = kept[clashes[0] : clashes[0] + 2], distinct(take_ids(ids, kept[clashes]))[1:]
        more = f" So do {show(others)}." if len(others) else ""
        raise InputError(
            f"In {name}, the id {show(take_ids(ids, both[:1]))} has different labels: "
            f"{show(take_ids(labels, both))}.{more} Keep one{several}."
        )
    return np.sort(kept)
