"""Which columns of a table are ids, which are features, and which are texts to embed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema, Reading
from dist_lp.errors import InputError, OptionError, note
from dist_lp.ids import Ids, from_texts, is_text, quote
from dist_lp.readers import names
from dist_lp.readers.names import is_unnamed, key, name_of
from dist_lp.readers.roles.column_types import FeatureColumns, Values, parsed_type
from dist_lp.readers.roles.columns import feature_columns
from dist_lp.readers.roles.ids import ColumnIds, likely_ids, repeats
from dist_lp.readers.roles.labels import Listing
from dist_lp.readers.roles.matching import Rows, share_found
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.table import Table

_NO_CHANCE = 20  # rows: fewer may be distinct, or hold the labels' ids, by chance
_CODE = re.compile(r"[\w@.:/#-]+", re.ASCII)


class WidthError(InputError):
    """Rows have another number of columns than those they must match."""


def other_width(name: str, found: int, stored: int) -> InputError:
    return WidthError(
        f"There are {found:,} feature columns in {name}, but {stored:,} in the stored features. "
        "Give rows with the same columns."
    )


def table_columns(
    table: Table, options: ReadOptions, has_labels: bool, schema: FeatureSchema | None
) -> FeatureColumns:
    """`has_labels` says that the table is that of the labels too."""
    if not table.width:
        raise no_rows(table)
    if schema is None:
        return _first_columns(table, options, has_labels)
    return _later_columns(table, options, has_labels, schema)


def no_rows(table: Table) -> InputError:
    return InputError(f"There are no rows in {table.name}. Give a table of features.")


def _first_columns(table: Table, options: ReadOptions, has_labels: bool) -> FeatureColumns:
    roles = feature_columns(table, options, has_labels=has_labels, is_first=True)
    ids, texts = roles["id"], _text_columns(table, options.text_column)
    used = table.others(*roles.taken, *texts)
    chosen = set(used) if options.categorical == ("all",) else set()
    if options.categorical not in (("all",), ("auto",)):
        chosen = {table.locate(name) or 0 for name in options.categorical}
        used += [column for column in table.folder_columns if column in chosen]
    chosen.update(table.categorical)
    readings = {column: Reading("category" if column in chosen else "number") for column in used}
    return FeatureColumns(ids, readings, texts)


def _text_columns(table: Table, wanted: Sequence[str]) -> list[int]:
    return [c for name in wanted if (c := table.named(name, "--text-column")) is not None]


def _later_columns(
    table: Table, options: ReadOptions, has_labels: bool, schema: FeatureSchema
) -> FeatureColumns:
    """Match a table to stored features: by name if both have names, else by position."""
    if options.text_column and not schema.text_columns:
        raise OptionError("The store holds no texts. Leave out --text-column, or fit it again.")
    texts = _text_columns(table, options.text_column or schema.text_columns)
    same_shape = table.header is None and schema.names is None and table.width == schema.width
    if same_shape and schema.positions and not isinstance(options.id_column, str):
        return FeatureColumns(schema.id_position, _paired(schema.positions, schema), texts)
    # A remembered column number says nothing of a table with another shape.
    remembered = isinstance(options.id_column, dict)
    options = replace(options, id_column=None) if remembered else options
    roles = feature_columns(table, options, has_labels=has_labels, stored_id=schema.id_name)
    dropped = [table.named(name, "--drop-columns") for name in options.drop_columns]
    ids, free = roles["id"], table.others(*roles.taken, *dropped, *texts)
    if schema.names is not None and not table.nameless:
        return FeatureColumns(ids, _paired(_by_name(table, free, schema), schema), texts)
    if len(free) == len(schema.readings):
        return FeatureColumns(ids, _paired(free, schema), texts)
    all_numbers = schema.numbers + len(schema.flagged) >= schema.columns
    if not all_numbers or len(free) not in (1, schema.numbers):
        raise other_width(table.name, len(free), len(schema.readings) or schema.columns)
    return FeatureColumns(ids, dict.fromkeys(free, Reading()), texts)  # one may hold whole vectors


def _paired(used: Sequence[int], schema: FeatureSchema) -> dict[int, Reading]:
    pairs = zip(used, schema.readings, strict=True)
    return {column: own for column, own in pairs if own.is_feature}


def _by_name(table: Table, free: list[int], schema: FeatureSchema) -> list[int]:
    """Find the stored columns. Others are passed over."""
    header, stored = table.header or [], schema.names or []
    if [header[column] for column in free] == stored:
        return free
    places = {key(cell): column for column, cell in enumerate(header)}
    places |= {cell: column for column, cell in enumerate(header)}
    used = [places.get(name, places.get(key(name), -1)) for name in stored]
    needed = [
        (c, name) for c, (name, own) in zip(used, schema.titled, strict=True) if own.is_feature
    ]
    spellings, taken = Counter(header), Counter(column for column, _ in needed)
    if absent := [quote(name) for column, name in needed if column < 0]:
        raise InputError(
            f"{table.name} lacks the column {', '.join(absent[:20])} of the stored features. "
            f"{table.listing()} Give rows with the same columns."
        )
    if twice := [name for column, name in needed if max(taken[column], spellings[name]) > 1]:
        raise InputError(
            f"It is not clear which column of {table.name} is {quote(twice[0])}. "
            "Give each column a header of its own."
        )
    known = {*map(key, schema.ignored), *names.LABEL[:3]}
    if extra := [c for c in sorted(set(free) - set(used)) if key(header[c]) not in known]:
        listed = ", ".join(map(table.title, extra[:20]))
        note(f"{table.name} has columns that the store does not use: {listed}.")
    return used


def schema_of(table: Table, columns: FeatureColumns) -> FeatureSchema:
    """Return the schema of a first table, as far as it does not depend on the numbers."""
    used, header = list(columns.readings), table.header
    id_name = "" if columns.id is None else table.heading(columns.id)
    return FeatureSchema(
        0,
        table.width,
        columns.id,
        id_name=None if is_unnamed(id_name) else id_name,
        positions=used,
        names=header and [header[column] for column in used],
        readings=list(columns.readings.values()),
        text_columns=[header[c] if header else str(c + 1) for c in columns.texts],
        ignored=[cell for c, cell in enumerate(header or ()) if c not in columns.readings],
    )


def without_restarting_index(table: Table, column_ids: ColumnIds) -> Table:
    """Dask writes an index that counts from 0 again in each part. It is no id and no feature."""
    index = table.unnamed_index
    if index is None or (len(table.partitions) == 1 and table.sample is not None):
        return table
    ids = column_ids(table, [index]).get(index)
    restarts = ids is not None and repeats(ids)[1]
    return replace(table, spared=(*table.spared, index)) if restarts else table


def with_roles(
    table: Table,
    options: ReadOptions,
    labels: Listing | None,
    linked: Ids | None,
    column_ids: ColumnIds,
) -> Table:
    """In a first table, spare a column that is headed as the labels, and find ids by their values.

    `linked` are some ids of the edges, if there are any.
    """
    if not table.nameless:
        headers = ["label", name_of(options.label_column or ""), labels.header if labels else None]
        own = [c for c in table.others() if names.heads_labels(table.header or [], c, headers)]
        table = replace(table, spared=(*table.spared, *own))
    if isinstance(options.id_column, str) or not table.width:
        return table
    rows = labels.rows if labels else None
    return replace(table, key=_id_column(table, options, rows, linked, column_ids))


def holds_any(table: Table, column_ids: ColumnIds, ids: Ids) -> bool:
    """Whether a column of texts that may be the table's ids has one of these."""
    known = table.headed(names.ID)
    columns = list(likely_ids(table, range(table.width))) if known is None else [known]
    found = column_ids(table, columns).values()
    return any(own.text and (own.find(ids) >= 0).any() for own in found)


