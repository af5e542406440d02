"""Job files, cluster files and prior scores, as editors, spreadsheets and pandas save them."""

import numpy as np
import pytest

import dist_lp
from dist_lp.config.reading import ReadOptions
from dist_lp.config.resources import Resources
from dist_lp.errors import InputError, OptionError
from dist_lp.execution.recipe import read_recipe
from dist_lp.execution.runtime import Runtime
from dist_lp.jobs.spec import read_job
from dist_lp.readers.reader import Reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")

JOB = 'store = "Zoë"\n[inputs]\nedges = "e.csv"\nlabels = "l.csv"\n[options]\nalpha = 0.9\n'
CLUSTER = 'type = "local"\nworkers = 3\nthreads = 1\nmemory = "2GB"\n'
SCORES = "id,x,y\na,0.75,0.25\nb,0.5,0.5\n"
SAVINGS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "padded": lambda text: "\n" + text.replace("\n", " \t\n\n"),
    "commented": lambda text: "# “nightly”\n" + text,
}
saved = pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)


@pytest.fixture
def write(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "saved").write_bytes(text.encode(encoding))
        return tmp_path / "saved"

    return written


def scores(path, **options):
    with Reader(ReadOptions(**options), 2**28, Runtime(1, 2**28)) as reader:
        found = reader.scores(path)
        ids, matrix = found.ids.read(), next(found.values.batches(found.values.rows))
    return ids.to_pylist(), found.classes and found.classes.to_pylist(), matrix.tolist()


@saved
def test_job_files(write, tmp_path, save):
    job = read_job(write(save(JOB)), Resources())
    assert job.store == str(tmp_path / "Zoë")
    assert job.inputs == {"edges": str(tmp_path / "e.csv"), "labels": str(tmp_path / "l.csv")}
    assert job.settings()["alpha"] == 0.9


@saved
def test_cluster_files(write, save):
    recipe = read_recipe(write(save(CLUSTER)), Resources())
    assert (recipe.workers, recipe.keywords["memory_limit"]) == (3, 2_000_000_000)


@pytest.mark.parametrize(
    ("read", "text", "encoding", "message"),
    [
        (read_job, JOB, "cp1252", "UTF-8"),
        (read_job, JOB.replace('"e.csv"', "“e.csv”"), "utf-8", "line 3.*left double quotation"),
        (read_job, JOB.replace("alpha", "ALPHA"), "utf-8", "Did you mean 'alpha'"),
        (read_job, JOB + "method =", "utf-8", "not TOML"),
        (read_recipe, CLUSTER, "utf-16", "UTF-8"),
        (read_recipe, CLUSTER.replace("= 3", "=\xa03"), "utf-8", "line 2.*no-break space"),
        (read_recipe, CLUSTER.replace("local", "LOCAL"), "utf-8", "Did you mean 'local'"),
    ],
)
def test_a_wrong_document_is_refused_with_its_cause(write, read, text, encoding, message):
    with pytest.raises(OptionError, match=message):
        read(write(text, encoding), Resources())


@saved
@pytest.mark.parametrize(
    "text",
    [
        SCORES,
        "ID;x;y\na;0,75;0,25\nb;0,5;0,5\n",
        "name\tx\ty\na\t.75\t.25\nb\t.5\t.5\n",
        ",sku,x,y\n0,a,0.75,0.25\n1,b,0.5,0.5\n",
    ],
)
def test_prior_scores(write, save, text):
    assert scores(write(save(text))) == (["a", "b"], ["x", "y"], [[0.75, 0.25], [0.5, 0.5]])


@pytest.mark.parametrize(
    ("text", "ids", "classes"),
    [
        (",3,7\n5,0.75,0.25\n6,0.5,0.5\n", [5, 6], [3, 7]),
        ("node,3.0,7.0\n5,0.75,0.25\n6,0.5,0.5\n", [5, 6], [3, 7]),
        ("3,7\n0.75,0.25\n0.5,0.5\n", [0, 1], [3, 7]),
        ("0.75,0.25\n0.5,0.5\n", [0, 1], None),
        ("a,0.75,0.25\nb,0.5,0.5\n", ["a", "b"], None),
    ],
)
def test_a_header_of_numbers_is_told_from_scores(write, text, ids, classes):
    assert scores(write(text)) == (ids, classes, [[0.75, 0.25], [0.5, 0.5]])


def test_other_columns_of_scores_are_dropped_by_name(write):
    path = write("id,x,y,guess\na,0.75,0.25,x\nb,0.5,0.5,y\n")
    with pytest.raises(InputError, match=r"line 2, column 'guess'.*--drop-columns"):
        scores(path)
    assert scores(path, drop_columns="guess,2,age")[1:] == (["x", "y"], [[0.75, 0.25], [0.5, 0.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [(SCORES.replace("0.25", "-2"), "line 2, column 'y'.*a score must"), ("id,x,y\n", "no rows")],
)
def test_wrong_scores_are_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        scores(write(text))


def test_classes_match_their_headers_in_any_case(write, tmp_path):
    graph = {"edges": [("a", "b"), ("b", "c")], "labels": {"a": "x", "c": "y"}}
    exact = dist_lp.fit(tmp_path / "exact", prior_scores=write(SCORES), **graph)
    upper = dist_lp.fit(tmp_path / "upper", prior_scores=write(SCORES.replace("x", "X")), **graph)
    assert upper.classes == ["x", "y"]
    np.testing.assert_array_equal(upper.scores().compute(), exact.scores().compute())
