"""A store is no more readable than its inputs."""

import os
import stat

import pytest

import dist_lp
from dist_lp.errors import InputError, StoreError
from tests.workloads import noted


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def written(path, text, mode=0o644):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def fit(store, edges):
    return dist_lp.fit(store, edges=edges, labels={"a": "x", "d": "y"}, method="poisson")


EDGES = "source,target\na,b\nb,c\nc,d\n"


@pytest.mark.parametrize(
    ("file", "folder", "expected"),
    [(0o644, 0o755, 0o755), (0o640, 0o755, 0o750), (0o600, 0o755, 0o700), (0o644, 0o700, 0o700)],
)
@pytest.mark.parametrize("named", ["in/edges.csv", "in", "in/*.csv", "link.csv"])
def test_a_new_store_has_the_readers_of_its_inputs(tmp_path, file, folder, expected, named):
    (tmp_path / "link.csv").symlink_to(written(tmp_path / "in/edges.csv", EDGES, file))
    (tmp_path / "in").chmod(folder)
    fit(tmp_path / "store", tmp_path / named)
    assert mode_of(tmp_path / "store") == expected


def test_another_group_is_not_let_in(tmp_path):
    if os.getuid() != 0:
        pytest.skip("only root can give a file any group")
    os.chown(edges := written(tmp_path / "edges.csv", EDGES, 0o640), -1, os.getgid() + 1)
    fit(tmp_path / "store", edges)
    assert mode_of(tmp_path / "store") == 0o700


def test_a_more_private_update_closes_the_store_and_none_opens_it(tmp_path):
    model = fit(store := tmp_path / "store", written(tmp_path / "edges.csv", EDGES))
    with noted("mode 700"):
        model.update(add_labels=written(tmp_path / "more.csv", "id,label\nb,y\n", 0o600))
    model.update(add_labels=written(tmp_path / "more.csv", "id,label\nc,y\n"))
    assert mode_of(store) == 0o700


def test_a_groups_store_stays_open_to_the_group(tmp_path):
    (store := tmp_path / "store").mkdir()
    store.chmod(0o2775)
    model = fit(store, written(tmp_path / "edges.csv", EDGES, 0o640))
    with pytest.raises(StoreError, match=r"cannot read .*more\.csv"):
        model.update(add_labels=written(tmp_path / "more.csv", "id,label\nb,y\n", 0o600))
    assert (mode_of(store), len(model.history())) == (0o2770, 1)


def test_a_refused_fit_leaves_no_folder(tmp_path):
    with pytest.raises(InputError):
        fit(tmp_path / "store", written(tmp_path / "edges.csv", "", 0o600))
    assert not (tmp_path / "store").exists()


def test_a_file_of_class_names_is_an_input(tmp_path):
    (names := tmp_path / "names.txt").write_text("card\nrate\n")
    names.chmod(0o600)
    texts = tmp_path / "texts.csv"
    texts.write_text("text\n" + "".join(f"my card {i}\nthe rate {i}\n" for i in range(10)))
    options = {"text_column": "text", "embedder": "tfidf", "class_names": names}
    dist_lp.fit(tmp_path / "store", features=texts, **options)
    assert (tmp_path / "store").stat().st_mode & 0o777 == 0o700
