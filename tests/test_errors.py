"""Notes reach the summary of their run, from any task, and are no warnings."""

from dist_lp.config.resources import Resources
from dist_lp.errors import note, take_notes
from dist_lp.operations.session import Session, open_session
from dist_lp.storage.store import Store
from tests.workloads import fit_poisson


def test_the_notes_of_tasks_are_collected_each_once(tmp_path, executor):
    with open_session(Store(tmp_path / "s"), Resources()) as session:
        session.runtime.map(lambda item: note(f"Part {item % 2} is empty."), range(4))
        assert sorted(take_notes()) == ["Part 0 is empty.", "Part 1 is empty."]
        assert take_notes() == []


def test_a_note_is_in_the_summary_of_its_run_alone(tmp_path, monkeypatch):
    plan = Session.plan
    with monkeypatch.context() as patch:
        patch.setattr(Session, "plan", lambda *a, **k: note("A fact.") or plan(*a, **k))
        model = fit_poisson(tmp_path / "s", edges=[("a", "b"), ("b", "c")], labels={"a": 1, "c": 2})
    assert "A fact." in model.info()["notes"]
    assert "A fact." not in model.add_labels({"b": 1})["notes"]
