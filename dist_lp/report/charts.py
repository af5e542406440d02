"""The page's pictures, as SVG. Their colours are classes of the style sheet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.report.markup import percent, plain, tag

_WIDTH, _HEIGHT = 460, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 58.0, 448.0, 12.0, 190.0  # of the area between the axes
_LETTER, _NAME_COLUMNS = 7.5, 20
_LEAST_ZOOM = 0.72  # of the heat map. On a narrower screen it scrolls.


def bar(parts: Mapping[str, int], whole: int, height: int = 12) -> Element:
    """Counts side by side, named by their colours. `whole` fills the width."""
    pieces, start = [], 0.0
    for colour, count in parts.items():
        width = 100 * count / max(whole, 1)
        size = {"x": f"{start:.3f}%", "width": f"{width:.3f}%", "height": height}
        pieces.append(tag("rect", tag("title", f"{colour}: {count:,}"), **size, class_=colour))
        start += width
    return tag("svg", *pieces, height=height, class_="bar", aria_hidden="true")


def key(colour: str, text: str) -> Element:
    swatch = tag("svg", tag("rect", width=10, height=10, rx=2, class_=colour), width=10, height=10)
    return tag("span", swatch, text, class_="key")


def histogram(layers: Mapping[str, Array], name: str, decades: int = 0) -> Element:
    """Counts in bins up to 1, stacked and named by their colours. `decades` makes a log axis."""

    def value(place: float) -> str:
        return f"{10 ** (decades * (place - 1)) if decades else place:.2g}"

    totals = np.sum(list(layers.values()), axis=0)
    ticks, bins = _round_ticks(totals.max()), len(totals)
    step, scale = (_RIGHT - _LEFT) / bins, (_BOTTOM - _TOP) / ticks[-1]
    marks, floors = [], np.full(bins, _BOTTOM)
    for colour, counts in layers.items():
        for place in np.flatnonzero(counts):
            height = max(counts[place] * scale, 0.75)
            floors[place] -= height
            tip = tag("title", f"up to {value((place + 1) / bins)}: {counts[place]:,}")
            box = {"x": _LEFT + place * step + 1, "y": floors[place], "width": step - 2}
            marks.append(tag("rect", tip, **box, height=height, class_=colour))
    across = {place / 5: value(place / 5) for place in range(6)}
    up = {tick / ticks[-1]: _short(tick) for tick in ticks}
    return _plot(f"Nodes by {name}", name, across, up, marks)


def error_curve(errors: Sequence[float], tolerance: float, unit: str) -> Element:
    """Positive errors on a logarithmic axis, with a line at the tolerance."""
    logs = np.log10([*errors, tolerance])
    low, high = math.floor(logs.min() - 0.01), math.ceil(logs.max())
    *heights, goal = _BOTTOM - (logs - low) / (high - low) * (_BOTTOM - _TOP)
    ticks = _round_ticks(len(errors))
    places = _LEFT + np.arange(1, len(errors) + 1) / ticks[-1] * (_RIGHT - _LEFT)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(places, heights, strict=True))
    marks = [
        tag("line", x1=_LEFT, x2=_RIGHT, y1=goal, y2=goal, class_="goal"),
        tag("text", "tolerance", x=_LEFT + 6, y=goal + 13 if goal < _TOP + 10 else goal - 5),
        tag("polyline", points=points, class_="curve"),
        tag("circle", cx=places[-1], cy=heights[-1], r=3.5, class_="certain"),
    ]
    powers = range(low, high + 1, 1 + (high - low) // 7)
    up = {(p - low) / (high - low): f"{10.0**p:g}" if abs(p) < 4 else f"1e{p}" for p in powers}
    across = {tick / ticks[-1]: str(tick) for tick in ticks}
    return _plot(f"Error bound by {unit}", unit, across, up, marks)


def heat_map(shares: Array, rows: Sequence[str], columns: Sequence[str]) -> Element:
    """Shares from 0 to 1. The diagonal is grey, so that the colour is left for the borders."""
    cell = min(64, max(34, 560 // len(columns)))
    left = 16 + max(map(_name_width, rows))
    top = 24 + 0.72 * max(map(_name_width, columns))
    marks = list(_cells(shares, rows, columns, (left, top, cell)))
    for place, name in enumerate(rows):
        y = top + (place + 0.5) * cell + 4
        marks.append(_name(name, x=left - 8, y=y, text_anchor="end"))
    for place, name in enumerate(columns):
        x = left + (place + 0.5) * cell
        marks.append(_name(name, transform=f"translate({x:.1f} {top - 8:.1f}) rotate(-45)"))
    width, height = left + cell * len(columns) + top - 24, top + cell * len(rows)
    size = {"viewBox": f"0 0 {width:.0f} {height:.0f}", "width": round(width)}
    size["style"] = f"min-width: {_LEAST_ZOOM * width:.0f}px"
    picture = tag("svg", *marks, **size, role="img", aria_label="Borders of classes", class_="map")
    return tag("div", picture, class_="scroll")


def _name_width(name: str) -> float:
    """Allow for the widest that a letter of its kind may be."""
    wide = (c.isupper() or c in "mw@%" or not c.isascii() for c in plain(name, _NAME_COLUMNS))
    return _LETTER * sum(1.6 if is_wide else 1 for is_wide in wide)


def _cells(
    shares: Array, rows: Sequence[str], columns: Sequence[str], grid: tuple[float, float, int]
) -> Iterator[Element]:
    left, top, cell = grid
    strongest = shares[:, : len(rows)][~np.eye(len(rows), dtype=bool)].max(initial=0.01)
    for (row, column), share in np.ndenumerate(shares):
        x, y, border = left + column * cell, top + row * cell, row != column < len(rows)
        depth = math.sqrt(share / strongest) if border else 1.0
        box = {"x": x + 1, "y": y + 1, "width": cell - 2, "height": cell - 2, "rx": 3}
        tip = f"{plain(rows[row], 60)} to {plain(columns[column], 60)}: {percent(share)}"
        colour = "certain" if border else "inside"
        yield tag("rect", tag("title", tip), **box, class_=colour, fill_opacity=max(depth, 0.04))
        if share >= 0.0005:
            text = f"{100 * share:.0f}" if share >= 0.0995 else f"{100 * share:.1f}"
            style = "cell deep" if border and depth > 0.7 else "cell"
            yield tag("text", text, x=x + cell / 2, y=y + cell / 2 + 4, class_=style)


def _name(name: str, **place: object) -> Element:
    return tag(
        "text", plain(name, _NAME_COLUMNS), tag("title", plain(name)), **place, class_="name"
    )


def _plot(
    title: str,
    unit: str,
    across: Mapping[float, str],
    up: Mapping[float, str],
    marks: Sequence[Element],
) -> Element:
    """`across` and `up` name the ticks, by their place from 0 to 1."""
    axes = [tag("text", unit, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4, text_anchor="middle")]
    for place, text in up.items():
        y = _BOTTOM - place * (_BOTTOM - _TOP)
        axes.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid"))
        axes.append(tag("text", text, x=_LEFT - 8, y=y + 4, text_anchor="end"))
    for place, text in across.items():
        x = _LEFT + place * (_RIGHT - _LEFT)
        axes.append(tag("text", text, x=x, y=_BOTTOM + 17, text_anchor="middle"))
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *axes, *marks, viewBox=box, role="img", aria_label=title, class_="plot")


def _round_ticks(most: int) -> range:
    """Return up to six round whole numbers, from 0 to `most` or just past it."""
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= most)
    return range(0, max(most, 1) + step, step)


def _short(count: int) -> str:
    if count >= 10**6:
        return f"{count / 10**6:g}M"
    return f"{count / 1000:g}k" if count >= 10_000 else f"{count:,}"
