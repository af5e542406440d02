"""The join of an input's rows to the nodes: by id, by index, by text or by order, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dist_lp.errors import InputError, note
from dist_lp.ids import (
    Ids,
    as_ids,
    concat_ids,
    find,
    from_texts,
    is_blank,
    is_text,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.cells import parse_numbers
from dist_lp.readers.formats.frames import counts_rows
from dist_lp.readers.roles.column_types import encode
from dist_lp.readers.roles.ids import ColumnIds, distinct, has_repeats, likely_ids
from dist_lp.readers.roles.nodes import Nodes, count_stored
from dist_lp.readers.roles.text_columns import row_texts
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.table import SAMPLE_ROWS, Table

MOST = 0.75  # of a column's ids must be those of nodes
_NEARLY_ALL = 0.9
_SAME_CELLS = 0.8  # the share that agree in two copies of a table
_COMPARED = 100  # columns
_TEXTS_AT_ONCE = 2**18
_WHOLE_NUMBER = r"^\+?0*(\d+)(\.0+)?$"


@dataclass(frozen=True)
class Rows:
    """What tells which node each of `count` rows is about.

    `ids` are from the column headed `id_header`, if the source has ids. The `others` are columns
    of its `table` that may hold the ids instead, or the nodes' texts.
    """

    name: str
    count: int
    ids: Ids | None = None
    id_header: str | None = None
    table: Table | None = None
    others: Sequence[int] = ()
    column_ids: ColumnIds | None = None  # reads those
    indexed: Any = None  # the pandas or Dask object, if its index is integers without a name

    def possible_ids(self) -> list[tuple[str, RowIds]]:
        """Return the header and the values of each column that is varied enough to be ids."""
        found = [] if self.ids is None else [(self.id_header or "", RowIds.of(self.ids))]
        if (table := self.table) is not None:
            for column, ids in self.ids_in(list(likely_ids(table, self.others))).items():
                if len(distinct(ids.read())) >= _NEARLY_ALL * ids.rows:
                    found.append((table.heading(column), ids))
        return found

    def ids_in(self, columns: Sequence[int]) -> dict[int, RowIds]:
        assert self.table is not None and self.column_ids is not None
        return self.column_ids(self.table, columns)


def node_ids(rows: Rows, nodes: Nodes) -> RowIds:
    """Return the id of each row's node. `matched` then checks them."""
    ids = _by_column(rows, nodes)
    if ids is None and rows.indexed is not None and (index := _by_index(rows, nodes)) is not None:
        ids = RowIds.of(index)
    if columns := _text_columns(rows, nodes):
        return _by_text(rows, columns, ids, nodes)
    if ids is None:
        ids = nodes.in_order(rows.name, rows.count)
        check_order(rows.table if rows.indexed is None else None, ids, nodes)
    return ids


def check_order(table: Table | None, ids: RowIds, nodes: Nodes) -> None:
    """A copy of the features' table is taken in order, so its first rows must not have moved."""
    schema = nodes.schema
    if table is None or nodes.features_of is None or schema is None or not schema.names:
        return
    shared = {
        column: (title, own)
        for title, own in schema.titled[:_COMPARED]
        if (own.categories or (own.type == "number" and own.notation != "comma"))
        and (column := table.headed([names.key(title)])) is not None
    }
    places = nodes.find(ids.head(SAMPLE_ROWS))
    if not shared or (places < 0).any():
        return
    features, origins, same = nodes.features_of(places), schema.origins(), list[bool]()
    for column, cells in table.heads(list(shared)).items():
        (title, reading), texts = shared[column], from_texts(cells[: len(places)])
        given = encode(texts, reading) if reading.categories else parse_numbers(texts, False)
        if given is not None and len(given):
            given, first = given.reshape(len(given), -1), origins.index(title)
            own = features[: len(given), first : first + given.shape[1]]
            filled = ~np.isnan(given[:, 0])
            same += map(all, np.isclose(given[filled], own[filled], rtol=0.01, atol=0.01))
    if same and np.mean(same) < _SAME_CELLS:
        raise InputError(
            f"{table.name} has no ids, and its rows are not those of the features in order. Put "
            "them back in order, or add an id column, with each row's id or its number from 0."
        )


