"""The nodes of an edge list, matched to the stored ones over several ranges, against a dict."""

import pytest

import dist_lp
from dist_lp.config.reading import ReadOptions
from dist_lp.execution.runtime import Runtime
from dist_lp.ids import as_ids
from dist_lp.jobs.delta import match_nodes
from dist_lp.model import dictionary
from dist_lp.model.nodes import all_ids
from dist_lp.model.version import Version
from dist_lp.operations.session import Session
from dist_lp.readers.row_values import RowIds
from dist_lp.storage.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")


@pytest.mark.parametrize(
    ("name", "words"),
    [(int, []), (lambda n: n * 10**12, []), ("n{}".format, []), (int, ["z", "007"])],
    ids=["close integers", "far integers", "text", "integers and words"],
)
def test_nodes_are_matched_as_a_dict_matches_them(name, words, tmp_path, monkeypatch):
    monkeypatch.setattr(dictionary, "_RANGE_IDS", 64)

    def path(nodes):
        return [(name(node), name(node + 1)) for node in nodes]

    labels = dict.fromkeys([name(50), *words], "a")
    dist_lp.fit(tmp_path, edges=path(range(300)), labels=labels, block_rows=128, method="zhou")
    base = Version.open(store := Store(tmp_path))
    session = Session(store, Runtime(2, 2**31))
    with session.reader(ReadOptions()) as reader:
        others = as_ids([*words[1:], "new"] if words else [])
        edges = reader.edges(
            path([*range(-9, 100), *range(110, 290)]), extra_ids=[RowIds.of(others)]
        )
        matched, slot_of = match_nodes(session.reading(base), base, edges)
        read, found = edges.ids.to_pylist(), slot_of.between(0, edges.nodes)
    stored = {node: slot for slot, node in enumerate(all_ids(base).to_pylist())}
    new = [node for node in read if node not in stored]
    slots = stored | {node: base.slots + number for number, node in enumerate(new)}
    assert len(edges.id_starts) > 4
    assert matched.new_ids.to_pylist() == new
    assert found.tolist() == [slots[node] for node in read]
    assert matched.removed.tolist() == [slot for node, slot in stored.items() if node not in read]
