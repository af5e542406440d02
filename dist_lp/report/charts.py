"""Where the marks of the page's pictures lie. templates/parts.html draws them, as SVG."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dist_lp.errors import printable
from dist_lp.kernels.arrays import Array

LEFT, RIGHT, TOP, BOTTOM = 58, 448, 12, 190  # of the area between the axes
NAME_COLUMNS = 20
_LETTER = 7.5


class Axes(NamedTuple):
    """The text of each tick, by its coordinate."""

    across: Mapping[float, str]
    up: Mapping[float, str]


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    tip: str


def across(share: float) -> float:
    return LEFT + share * (RIGHT - LEFT)


def up(share: float) -> float:
    return BOTTOM - share * (BOTTOM - TOP)


def histogram(layers: Mapping[str, Array]) -> tuple[Axes, list[Bar]]:
    """Stack counts in bins up to 1, which are named by their colours."""
    totals = np.sum(list(layers.values()), axis=0)
    ticks, bins = _round_ticks(totals.max()), len(totals)
    bars, tops, width = [], np.full(bins, up(0), float), (RIGHT - LEFT) / bins - 2
    for colour, counts in layers.items():
        for place in np.flatnonzero(counts):
            height = max(BOTTOM - up(counts[place] / ticks[-1]), 0.75)
            tops[place] -= height
            tip = f"up to {(place + 1) / bins:.2g}: {counts[place]:,}"
            bars.append(Bar(across(place / bins) + 1, tops[place], width, height, colour, tip))
    values = {across(place / 5): f"{place / 5:.2g}" for place in range(6)}
    return Axes(values, {up(tick / ticks[-1]): _short(tick) for tick in ticks}), bars


def error_curve(
    errors: Sequence[float], tolerance: float
) -> tuple[Axes, list[tuple[float, float]], float]:
    """Place positive errors on a logarithmic axis. The last value is the tolerance's height."""
    logs, ticks = np.log10([*errors, tolerance]), _round_ticks(len(errors))
    low, high = math.floor(logs.min() - 0.01), math.ceil(logs.max())
    *heights, goal = map(up, (logs - low) / (high - low))
    points = [(across(step / ticks[-1]), height) for step, height in enumerate(heights, 1)]
    powers = {
        up((power - low) / (high - low)): f"{10.0**power:g}" if abs(power) < 4 else f"1e{power}"
        for power in range(low, high + 1, 1 + (high - low) // 7)
    }
    return Axes({across(tick / ticks[-1]): str(tick) for tick in ticks}, powers), points, goal


def grid(rows: Sequence[str], columns: Sequence[str]) -> tuple[int, int, int]:
    """Return a heat map's left and top margins, which hold the names, and the side of a cell."""
    left, top = 16 + max(map(_name_width, rows)), 24 + 0.72 * max(map(_name_width, columns))
    return round(left), round(top), min(64, max(34, 560 // len(columns)))


def strongest_border(shares: Array) -> float:
    return float(shares[:, : len(shares)][~np.eye(len(shares), dtype=bool)].max(initial=0.01))


def plain(value: object, longest: int = 300) -> str:
    """Return users' text on one line, cut to `longest` columns."""
    text, columns = printable(str(value)).replace("\n", "\\n"), 0
    text = text.encode(errors="backslashreplace").decode()  # a path may hold lone surrogates
    for place, character in enumerate(text):
        columns += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if columns > longest:
            return text[:place] + "…"
    return text


def _name_width(name: str) -> float:
    """Allow for the widest that a letter of its kind may be."""
    wide = (c.isupper() or c in "mw@%" or not c.isascii() for c in plain(name, NAME_COLUMNS))
    return _LETTER * sum(1.6 if is_wide else 1 for is_wide in wide)


def _round_ticks(most: int) -> range:
    """Return up to six round whole numbers, from 0 to `most` or just past it."""
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= most)
    return range(0, max(most, 1) + step, step)


def _short(count: int) -> str:
    if count >= 10**6:
        return f"{count / 10**6:g}M"
    return f"{count / 1000:g}k" if count >= 10_000 else f"{count:,}"
