"""A Delta table is what its log says, wherever it lies and whichever part of it is named."""

import json

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from dist_lp.errors import InputError
from dist_lp.storage.user_files import upload
from tests.readers.reading import edges, labels

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
ROWS = pd.DataFrame({"id": [1, 2, 3], "note": ["n", "n", "n"], "label": ["x", "x", "y z"]})


def edit_log(table, edit):
    log = table / "_delta_log" / f"{0:020}.json"
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        edit(action)
    log.write_text("\n".join(map(json.dumps, actions)))


@pytest.fixture
def table(tmp_path):
    """Partitioned by label, with a deleted row whose old file is still there."""
    write_deltalake(tmp_path / "my table", ROWS, partition_by=["label"])
    DeltaTable(tmp_path / "my table").delete("id = 2")
    return tmp_path / "my table"


def check_parts(location):
    assert labels(location) == labels(f"{location}/*/*.parquet") == [(1, "x"), (3, "y z")]
    assert labels(f"{location}/label=x") == labels(f"{location}/label=x/*") == [(1, "x")]


def test_any_part_of_a_table_gives_its_current_rows(table, monkeypatch):
    check_parts(str(table))
    monkeypatch.chdir(table)
    check_parts(".")
    assert labels("*/*.parquet") == [(1, "x"), (3, "y z")]


def test_any_part_of_a_table_in_a_bucket(table, bucket, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for path in table.rglob("*"):
        if path.is_file():
            upload(path, f"{bucket}/table/{path.relative_to(table)}")
    check_parts(f"{bucket}/table")


def test_partition_values_come_from_the_log(tmp_path):
    write_deltalake(tmp_path, ROWS[:2], partition_by=["label"])
    (tmp_path / "label=x").rename(tmp_path / "Q7")

    def move(action):
        if "add" in action:
            action["add"]["path"] = action["add"]["path"].replace("label=x", "Q7")

    edit_log(tmp_path, move)
    assert labels(tmp_path) == [(1, "x"), (2, "x")]


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet"])
def test_a_missing_file_is_refused(table, pattern):
    next(table.glob("label=y*/*.parquet")).unlink()
    with pytest.raises(InputError, match="lacks its file label=y"):
        labels(f"{table}{pattern}")
    assert labels(table / "label=x") == [(1, "x")]


def test_an_added_column_is_empty_in_older_files(tmp_path):
    write_deltalake(tmp_path, ROWS[:2].drop(columns="label"))
    write_deltalake(tmp_path, ROWS[2:], mode="append", schema_mode="merge")
    assert labels(tmp_path) == [(3, "y z")]


@pytest.mark.parametrize("feature", ["v2Checkpoint", "deletionVectors"])
def test_a_feature_is_refused_only_if_the_files_are_not_the_rows(tmp_path, feature):
    write_deltalake(tmp_path, pd.DataFrame({"source": [1], "target": [2]}))
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7} | features
    edit_log(tmp_path, lambda action: action.get("protocol", {}).update(protocol))
    if feature == "v2Checkpoint":
        assert edges(tmp_path) == [(1, 2)]
    else:
        with pytest.raises(InputError, match=feature):
            edges(tmp_path)
