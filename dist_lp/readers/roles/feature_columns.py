"""Which columns of a table are ids, which are features, and which of those are categories."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, OptionError
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.formats.table import Table
from dist_lp.readers.names import Expected, is_unnamed, key
from dist_lp.readers.roles.columns import feature_columns, first_feature_columns


@dataclass(frozen=True)
class FeatureColumns:
    id: int | None
    used: list[int]
    categorical: list[bool]  # one for each column used
    texts: list[int]


def expected_features(
    options: ReadOptions, has_labels: bool, schema: FeatureSchema | None
) -> Expected:
    texts = options.text_column or tuple(schema.text_columns if schema else ())
    named = [options.id_column, *options.drop_columns, *options.categorical, *texts]
    named += [options.label_column, options.label_id_column] if has_labels else []
    named += schema.names or [] if schema else []
    return Expected("features", (*names.ID, *names.LABEL), tuple(named), texts)


class WidthError(InputError):
    """Rows have another number of columns than those they must match."""


def other_width(name: str, found: int, stored: int) -> InputError:
    return WidthError(
        f"There are {found:,} feature columns in {name}, but {stored:,} in the stored features. "
        "Give rows with the same columns."
    )


def first_columns(table: Table, options: ReadOptions, has_labels: bool) -> FeatureColumns:
    if options.embedder and not options.text_column:
        raise OptionError("--embedder is for texts. Name their column with --text-column.")
    roles = first_feature_columns(table, options, has_labels=has_labels)
    ids, texts = roles["id"], _text_columns(table, options.text_column)
    used = table.others(*roles.taken, *texts)
    if options.categorical == ("all",):
        return FeatureColumns(ids, used, [True] * len(used), texts)
    if options.categorical == ("auto",):
        return FeatureColumns(
            ids, used, [not table.holds_numbers(column) for column in used], texts
        )
    chosen = {table.named(name, "--categorical") for name in options.categorical}
    used += [column for column in table.folder_columns if column in chosen]
    return FeatureColumns(ids, used, [column in chosen for column in used], texts)


def _text_columns(table: Table, wanted: Sequence[str]) -> list[int]:
    return [c for name in wanted if (c := table.named(name, "--text-column")) is not None]


def _dropped(table: Table, options: ReadOptions) -> list[int | None]:
    return [table.named(name, "--drop-columns") for name in options.drop_columns]


def later_columns(
    table: Table, options: ReadOptions, has_labels: bool, schema: FeatureSchema
) -> FeatureColumns:
    """Match a table to stored features: by name if both have names, else by position."""
    kinds = [categories is not None for categories in schema.categories or []]
    if options.text_column and not schema.text_columns:
        raise OptionError("The store holds no texts. Leave out --text-column, or fit it again.")
    texts = _text_columns(table, options.text_column or schema.text_columns)
    same_shape = table.header is None and schema.names is None and table.width == schema.width
    if same_shape and schema.positions and not isinstance(options.id_column, str):
        return FeatureColumns(schema.id_position, schema.positions, kinds, texts)
    # A remembered column number says nothing of a table with another shape.
    remembered = isinstance(options.id_column, dict)
    options = dataclasses.replace(options, id_column=None) if remembered else options
    roles = feature_columns(table, options, has_labels=has_labels, stored_id=schema.id_name)
    ids, free = roles["id"], table.others(*roles.taken, *_dropped(table, options), *texts)
    if schema.names is not None and not table.nameless:
        return FeatureColumns(ids, _by_name(table, free, schema), kinds, texts)
    wanted = len(schema.positions) if schema.positions else schema.columns
    if len(free) != wanted and len(free) != 1:  # a single column may hold whole vectors
        raise other_width(table.name, len(free), wanted)
    return FeatureColumns(
        ids, free, kinds if len(free) == len(kinds) else [False] * len(free), texts
    )


def _by_name(table: Table, free: list[int], schema: FeatureSchema) -> list[int]:
    header, stored = table.header or [], schema.names or []
    if [header[column] for column in free] == stored:
        return free
    places = {key(cell): column for column, cell in enumerate(header)}
    places |= {cell: column for column, cell in enumerate(header)}
    used = [places.get(name, places.get(key(name), -1)) for name in stored]
    known = {*map(key, schema.ignored), *names.LABEL[:3]}
    extra = [c for c in sorted(set(free) - set(used)) if key(header[c]) not in known]
    if -1 in used:
        raise InputError(
            f"{table.name} lacks the column {quote(stored[used.index(-1)])} of the stored "
            f"features. {table.listing()} Give rows with the same columns."
        )
    if extra or len(set(used)) < len(used):
        raise InputError(
            f"{table.name} has the column {table.title((extra or used)[0])}, which matches no one "
            "column of the stored features. Remove it, or name it in --drop-columns."
        )
    return used


def schema_of(table: Table, columns: FeatureColumns, width: int) -> FeatureSchema:
    schema = FeatureSchema(width, table.width, columns.id, positions=columns.used)
    texts = [table.header[c] if table.header else str(c + 1) for c in columns.texts]
    schema = dataclasses.replace(schema, text_columns=texts)
    if table.header is None:
        return schema
    header, used = table.header, set(columns.used)
    id_name = None if columns.id is None or is_unnamed(header[columns.id]) else header[columns.id]
    return dataclasses.replace(
        schema,
        id_name=id_name,
        names=[header[column] for column in columns.used],
        ignored=[cell for column, cell in enumerate(header) if column not in used],
    )
