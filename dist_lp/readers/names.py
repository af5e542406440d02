"""The common headers of each column, best first, and how a header is compared."""

import re
from dataclasses import dataclass

from dist_lp.config.reading import ColumnChoice

ID = ("obsnames", "id", "nodeid", "node", "vertexid", "vertex")
LOOSE_ID = (*ID, "itemid", "userid", "sampleid", "rowid", "index", "idx", "item", "user", "name")
LABEL = (
    *("label", "labels", "class", "classid", "classlabel", "classname", "labelid", "y", "target"),
    *("category", "community", "group", "cluster", "tag"),
)
# In a table of features, `y` or `group` may well be a feature.
LABEL_AMONG_FEATURES = (*LABEL[: LABEL.index("y")], "target", "y")
MARK = (*LABEL[: LABEL.index("category")], "positive", "ispositive", "known", "labelled", "labeled")
REMARK = (
    *("remark", "remarks", "note", "notes", "comment", "comments"),
    *("annotator", "reviewer", "labeledby", "labelledby"),
)
WEIGHT = ("weight", "weights", "edgeweight", "w", "wt", "value", "strength", "similarity")
LABEL_WEIGHT = ("weight", "weights", "labelweight", "sampleweight")


def _ends(*words: str) -> tuple[str, ...]:
    forms = ("{}", "{}id", "id{}", "{}node", "node{}", "{}nodeid")
    return tuple(form.format(word) for form in forms for word in words)


SOURCE = (*_ends("source", "src", "from", "start"), "node1", "id1", "nodea", "head", "subject", "u")
TARGET = (
    *_ends("target", "dst", "to", "dest", "destination", "tgt", "end"),
    *("node2", "id2", "nodeb", "tail", "object", "v"),
)
_LIKE_AN_ID = re.compile(r"(?i:(.*[\W_])?([gu]?uid|id|sku)|id[\W_].*|index|idx|key)|.*[a-z]I[dD]")
GUESS = "guess1"  # marks a sheet, as `suggest --out` writes it
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?inf(inity)?|true|false", re.I)
_VECTOR = re.compile(
    r"(tensor\(|array\()?[\[{]+\s*([-+.\d]|np\.).*[\]})]"
    r"|\(\s*[-+.\d].*, .*\)"  # a tuple, but not the (1,200) of accountants
    r"|\{'type': .*",  # as Spark's vectors are shown
    re.S,
)
_DISTANCE = re.compile(
    r".*(distance|dissimilarity).*|(geo|euclid|cos|cosine)?dist(km|m|mi)?"
    r"|(length|km|miles|kilometres|kilometers|metres|meters)"
)
_TIMESTAMP = re.compile(r"([6-9]|[12]\d)\d{8}(\d{3}){0,3}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d(\d{6})?")
# Words for the part that a node plays in an edge. They do not say what kind of thing it is.
_ROLE = re.compile(
    r"source|target|src|dst|dest|tgt|^from|^to(?![a-z]{3})|start|^end|origin|head|tail|left|right"
    r"|first|second|other|parent|child|friend|follow|neighbo|send|rec[ei]|call|cit(ed|ing|er)|ref"
    r"|manager|boss|partner|ego|alter|subject|object|node|vertex|prev|next|winner|loser|home|away"
    r"|pay|buyer|seller|debt|credit|lend|borrow|benefic|counterpart|rate[de]|trust|know|mentor"
    r"|peer|contact|related|similar|link|^(in|out|one|two|.?)$"
)
_PAIRS = (("1", "2"), ("a", "b"), ("from", "to"), ("source", "target"), ("src", "dst"))


def key(header: str) -> str:
    """Reduce a header to its words, so that `Node ID` and `node_id` compare equal.

    What graph databases add goes too: `~from`, `weight:float`, `personId:ID(Person)`.
    """
    plain = re.sub(
        r"^[#~](?=\w)|(?<=[:_]id)\(.*\)$|:(float|double|int|long)$", "", header.casefold()
    )
    return "id" if plain.endswith(":id") else re.sub(r"[\s_.:-]+", "", plain)


def paired_ends(header: list[str]) -> tuple[int, int] | None:
    """Find two headers that name one thing twice: protein1 and protein2, from_bus and to_bus."""
    keys = [key(cell) for cell in header[:30]]
    for first, second in _PAIRS:
        for column, word in enumerate(keys):
            other = re.sub(
                rf"^{first}(?=..)|(?<=\D\D){first}(?=(id|name)?$)", second, word, count=1
            )
            if other != word and other in keys:
                return column, keys.index(other)
    return None


def two_kinds(headers: list[str]) -> bool:
    """Whether the headers of an edge's ends name two kinds of thing, as userId and movieId do."""
    groups = [group for header in headers for group in re.findall(r"_ID\((.+)\)$", header)]
    if len(groups) == 2:  # as Neo4j writes them
        return len(set(groups)) == 2
    kinds = [re.sub(r"^id|(ids?|index|idx|name|key|code)?\d*$", "", key(h)) for h in headers]
    shorter, longer = sorted(kinds, key=len)
    alike = shorter in longer or shorter[:5] == longer[:5]
    return not (alike or paired_ends(headers) or any(map(_ROLE.search, kinds)))


def heads_labels(header: list[str], column: int, labels: list[str | None]) -> bool:
    """Whether a column is headed as one of `labels`. A `y` beside an `x` is a coordinate."""
    own = key(header[column])
    is_coordinate = own == "y" and "x" in map(key, header)
    return not is_coordinate and any(own == key(other) for other in labels if other)


def is_like_an_id(header: str) -> bool:
    return _LIKE_AN_ID.fullmatch(header) is not None


def is_vector(cell: str) -> bool:
    return _VECTOR.fullmatch(cell) is not None


def is_distance(header: str) -> bool:
    return _DISTANCE.fullmatch(key(header)) is not None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_timestamp(cell: str) -> bool:
    """Whether it could be seconds or their thousandths since 1970, or a date such as 20240131."""
    return _TIMESTAMP.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def is_unnamed(header: str) -> bool:
    """Whether this is how pandas writes, or reads back, an index that has no name."""
    return key(header) in ("", "unnamed0", "indexlevel0", "nulldaskindex")


def name_of(column: ColumnChoice) -> str:
    return column["if_present"] if isinstance(column, dict) else column


@dataclass(frozen=True)
class Expected:
    """What a table should hold, which tells its header from its data."""

    kind: str  # features, edges, labels, ids or scores
    headers: tuple[str, ...]
    named: tuple[ColumnChoice | None, ...] = ()
    texts: tuple[str, ...] = ()  # the headers of columns of free text

    def known_count(self, row: list[str]) -> int:
        """Count the known `headers`. One letter proves nothing: `y` is as likely a label."""
        return len({word for word in map(key, row) if len(word) > 1 and word in self.headers})

    def is_named(self, row: list[str]) -> bool:
        names = {key(name_of(column)) for column in self.named if column is not None}
        names -= {"all", "auto", "none"}  # as values of a flag, these name no column
        return any(word in names for word in map(key, row) if word and not word.isdigit())
