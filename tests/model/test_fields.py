"""The frozen stores hold no column but those that are declared, each of its declared type."""

import pytest

from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.storage.store import Store
from tests.conftest import ROOT

STORES = sorted(path.parent for path in ROOT.glob("storage/frozen/*/*/versions"))


@pytest.mark.parametrize("store", STORES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_column_is_declared_with_its_type(store):
    version = Version.open(Store(store))
    for name in version.block_items(0):
        column = version.column(name)
        assert ("U" if column.is_text else column.dtype.kind) in Field(name).kinds, name
