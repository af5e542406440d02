"""Building the page as a tree, so that no text is ever read as markup."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

Child: TypeAlias = Element | str | None

_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
_LONGEST_TOOLTIP = 300


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`class_` is the attribute class, and `text_anchor` is text-anchor."""
    element = Element(name)
    for key, value in attributes.items():
        spelt = f"{value:.5g}" if isinstance(value, float) else str(value)
        element.set(key.rstrip("_").replace("_", "-"), spelt)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + (child or "")
        else:
            element.text = (element.text or "") + (child or "")
    return element


def plain(value: object, longest: int = _LONGEST_TOOLTIP) -> str:
    """Return users' text, cut to `longest` columns and with control characters spelt out."""
    text, columns = "", 0
    for character in str(value):
        hidden = unicodedata.category(character) in ("Cc", "Cs")
        hidden |= unicodedata.bidirectional(character) in _REORDERING
        piece = ascii(character)[1:-1] if hidden else character
        columns += 2 if unicodedata.east_asian_width(character) in "WF" else len(piece)
        if columns > longest:
            return text + "…"
        text += piece
    return text


def named(value: object) -> Element:
    """A label or an id, kept from reordering or crowding what stands beside it."""
    return tag("bdi", plain(value, 32), title=plain(value))


def percent(share: float) -> str:
    """Only none is 0% and only all is 100%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def table(
    headers: Sequence[str], rows: Iterable[Sequence[Child]], numbers: Sequence[int]
) -> Element:
    """The columns `numbers` are set to the right."""

    def line(cell: str, values: Sequence[Child]) -> Element:
        styles = ({"class_": "number"} if i in numbers else {} for i in range(len(values)))
        return tag("tr", *(tag(cell, v, **style) for v, style in zip(values, styles, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", headers)), body), class_="scroll")


def facts(pairs: Iterable[tuple[str, Child]], style: str = "facts") -> Element:
    """A list of names and values. A value of None is left out."""
    items = (tag("div", tag("dt", n), tag("dd", value)) for n, value in pairs if value is not None)
    return tag("dl", *items, class_=style)


def section(key: str, title: str, note: str, *content: Child, wide: bool = True) -> Element:
    heading = tag("h2", title), tag("p", note, class_="note")
    return tag("section", *heading, *content, id=key, class_="wide" if wide else "half")
