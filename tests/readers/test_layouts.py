"""Headers, free text, totals and sheets are decided by evidence, or refused."""

import csv
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dist_lp
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.execution.runtime import Runtime
from dist_lp.readers.files import File, Lines
from dist_lp.readers.formats.dialects import Dialect
from dist_lp.readers.formats.layout import Layout
from dist_lp.readers.formats.opening import open_table
from dist_lp.readers.formats.text import TextRows
from dist_lp.readers.names import ID, LABEL, Expected
from dist_lp.readers.sources import Workspace
from tests.readers.reading import edges, labels

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
FRIENDS = "ann,bob\nbob,cyd\ndee,eve\n"


def table(path, kind="features", part=2**20, **options):
    """Return the header and the rows, as the format gives them."""
    workspace = Workspace(ReadOptions(**options), 2**24, Runtime(1, 2**24), None)
    expected = Expected(kind, (*ID, *LABEL), texts=workspace.options.text_column)
    found = open_table(path, expected, workspace)
    chunks = (chunk for one in found.split(part) for chunk in one.chunks(range(found.width)))
    columns = ([cells.values.to_pylist() for cells in chunk] for chunk in chunks)
    return found.header, [list(row) for own in columns for row in zip(*own, strict=True)]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("person,friend\n1,2\n2,3\n", 2),
        ("person,friend\nu1,u2\nu2,u3\nu3,u4\n", 3),
        ("person,friend\nAnn,Bob\nBob,Cyd\nDee,Eve\n", 3),
        ("person,friend\na,b\nb,c\nc,d\n", 3),
        (FRIENDS, 3),
        ("u1,u2\nu3,u4\n", 2),
        ("a,b\nc,d\n", 2),
        ("ann,bob\n", 1),
        pytest.param("ann,bob\n" + "cyd,dee\n" * 300 + "eve,ann\n", 302, id="far below"),
    ],
)
def test_the_first_edge_is_told_from_a_header(write, content, count):
    assert len(edges(write(content))) == count


@pytest.mark.parametrize("first", ["person,friend\n", "zed,zeds\n", "person,friend\n" * 2])
def test_a_first_row_that_could_be_either_is_refused(write, first):
    with pytest.raises(InputError, match="--header yes or --header no"):
        edges(path := write(first + FRIENDS))
    assert len(edges(path, header="yes")) == 3
    assert len(edges(path, header="no")) == 3 + first.count("\n")


def test_another_input_tells_a_label_from_a_header(write, tmp_path):
    friends, teams = write(FRIENDS, "friends"), "ann,chess\ndee,tennis\n"
    model = dist_lp.fit(tmp_path / "s", edges=friends, labels=write(teams), method="poisson")
    model.add_labels(write("cyd,golf\neve,tennis\n"))
    assert model.classes == ["chess", "golf", "tennis"]
    with pytest.raises(InputError, match=r"'person, team'.*--header"):
        model.add_labels(write("person,team\n" + teams))


def test_words_that_repeat_have_a_header(write):
    assert table(write("colour,size\n" + "red,big\nblue,small\n" * 2))[0] == ["colour", "size"]


@pytest.mark.parametrize(
    "header", ["city,2019,2020,2021,2022", "sku,0,1,2,3", "kind,RI,Na,Mg,1", "kind,a,,b,c"]
)
def test_a_header_may_hold_numbers_and_gaps(write, header):
    rows = "ann,1,2,3,5\nbob,3,4,1,1\n"
    assert table(write(f"{header}\n{rows}"))[0] == header.split(",")
    assert table(write(rows))[0] is None


