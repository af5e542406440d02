"""Text tables as people save them."""

import bz2
import gzip
import lzma
import pickle

import pytest

from dist_lp.errors import InputError, OptionError, noting, take_notes
from dist_lp.readers.limits import LINE_CHARACTERS, TABLE_COLUMNS
from tests.readers.reading import edge_list, edges, features, ids, labels, reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
CLEAN = "source,target,weight\n1,2,0.5\n2,3,2\n"
EDGES = [(1, 2, 0.5), (2, 3, 2.0)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "1,2,0.5\r\n\n  \n2,3,2\n,,\n",
        "Source;Target;Weight\n1;2;0,5\n2;3;2\n",
        "1;2;0,5\n2;3;2,0\n",
        "1 2 0,5\n2 3 2,0\n",
        "  1   2 \t0.5 \n  2   3  2\n",
        '"src", "dst", "w"\n"1", "2", "0.5"\n"2", "3", "2"\n',
        " WEIGHT |To |From\n0.5|2|1\n2|3|2\n",
        "# made by hand\n# weight\ttarget\tsource\n0.5\t2\t1\n# more, below\n2\t3\t2\n",
        "% sym weighted\n1 2 0.5 1999\n2 3 2 2001\n",
        ",source,target,weight\n0,1.0,2.0,0.5\n1,2.0,3.0,2\n",
        ",0,1,2\n0,1,2,0.5\n1,2,3,2\n",
        "1.000000e+00 2.000000e+00 5.000000e-01\n2.000000e+00 3.000000e+00 2.000000e+00\n",
        'source,target,weight,note,\n1,2,0.5,"a, ""b""\n# c",\n2,3,2,5" nail,\n',
        "source,target,weight,tags\n1,2,0.5,a;b|c\n2,3,2,d;e|f\n",
        "source;target;weight;note\n1;2;0.5;a, b\n2;3;2;c, d\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
)
def test_dialects_give_the_same_edges(write, content):
    assert edges(write(content)) == EDGES


@pytest.mark.parametrize("title", ["My graph\n\n", "My graph,,\n", "Ends,Ends,Size\n"])
def test_a_title_is_skipped_with_a_note(write, title):
    with noting():
        assert edges(write(title + CLEAN)) == EDGES
        assert "below a title" in take_notes()[0]


def test_every_row_is_accounted_for(write):
    with reader() as opened:
        opened.edges(write("# note\nsource,target,weight\n1,2,1\n\n3,3,1\n2,1,1\n4,5,0\n"))
        opened.labels(write("id,label\n1,a\n1,a\n2,\n3,b\n", "labels.csv"))
    counts = [(a.rows, a.used, a.repeated, a.self_loops, a.skipped) for a in opened.accounts]
    assert counts == [(6, 2, 0, 1, 3), (4, 2, 1, 0, 1)]


def test_ids_and_labels_are_never_retyped(write):
    table = f"id,label\n007,None\n7,3\nNA,seven\n{2**53 + 1},<script>\n0x1F,=1+1\n"
    found = labels(write(table))
    assert found == [
        ("007", "None"),
        ("7", "3"),
        ("NA", "seven"),
        (str(2**53 + 1), "<script>"),
        ("0x1F", "=1+1"),
    ]
    assert edges(write(f"{2**53 + 1}.0,{2**53}\n1e+05,-4\n")) == [(2**53 + 1, 2**53), (100000, -4)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("NA,x\n7,y\n", [("NA", "x"), ("7", "y")]),
        ("a,y\nb,y\n", [("a", "y"), ("b", "y")]),
        ("1,id\n2,en\n", [(1, "id"), (2, "en")]),
        ("#python,1\n#java,2\n# a remark\ngo,1\n", [("#python", 1), ("#java", 2), ("go", 1)]),
        ("id label\n1 cat\n2\n3 dog\n", [(1, "cat"), (3, "dog")]),
        ("label\nbig dog\nbig cat\n", [(0, "big dog"), (1, "big cat")]),
        ('label\na\n""\nb\n', [(0, "a"), (2, "b")]),
    ],
)
def test_rows_that_look_like_headers_or_comments_are_kept(write, content, expected):
    assert labels(write(content)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2\n2,3,4\n3,4\n", "line 2 has 3 cells"),
        ("1\n2,3\n3,4\n", "line 1 has 1 cells"),
        ("source,target\n1,2,9\n2,3,9\n", "line 2 has 3 cells"),
        ("source,target\n1,2\n\n3,\n", "line 4, column 'target' is empty"),
        ('source,target,note\n1,2,"open\n2,3,x\n3,4,y\n', "line 2.*quote"),
        ("1,2,1\n2,3,-1\n", "line 2, column 3 holds '-1'"),
        ("1,2,1\n2,3,nan\n", "line 2, column 3 holds 'nan'"),
        ("1,2,1\n2,3,inf\n", "line 2, column 3 holds 'inf'"),
        ("1;2;1,250\n2;3;2,500\n", "--decimal comma"),
        ("1;2;0,5\n2;3;2.500\n", "--decimal point"),
        ("a,b,c\n1,2,3\n", "--source-column"),
        ("source,target\né,b\n".encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (gzip.compress(CLEAN.encode() * 50, mtime=0)[:-12], "Cannot read"),
        (pickle.dumps(EDGES), "pickle"),
        ('[{"source": 1}, 2]', "not every item"),
        ("__label__a some text\n__label__b more\n", "fastText"),
        ("some text __label__a\nmore __label__b\n", "fastText"),
        pytest.param("1" * (LINE_CHARACTERS + 1), "limit", id="long line"),
        pytest.param("1," * TABLE_COLUMNS + "1\n", "limit", id="many columns"),
    ],
)
def test_refusals_name_the_place_and_the_fix(write, content, message):
    with pytest.raises(InputError, match=message):
        edges(write(content))