def matched(name: str, ids: Ids, nodes: Nodes) -> tuple[Ids, Array]:
    """Return the ids as the nodes spell them, and which of them are nodes.

    So many unknown ids that the whole join is in doubt are refused.
    """
    if nodes.unknown == "a node":
        return ids, np.ones(len(ids), bool)
    if may_be_respelled(take_ids(ids, nodes.find(ids) < 0), nodes):
        ids = respelled(ids, nodes.ids())
    known = nodes.find(ids) >= 0
    if known.all():
        return ids, known
    unknown, found = distinct(take_ids(ids, ~known)), len(distinct(take_ids(ids, known)))
    if nodes.unknown == "refused":
        raise unknown_ids(name, unknown)
    if not found:
        raise no_match(name, ids, nodes.ids().show())
    strangers = len(unknown) - count_stored(nodes.store, unknown)
    is_sound = _is_sound(found, found + strangers, nodes.count or nodes.ids().rows)
    if strangers and (not is_sound or _counts_from_1(ids, nodes)):
        numbers = ", the numbers of their rows," if nodes.numbered else ""
        raise InputError(
            f"{len(unknown):,} of the {found + len(unknown):,} ids in {name} match no node: "
            f"{show(unknown)}. The nodes' ids{numbers} are {nodes.ids().show()}. Write the ids "
            "alike in both, name their columns with --id-column and --label-id-column, or remove "
            "those rows."
        )
    note(f"{len(unknown):,} of the ids in {name} match no node, and are left out.")
    return ids, known


def may_be_respelled(unknown: Ids, nodes: Nodes) -> bool:
    """Only a number has other spellings. Looking for those reads the ids of all nodes."""
    if not is_text(unknown):
        return len(unknown) > 0 and not nodes.integers
    return bool(pc.any(pc.match_substring_regex(unknown, _WHOLE_NUMBER)).as_py())


def _is_sound(found: int, wanted: int, nodes: int) -> bool:
    """Most of the ids are found, or else the input is about more than the nodes, and has them."""
    return found >= MOST * wanted or found >= _NEARLY_ALL * nodes


def _counts_from_1(ids: Ids, nodes: Nodes) -> bool:
    """Whether ids that should be row numbers lack the first, and have one past the last."""
    if not nodes.numbered or is_text(ids) or nodes.ids().text:
        return False
    numbers = to_numbers(ids)
    return bool(numbers.min() > 0 and numbers.max() == nodes.ids().greatest() + 1)


def unknown_ids(name: str, ids: Ids) -> InputError:
    return InputError(
        f"There are unknown ids in {name}, which are not nodes of the store: "
        f"{show(distinct(ids))}. Mend them or leave them out. Nothing was changed."
    )


def no_match(name: str, ids: Ids, shown_nodes: str) -> InputError:
    return InputError(
        f"No id in {name} occurs in the graph. Its ids: {show(ids)}. The graph's ids: "
        f"{shown_nodes}. Write the ids alike in both, or name their column with "
        "--label-id-column or --id-column."
    )


def plain(ids: Ids) -> Ids:
    """Spell whole numbers as a spreadsheet would: `0054`, `+54` and `54.0` are `54`."""
    if not is_text(ids):
        return ids
    return pc.replace_substring_regex(ids, _WHOLE_NUMBER, r"\1")


def _spelled_as(among: RowIds, wanted: Ids) -> Ids:
    """Return those `among` the ids whose plain spelling is one of the `wanted`."""
    return concat_ids(among.scan(partial(_with_spelling, distinct(wanted))))


def _with_spelling(wanted: Ids, ids: Ids) -> Ids:
    return take_ids(ids, find(wanted, plain(ids)) >= 0)