@pytest.mark.parametrize("kind", ["features", "labels"])
@pytest.mark.parametrize("mark", [",", "\t", ";"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("text", ["my card is lost", "hello", "我的银行卡丢了怎么办"])
def test_a_first_row_without_a_label_is_a_row(write, kind, mark, step, text):
    rows = [[text, ""], ["where is my parcel", "post"], ["#1 fan of yours", ""], ["a b c", "post"]]
    rows = [row[::step] for row in rows]
    assert table(write("".join(mark.join(row) + "\n" for row in rows)), kind) == (None, rows)


@pytest.mark.parametrize("header", [["id", "text", "label"], None])
@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize(
    "texts",
    [
        ['"Great film', "so so", 'a 12"'],
        ['"Hello" he said', "plain", '"never closed'],
        ['"', 'five " nails', '"'],
        ['"one', '"two', '"three'],
    ],
)
def test_stray_quotes_between_tabs_leave_a_row_a_line(write, header, above, texts):
    rows = [[str(n), text, "x"] for n, text in enumerate(["fine"] * above + texts)]
    lines = map("\t".join, [header, *rows] if header else rows)
    assert table(write("\n".join(lines))) == (header, rows)


@given(
    st.lists(st.text('a ,;"#\n', max_size=6).map(str.strip), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, mark, quoting):
    header, rows = ["id", "text", "n"], [[str(n), text, "1"] for n, text in enumerate(texts)]
    csv.writer(out := io.StringIO(), delimiter=mark, quoting=quoting).writerows([header, *rows])
    (path := tmp_path_factory.mktemp("csv") / "table").write_text(out.getvalue())
    assert table(path) == (header, rows)


@pytest.mark.parametrize(
    "texts",
    [
        ["Hello, where is my parcel?", '"Lost" again', "", "# 1 problem: 2 cards", "thanks"],
        ["Well, no", "Yes, it is, thanks", "Fine, I will wait", "no"],
        ["我的银行卡丢了怎么办", "包裹在哪里"],
    ],
)
def test_one_text_a_line(write, texts):
    path = write("\n".join(texts) + "\n\n")
    assert table(path) == table(path, text_column="1") == (["text"], [[text] for text in texts])
    assert table(path, text_column="review")[0] == ["review"]


@pytest.mark.parametrize("mark", ",\t")
def test_cells_of_many_lines(write, mark):
    rows = [[str(n), "Dear all,\n" + "a line; and more\n" * 300 + "Bye", "x"] for n in range(99)]
    csv.writer(out := io.StringIO(), delimiter=mark).writerows([["n", "mail", "kind"], *rows])
    assert table(write(out.getvalue())) == (["n", "mail", "kind"], rows)


def test_an_absent_label_may_lack_its_tab(write):
    rows = "text\tlabel\nit is late\nwhere is it\tpost\nI lost it\nit broke\n"
    assert [row[1] for row in table(write(rows))[1]] == ["", "post", "", ""]


def test_a_lone_column_of_texts_may_have_a_header(write):
    body, rows = '"Well, no"\nit came late again\nwhere is it now\n', 3
    for name in ("text", "review"):
        header, found = table(write(f"{name}\n{body}"))
        assert (header, found[0], len(found)) == ([name], ["Well, no"], rows)
    with pytest.raises(InputError, match="--header"):
        table(write(f"Thanks\n{body}"))
    assert table(write(f"Thanks\n{body}Bye\n"))[1][0] == ["Thanks"]


@given(
    st.text('ab ,\t"#\n', max_size=30),
    st.sampled_from([",", "\t", " "]),
    st.sampled_from([[0], [0, 1]]),
)
def test_a_block_that_is_parsed_at_once_needed_no_mending(text, mark, columns):
    layout = Layout(Dialect(mark), width=2)
    rows = TextRows("f", 100, Lines(File("f", None), "utf-8"), layout, 2, 0)
    block = layout.dialect.cleaned(text + "\n")
    if parsed := rows._as_it_is(block, 1, columns):
        mended = rows._with_mending(rows._strict(block, 1, io.StringIO())[1], 1, columns)
        assert (parsed.arrays, list(parsed.starts)) == (mended.arrays, list(mended.starts))


def test_json_records(write):
    records = [{"id": 2**70, "label": "x", "more": [1]}, {"label": "y", "id": 2, "more": "a"}]
    assert labels(write(json.dumps(records, indent=2))) == [(str(2**70), "x"), ("2", "y")]
    late = '{"source": 1, "target": 2, "pad": "%s"}\n' % ("x" * 2**20) * 5
    assert len(edges(write(late + '{"source": 1, "target": 2, "rare": 3}'))) == 6
    with pytest.raises(InputError, match="lack the key 'weight'"):
        edges(write(late + '{"source": 1, "target": 2, "weight": 3}'))


@pytest.mark.parametrize(
    "content",
    [
        "id,x,y\n1,5,1\n2,6,1\nTotal,11,2\n",
        "id,x,y\na,5,1\nb,6,1\nTOTAL:,11,2\n\n,,\n",
        'id;x;y\na;0,5;1\nb;6;1\n"Grand Total";6,5;9',
        "id,x,y\na,5,p\nb,6,q\nTotal,99,\n",
        "id,x,y\na,5,p\nb,6,q\n,Sum,2\n",
        "1,5,1\n2,6,1\nTotal,11,2\n",
        'id,x,y\na,5,"p\nq"\nb,6,5" nail\nTotal,11,\n',
    ],
)
def test_a_total_is_no_row(write, content):
    assert len(table(write(content))[1]) == 2


def test_a_row_that_is_called_total(write):
    assert edges(write("from,to\nShell,BP\nTotal,BP\n"))[-1] == ("Total", "BP")
    assert len(table(write("id,x\nShell,5\nTotal,4\nBP,3\n"))[1]) == 3
    with pytest.raises(InputError, match=r"line 4.*may be a total"):
        table(write("id,x\nShell,5\nBP,3\nTotal,4\n"))
    rows = "".join(f"{n},1\n" for n in range(500))
    assert len(table(write(f"id,x\n{rows}Total,500\n"), part=300)[1]) == 500


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_the_sheet_that_holds_the_input_is_read(tmp_path):
    path = workbook(
        tmp_path / "book.xlsx",
        about=[["Made in May"]],
        links=[["source", "target"], [1, 2]],
        known=[["id", "label"], [1, "x"]],
    )
    assert (edges(path), labels(path)) == ([(1, 2)], [(1, "x")])


@pytest.mark.parametrize("header", [[["id", "label"]], [["Ticket", "Topic"]], []])
def test_two_sheets_of_labels_are_refused(tmp_path, header):
    path = workbook(tmp_path / "b.xlsx", may=[["id", "label"], [1, "x"]], june=[*header, [2, "y"]])
    with pytest.raises(InputError, match=r"2 sheets.*'may', 'june'"):
        labels(path)


@pytest.mark.parametrize("rows", ["id\na\nb\n", "1,2\n3,4\n", "text,n\nit is late,1\nso it is,2\n"])
def test_a_markdown_fence_is_no_row(write, rows):
    assert table(write(f"```csv\n{rows}```\n", "fenced")) == table(write(rows))


def test_a_row_of_units_is_refused_and_a_row_of_gaps_is_not(write):
    rows = "1,2\n3,4\n5,6\n" * 4
    with pytest.raises(InputError, match=r"'kg, \(m2\)', may hold units"):
        table(write(f"mass,area\nkg,(m2)\n{rows}"))
    for first in ("NA,?", "$5,7 m", "unknown,2"):
        assert len(table(write(f"mass,area\n{first}\n{rows}"))[1]) == 13
    pupils = "grade,club\nK,chess\n" + "1,chess\n2,choir\n3,choir\n" * 4
    assert len(table(write(pupils))[1]) == 13