def test_flags_settle_what_is_ambiguous(write):
    assert edges(write("1;2;1,250\n"), decimal="comma") == [(1, 2, 1.25)]
    assert edges(write("1~2\n"), delimiter="~") == [(1, 2)]
    assert edges(write(CLEAN.encode("utf-16")), encoding="utf-16") == EDGES
    assert edges(write(CLEAN), weight_column="none") == [(1, 2), (2, 3)]
    assert edges(write("9,1,2\n"), source_column=2, target_column=3, weight_column=1) == [(1, 2, 9)]
    with pytest.raises(OptionError, match="--encoding"):
        reader(encoding="base64")


def test_types_and_line_numbers_hold_across_blocks(write):
    rows = "".join(f"{row}.0,{row + 1}\n" for row in range(60_000))
    with reader(memory=2**24) as opened:
        assert edge_list(opened.edges(write(rows + "x,y\n")))[::60_000] == [
            ("0.0", "1"),
            ("x", "y"),
        ]
    with pytest.raises(InputError, match="line 60002,"):
        edges(write(rows + "\n5,\n"), memory=2**24)
    notes = "".join(f'{row},{row + 1},"a\nb\nc"\n' for row in range(40_000))
    found = edges(write("source,target,note\n" + notes), memory=2**24)
    assert found == [(row, row + 1) for row in range(40_000)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("3\n1\n3\n", [3, 1]),
        ("id\n3\n\n1\n", [3, 1]),
        ("Bag End\nShire\n", ["Bag End", "Shire"]),
        ("note,ID\nx,3\ny,1\n", [3, 1]),
        ("", []),
    ],
)
def test_lists_of_ids(write, content, expected):
    assert ids(write(content)) == expected


def test_headers_of_features(write):
    assert features(write("0,1\n0.5,2\n"))[1].tolist() == [[0.5, 2]]
    assert features(write("0,1\n3,2\n"))[1].tolist() == [[0, 1], [3, 2]]
    assert features(write("id,2019,2020\n7,1,2\n"))[0] == [7]
    assert features(write("# id,x\n7,1\n"))[0] == [7]
    assert features(write("a,b\nTrue,1\nFalse,2\n"))[1].tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,label\n1,cat\0\0\n2,cat\n", [(1, "cat"), (2, "cat")]),
        ('label\na\n" "\n\nb\n', [(0, "a"), (2, "b")]),
        ('id\tlabel\n1\t"a\n# b"\n2\n\t\n3\tc\t\n', [(1, "a\n# b"), (3, "c")]),
        ('id label\n1  "a  b" \n # note\n2 c\n', [(1, "a  b"), (2, "c")]),
    ],
)
def test_padding_goes_and_quoted_text_stays(write, content, expected):
    assert labels(write(content)) == expected


def test_line_numbers_count_the_breaks_in_cells(write):
    rows = '1,2,"a\nb"\n' * 60_000
    with pytest.raises(InputError, match="line 120003 has 4 cells"):
        edges(write(f"source,target,note\n{rows}\n3,4,c,d\n"), memory=2**24)