def respelled(ids: Ids, among: RowIds) -> Ids:
    """Replace each id that is no node by the one node that is the same number, if there is one."""
    if not len(unknown := np.flatnonzero(among.find(ids) < 0)):
        return ids
    nodes = _spelled_as(among, plain(take_ids(ids, unknown)))
    spellings = plain(nodes).dictionary_encode()
    codes = to_numbers(spellings.indices)
    owners = np.full(len(spellings.dictionary) + 1, -1)  # the last is for no spelling
    owners[codes] = np.where(np.bincount(codes)[codes] == 1, np.arange(len(nodes)), -1)
    twins = owners[find(spellings.dictionary, plain(take_ids(ids, unknown)))]
    if (twins < 0).all():
        return ids
    places = np.arange(len(ids))
    places[unknown[twins >= 0]] = len(ids) + np.arange(np.count_nonzero(twins >= 0))
    return take_ids(concat_ids([ids, take_ids(nodes, twins[twins >= 0])]), places)


def share_found(ids: RowIds, among: RowIds) -> float:
    """Return the share of some of the `ids` that are `among` others, or 0 if that is too few."""
    some = distinct(plain(ids.sample()))
    found = among.find(some) >= 0
    if among.text and not found.all():
        found = find(plain(_spelled_as(among, some)), some) >= 0
    share = float(found.mean()) if len(some) else 0.0
    return share if _is_sound(round(share * ids.rows), ids.rows, among.rows) else 0.0


def _by_column(rows: Rows, nodes: Nodes) -> RowIds | None:
    """A column headed as the nodes' ids are, or else the column that holds most of them."""
    own = None if rows.ids is None else RowIds.of(rows.ids)
    if not rows.others or (own is not None and nodes.unknown == "a node"):
        return own
    table, id_name = rows.table, nodes.schema.id_name if nodes.schema else None
    if table is not None and id_name is not None:
        column = table.headed([names.key(id_name)])
        if column is not None and column in rows.others and (named := rows.ids_in([column])):
            return named[column]
    if own is not None and np.mean(nodes.find(own.sample()) >= 0) >= MOST:
        return own
    keys = rows.possible_ids()
    shares = [share_found(ids, nodes.ids()) for _, ids in keys]
    if any(shares):
        best = [key for key, share in zip(keys, shares, strict=True) if share == max(shares)]
        return _only_key(rows.name, best)
    if rows.ids is None and not nodes.numbered:  # ids that fit no node are refused, not ignored
        return next((ids for header, ids in keys if names.is_like_an_id(header)), None)
    return own


def _only_key(name: str, keys: list[tuple[str, RowIds]]) -> RowIds:
    keys = [own for own in keys if names.is_like_an_id(own[0])] or keys
    if any(not ids.equals(keys[0][1]) for _, ids in keys):
        raise InputError(
            f"In {name}, the columns {keys[0][0]!r} and {keys[-1][0]!r} could both hold the nodes' "
            "ids. Name one with --label-id-column."
        )
    return keys[0][1]


def _by_index(rows: Rows, nodes: Nodes) -> Ids | None:
    """An index without a name is that of the features' frame, or ids, or else counts the rows."""
    index, is_whole = _index(rows.indexed), rows.count == nodes.count
    ids = as_ids(index)
    # A Series that has a name was a frame's column. One without was made from ids.
    is_column = getattr(rows.indexed, "name", "") is not None
    if nodes.frame is not None and (is_whole or is_column):
        own = as_ids(_index(nodes.frame))
        if own.equals(ids):
            return None
        if has_repeats(own) and not (is_whole and counts_rows(index)):
            raise _restarting(rows.name)
        if not has_repeats(own) and ((places := find(own, ids)) >= 0).all():
            by_index, header = nodes.ids().take(places), getattr(rows.indexed, "name", None)
            are_ids_too = (nodes.find(ids) >= 0).all() and not by_index.equals(ids)
            if are_ids_too and not is_whole and header not in getattr(nodes.frame, "columns", ()):
                raise InputError(
                    f"The index of {rows.name} could name rows of the features, or their ids. Pass "
                    "labels.reindex(features.index) for rows, or labels.to_dict() for ids."
                )
            return by_index
    elif _may_restart(rows.indexed):
        if is_whole:
            return None
        raise _restarting(rows.name)
    if not counts_rows(index) and not (is_whole and nodes.numbered):
        return ids
    if not is_whole:
        return ids
    places = nodes.find(ids)
    if (places < 0).any() and index.is_monotonic_increasing:  # as after a filter
        return None
    if (places < 0).any() or _is_reordering(ids, nodes):
        raise InputError(
            f"The index of {rows.name} and the nodes have their ids in different orders. Pass "
            "labels.to_numpy() to match them by position, or labels.to_dict() to match by index."
        )
    return ids


