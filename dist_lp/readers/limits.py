"""The stated limits of an input. Each is checked before the memory for it is taken."""

from dist_lp.errors import InputError

LINE_CHARACTERS = 16_000_000
TABLE_COLUMNS = 100_000
FEATURE_COLUMNS = 50_000_000
CLASSES = 100_000
NODES = 2**31 - 1
SHEET_CELLS = 20_000_000


def check_limit(source: str, count: int, limit: int, what: str, fix: str) -> None:
    if count > limit:
        raise InputError(f"{source} has {count:,} {what}, and the limit is {limit:,}. {fix}")
