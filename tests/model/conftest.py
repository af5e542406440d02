import pytest

from dist_lp.execution.plan import Shape, plan_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.model import ordered
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setattr(ordered, "_MOST_RANGE_NODES", 70)
    store, runtime = Store(tmp_path), Runtime(2, 2**31)
    draft = Draft.begin(store)
    yield Work(store, runtime, plan_memory(Shape(1000, 100), 2**31, 2, None), writing=draft)
    draft.abandon()
    runtime.close()