def _is_reordering(ids: Ids, nodes: Nodes) -> bool:
    """Ids that were themselves a frame's index leave no doubt."""
    schema = nodes.schema
    were_index = schema is not None and schema.id_position is not None and not schema.id_name
    return not were_index and not nodes.ids().read().equals(ids)


def _index(frame: Any) -> Any:
    return frame.index.compute() if hasattr(frame, "npartitions") else frame.index


def _may_restart(frame: Any) -> bool:
    return getattr(frame, "npartitions", 1) > 1 and not frame.known_divisions


def _restarting(name: str) -> InputError:
    return InputError(
        f"The index of {name} does not say which rows they belong to, as it starts again in each "
        "part of the table. Give a label or NaN for every row, or set an index of ids on both."
    )


def _text_columns(rows: Rows, nodes: Nodes) -> list[int]:
    """Return the rows' columns of text, if they have those that the nodes' texts came from."""
    if rows.table is None or nodes.schema is None or nodes.texts_of is None or not rows.count:
        return []
    found = [rows.table.headed([names.key(header)]) for header in nodes.schema.text_columns]
    if found == [None]:
        found = [rows.table.headed(["text"])]
    return [] if None in found else [column for column in found if column is not None]


def _by_text(rows: Rows, columns: list[int], ids: RowIds | None, nodes: Nodes) -> RowIds:
    """Keep the ids or the order, unless the texts show that the rows are about other nodes."""
    assert rows.table is not None and nodes.texts_of is not None
    chunks = map(row_texts, rows.table.chunks(columns))
    first, agreement = next(chunks), 0.0
    if ids is None and rows.count == nodes.count:
        ids = nodes.in_order(rows.name, rows.count)
    if ids is not None:
        agreement = to_numbers(pc.equal(nodes.texts_of(ids.head(len(first))), first)).mean()
        if agreement == 1:
            return ids
    texts, everyone = concat_ids([first, *chunks]), nodes.ids()
    wanted = texts.dictionary_encode()
    owners = np.full(len(wanted.dictionary), -1)
    for start in range(0, everyone.rows, _TEXTS_AT_ONCE):
        some = everyone.between(start, start + _TEXTS_AT_ONCE).read()
        own = nodes.texts_of(some).dictionary_encode()
        firsts = start + np.unique(to_numbers(own.indices), return_index=True)[1]
        places = find(own.dictionary, wanted.dictionary)
        owners = np.where((owners < 0) & (places >= 0), firsts[places], owners)
    owners = np.where(is_blank(texts), -1, owners[to_numbers(wanted.indices)])
    found = owners >= 0
    is_plausible = agreement or rows.ids is not None
    if ids is not None and is_plausible and agreement >= found[: len(first)].mean():
        return ids  # some texts were edited, and none is another node's
    note(f"The rows of {rows.name} are matched to the nodes by their texts.")
    owned = concat_ids([everyone.take(owners[found]), take_ids(texts, ~found)])
    places = np.argsort(np.argsort(~found, kind="stable"))  # a text stands for its unknown id
    return RowIds.of(take_ids(owned, places))