def _id_column(
    table: Table, options: ReadOptions, rows: Rows | None, linked: Ids | None, column_ids: ColumnIds
) -> int | None:
    """Return the distinct column that holds the labels' ids, or else one that is plainly ids."""
    shared = key(rows.id_header or "") if rows else ""
    known = table.headed(names.ID)
    if known is not None and not _may_be_elsewhere(table, known, rows):
        return None
    named = [*options.drop_columns, *options.text_column, *options.categorical]
    named += [] if options.label_column is None else [name_of(options.label_column)]
    if rows is None and options.label_id_column is not None:
        return None
    taken = [*map(table.locate, named), table.headed(["text"])]
    column = table.headed([shared], [*taken, known]) if shared else None
    if column is not None and names.is_like_an_id(table.heading(column)):
        return column
    free = table.others(*taken)
    if len(free) + len(options.text_column) < 2:
        return None
    likely = likely_ids(table, free)
    index = None if table.row_names in table.spared else table.row_names
    keys = [] if rows is None or not likely else rows.possible_ids()
    if not keys and likely and linked is not None:
        keys = [("", RowIds.of(linked))]
    if keys and (found := _holding(table, list(likely), index, keys, column_ids)) is not None:
        return found
    if index is not None or (rows is not None and rows.ids is not None):
        return None
    plain = [c for c in likely if _is_plainly_ids(table, c, likely[c], c == free[0])]
    filled = column_ids(table, plain)
    found = next((c for c, ids in filled.items() if not repeats(ids)[1]), None)
    if found is None and free and free[0] not in filled and _are_ids_with_gaps(table, free[0]):
        return free[0]  # whose empty cells are then refused
    return found


