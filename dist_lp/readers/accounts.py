"""What became of each row of an input."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class RowAccount:
    """rows = used + repeated + self_loops + skipped. A header is not a row.

    Skipped are comments, titles, empty rows, rows without a label and rows of weight zero.
    """

    source: str
    kind: str
    rows: int
    used: int
    repeated: int = 0
    self_loops: int = 0
    skipped: int = 0
    location: str | None = None  # the absolute path, glob or URL, which no output may replace


def account(
    source: str, kind: str, used: int, *, repeated: int = 0, self_loops: int = 0, skipped: int = 0
) -> RowAccount:
    rows = used + repeated + self_loops + skipped
    return RowAccount(source, kind, rows, used, repeated, self_loops, skipped)


def account_facts(
    accounts: Sequence[RowAccount], corrections: Mapping[str, tuple[str, int]] | None = None
) -> list[dict[str, Any]]:
    """Describe the inputs. A correction, by kind of input, moves used rows to another heading."""
    facts = [asdict(account) for account in accounts]
    for fact in facts:
        heading, count = (corrections or {}).get(fact["kind"], ("skipped", 0))
        fact["used"] -= count
        fact[heading] += count
    return facts
