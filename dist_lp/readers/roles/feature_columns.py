"""Which columns of a table are ids, which are features, and which are texts to embed."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema, Reading
from dist_lp.errors import InputError, OptionError, note
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.names import Expected, is_unnamed, key
from dist_lp.readers.roles.columns import feature_columns
from dist_lp.readers.table import Table


@dataclass(frozen=True)
class FeatureColumns:
    id: int | None
    readings: dict[int, Reading]  # of the features, in the order of the matrix
    texts: list[int]
    counted: frozenset[int] = frozenset()  # the features that hold more than plain numbers


def expected_features(
    options: ReadOptions, has_labels: bool, schema: FeatureSchema | None
) -> Expected:
    texts = options.text_column or tuple(schema.text_columns if schema else ())
    texts = texts or (("text",) if options.embedder else ())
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


def later_columns(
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
    options = dataclasses.replace(options, id_column=None) if remembered else options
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
    used, readings = list(columns.readings), list(columns.readings.values())
    schema = FeatureSchema(0, table.width, columns.id, positions=used, readings=readings)
    texts = [table.header[c] if table.header else str(c + 1) for c in columns.texts]
    schema = dataclasses.replace(schema, text_columns=texts)
    if table.header is None:
        return schema
    header = table.header
    id_name = None if columns.id is None or is_unnamed(header[columns.id]) else header[columns.id]
    return dataclasses.replace(
        schema,
        id_name=id_name,
        names=[header[column] for column in used],
        ignored=[cell for column, cell in enumerate(header) if column not in columns.readings],
    )