def _are_ids_with_gaps(table: Table, column: int) -> bool:
    cells = table.head(column) if names.is_like_an_id(table.heading(column)) else []
    filled = [cell for cell in cells if cell]
    return len(set(filled)) == len(filled) > 0.9 * len(cells) and table.sample is not None


def _may_be_elsewhere(table: Table, known: int, rows: Rows | None) -> bool:
    """Whether the labels' ids are headed as another column is, or are words beside numbers."""
    if rows is None or rows.ids is None:
        return False
    if rows.id_header and table.headed([key(rows.id_header)], [known]) is not None:
        return True
    return is_text(rows.ids) and table.holds_numbers(known)


def _is_plainly_ids(table: Table, column: int, cells: list[str], is_first: bool) -> bool:
    if names.is_like_an_id(table.heading(column)):
        return True
    codes = all(_CODE.fullmatch(cell) and not names.is_number(cell) for cell in cells)
    if not (is_first and codes and len(cells) >= _NO_CHANCE):
        return False
    return parsed_type(Values.of(from_texts(cells))) is None  # dates and amounts are features


def _holding(
    table: Table,
    likely: list[int],
    index: int | None,
    keys: list[tuple[str, RowIds]],
    column_ids: ColumnIds,
) -> int | None:
    """Choose by the share of the labels' ids that a column holds, and then by its header."""
    columns = column_ids(table, list(dict.fromkeys(likely if index is None else [*likely, index])))
    scores: dict[int | None, tuple[float, int]] = {}
    for column, ids in columns.items():
        if repeats(ids)[1]:
            continue
        own = table.heading(column)
        rank = 3 if names.is_like_an_id(own) else 2 * (column == index or ids.rows >= _NO_CHANCE)
        scores[column] = max(
            (share_found(wanted, ids), 4 if own and key(header) == key(own) else rank)
            for header, wanted in keys
        )
        if index is None and None not in scores:  # the rows' numbers
            numbers = RowIds.numbers(0, ids.rows)
            scores[None] = max(share_found(wanted, numbers) for _, wanted in keys), 1
    best = [column for column, score in scores.items() if score == max(scores.values())]
    if not best or best[0] is None or not scores[best[0]][0]:
        return None
    if not columns[best[0]].equals(columns[best[-1] or 0]):
        raise InputError(
            f"In {table.name}, the columns {table.title(best[0])} and {table.title(best[-1] or 0)} "
            "both hold the ids of the labels. Name one as the --id-column."
        )
    return best[0]
