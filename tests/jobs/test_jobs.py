"""`dist-lp run`: whatever happens to the inputs, the store ends up equal to a fresh fit of them."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dist_lp
from dist_lp.cli import main
from dist_lp.config.resources import Resources
from dist_lp.errors import DamagedStoreError, InputError, OptionError, StoreError
from dist_lp.evaluation.holdout import Trial
from dist_lp.export.write import export
from dist_lp.jobs.checks import CheckError
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.model.version import Version
from dist_lp.storage.store import Store
from tests.workloads import assert_same_model, blobs, planted

TOL = 1e-5
pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


class Site:
    """A folder with a job file, its inputs and its store."""

    def __init__(self, folder):
        self.folder, self.store, self.out = folder, folder / "store", folder / "out/labels.csv"
        self.inputs, self.more = {}, ""
        self.options = {"method": "poisson", "tol": TOL, "block_rows": 128}

    def save(self, **inputs):
        for name, data in inputs.items():
            if isinstance(data, pd.DataFrame):
                self.inputs[name] = f"{name}.csv"
                data.to_csv(self.folder / self.inputs[name], index=False)
            else:
                self.inputs[name] = f"{name}.npz" if sparse.issparse(data) else f"{name}.npy"
                write = sparse.save_npz if sparse.issparse(data) else np.save
                write(self.folder / self.inputs[name], data)

    def write_job(self):
        lines = ['store = "store"']
        for heading, values in (("inputs", self.inputs), ("options", self.options)):
            lines += [f"[{heading}]", *(f"{k} = {json.dumps(v)}" for k, v in values.items())]
        lines += ["[export]", 'path = "out/labels.csv"', self.more]
        (self.folder / "job.toml").write_text("\n".join(lines))
        return self.folder / "job.toml"

    def run(self, **flags):
        return run_job(read_job(self.write_job(), Resources()), **flags)

    def does(self, action, version, **inputs):
        """Save the inputs, run, and hold the result against a fit from zero."""
        self.save(**inputs)
        record = self.run()
        assert (record["action"], record["version"]) == (action, version), record["reason"]
        paths = {name: self.folder / file for name, file in self.inputs.items()}
        fresh = dist_lp.fit(self.folder / "fresh", **paths, **self.options)
        assert_same_model(self.store, self.folder / "fresh", TOL)
        exported = pd.read_csv(self.out, dtype={"id": str})["id"]
        assert sorted(exported) == sorted(map(str, fresh.ids()))
        return {name: count for name, count in record.get("changes", {}).items() if count}

    def records(self):
        return [json.loads(path.read_text()) for path in sorted(self.store.glob("runs/2*.json"))]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def fitted(site):
    site.edges, site.labels = planted(300)
    site.save(edges=site.edges, labels=site.labels)
    site.run()
    return site


def test_edges_and_labels_are_followed(site, executor):
    edges, labels = planted(600)
    site.does("fit", 1, edges=edges, labels=labels)
    labels.loc[0, "label"] = "dog"
    labels = pd.concat([labels.drop(1), pd.DataFrame({"id": [5, 8], "label": "cat"})])
    changes = site.does("update", 2, labels=labels)
    assert changes == {"labels_added": 2, "labels_replaced": 1, "labels_removed": 1}
    edges = edges[(edges.source != 7) & (edges.target != 7)].copy()
    edges.loc[100, "weight"] = 50.0
    edges = pd.concat(
        [edges, pd.DataFrame({"source": range(900, 940), "target": 3, "weight": 0.1})]
    )
    changes = site.does("update", 3, edges=edges)
    assert (changes["nodes_added"], changes["nodes_removed"], changes["edges_added"]) == (40, 1, 41)
    flipped = edges.rename(columns={"source": "target", "target": "source"})
    site.does("none", 3, edges=pd.concat([flipped, edges.head(20)]).sample(frac=1, random_state=0))
    site.does("fit", 4, edges=planted(600, seed=1)[0])
    assert len(list(site.store.glob("data/*/lease.json"))) == 0


def test_features_are_followed_by_id(site, executor):
    features, labels = blobs(420)
    features["id"], labels["id"] = features.id.map("p{}".format), labels.id.map("p{}".format)
    site.options["scale"] = "none"  # an update keeps the fit's scaling, and a fresh fit would not
    site.does("fit", 1, features=features[:400], labels=labels)
    features.loc[[10, 11], "d"] += 1e-9  # one labelled, one not
    changes = site.does("update", 2, features=features.drop([3, 20]))
    assert (changes["nodes_added"], changes["nodes_removed"]) == (22, 4)
    site.does("none", 2, features=features.drop([3, 20])[::-1])
    site.does("fit", 3, features=features.assign(e=1.0))


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_features_without_ids_are_followed_by_row_number(site, form):
    features, labels = blobs(330)
    values = features[list("abcd")].to_numpy().copy()
    values[values < -1] = 0
    site.options |= {"scale": "none"}
    site.does("fit", 1, features=form(values[:300]), labels=labels)
    values[5] += 1
    assert site.does("update", 2, features=form(values))["nodes_added"] == 31
    assert site.does("update", 3, features=form(values[:320]))["nodes_removed"] == 10
    site.does("none", 3, features=form(values[:320]))


def test_scaled_features_are_compared_as_they_were_given(site):
    features, labels = blobs(300)
    site.options |= {"scale": "standard", "pca": 3}
    site.does("fit", 1, features=features, labels=labels)
    assert site.does("update", 2, features=features, labels=labels[1:]) == {"labels_removed": 1}


@pytest.mark.parametrize("seed", range(3))
def test_random_nights_of_weighted_multi_labels_and_summed_edges(site, seed):
    random = np.random.default_rng(seed)
    edges, _ = planted(300, seed)
    labels = pd.DataFrame({"id": random.integers(0, 310, 80), "label": random.integers(0, 4, 80)})
    edges = pd.concat([edges, edges.sample(300, random_state=random)])
    site.options |= {"multi_label": True, "duplicates": "sum"}
    site.more = "top = 1"
    for night in range(3):
        site.does(
            "update" if night else "fit",
            night + 1,
            edges=edges.sample(frac=0.97, random_state=random),
            labels=labels.assign(weight=random.choice([1, 2], 80)).sample(70, random_state=random),
        )


def test_when_only_labels_change_the_edges_are_not_compared(fitted):
    stray = pd.DataFrame({"id": [999], "label": "ant"})
    assert fitted.does("update", 2, labels=pd.concat([fitted.labels, stray]))["nodes_added"] == 1
    assert fitted.does("update", 3, labels=fitted.labels)["nodes_removed"] == 1
    assert "compare" not in fitted.records()[-1]["seconds"]


def test_a_change_of_options_or_of_types(fitted):
    fitted.options["alpha"] = 0.9
    fitted.does("recompute", 2)
    fitted.options["duplicates"] = "sum"
    fitted.does("fit", 3)
    fitted.options["method"] = "zhou"
    fitted.does("fit", 4, labels=fitted.labels[1:])
    fitted.does("fit", 5, labels=fitted.labels.assign(label=fitted.labels.id % 3))
    fitted.options["missing_label"] = 2
    fitted.does("update", 6)


def test_changes_made_by_hand_are_undone(fitted):
    dist_lp.open(fitted.store).update(
        add_labels={int(fitted.labels.id[0]): "emu"}, remove_nodes=[2]
    )
    fitted.does("update", 3)


def test_nothing_changed_adds_no_version_but_mends_the_export(fitted):
    before = fitted.out.stat().st_mtime_ns, fitted.out.read_bytes()
    record = fitted.run()
    assert (record["version"], record["reason"]) == (1, "no input file changed")
    os.utime(fitted.folder / "edges.csv")
    assert fitted.run()["reason"] == "the inputs hold what is stored"
    assert fitted.run()["reason"] == "no input file changed"
    assert fitted.out.stat().st_mtime_ns == before[0]
    for harm in (fitted.out.unlink, lambda: fitted.out.write_bytes(before[1][:200])):
        harm()
        assert fitted.run()["exported"] == [str(fitted.out)]
        assert fitted.out.read_bytes() == before[1]
    fitted.more = "scores = true"
    assert fitted.run()["version"] == 1
    assert "score_ant" in pd.read_csv(fitted.out)
    assert fitted.run(refit=True)["version"] == 2


@pytest.mark.parametrize(
    ("every", "actions"), [('"always"', "fit fit fit fit"), (3, "update update fit update")]
)
def test_recompute_on_request_and_keep_the_last_versions(fitted, every, actions):
    fitted.more = f"[versions]\nrecompute = {every}\nkeep = 2"
    for night, action in enumerate(actions.split(), 1):
        fitted.does(action, night + 1, labels=fitted.labels[night:])
    assert dist_lp.open(fitted.store, at=4).version == 4
    with pytest.raises(StoreError, match="removed by `gc`"):
        dist_lp.open(fitted.store, at=3)


@pytest.mark.parametrize("check", ["max_changed", "max_removed", "max_unreached", "converged"])
def test_a_failed_check_publishes_nothing(fitted, check):
    edges, labels, before = fitted.edges, fitted.labels, fitted.out.read_bytes()
    fitted.more = f"[checks]\n{check} = {'true' if check == 'converged' else 0.1}"
    if check == "max_changed":
        fitted.save(labels=labels.assign(label=np.roll(labels.label, 1)))
    elif check == "max_removed":
        fitted.save(edges=edges[(edges.source < 200) & (edges.target < 200)])
    elif check == "max_unreached":
        fitted.save(edges=pd.concat([edges, edges.head(100) + 1000]))
    else:
        fitted.options["max_sweeps"] = 2
    for _ in range(2):
        with pytest.raises(CheckError, match="Nothing was committed"):
            fitted.run()
    assert (dist_lp.open(fitted.store).version, fitted.out.read_bytes()) == (1, before)
    assert [record["status"] for record in fitted.records()] == ["ok", "rejected", "rejected"]
    assert not fitted.records()[-1]["checks"][check]["passed"]
    assert fitted.run(force=True)["version"] == 2
    assert fitted.out.read_bytes() != before
    assert fitted.run()["action"] == "none"


def test_a_slow_run_leaves_no_stale_export(fitted, monkeypatch):
    def overtaken(*arguments, **keywords):
        monkeypatch.undo()
        fitted.save(labels=fitted.labels.assign(label="newer"))
        fitted.run()
        export(*arguments, **keywords)

    monkeypatch.setattr("dist_lp.export.write.export", overtaken)
    fitted.save(labels=fitted.labels.assign(label="older"))
    record = fitted.run()
    assert set(pd.read_csv(fitted.out).label) == {"newer"}
    assert (record["version"], record["exported"]) == (3, [str(fitted.out)])


def test_a_failed_run_is_recorded(fitted):
    (fitted.folder / "labels.csv").unlink()
    with pytest.raises(InputError, match=r"no file at .*labels\.csv"):
        fitted.run()
    latest = json.loads((fitted.store / "runs/latest.json").read_text())
    assert latest == fitted.records()[-1]
    assert (latest["status"], "labels.csv" in latest["error"]) == ("failed", True)


def test_no_record_is_left_among_other_files(site):
    site.save(**dict(zip(("edges", "labels"), planted(30), strict=True)))
    (site.store / "photos").mkdir(parents=True)
    with pytest.raises(StoreError, match="not a store"):
        site.run()
    assert os.listdir(site.store) == ["photos"]


def exits(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, arguments)))
    return caught.value.code


def test_the_command(site, capsys):
    edges, labels = planted(300)
    site.save(edges=edges, labels=labels)
    site.more = "[checks]\nmax-changed = 0.2"
    job = site.write_job()
    assert exits("run", job, "--dry-run", "--json", "--memory", "1GB") == 0
    assert json.loads(capsys.readouterr().out)["budget_bytes"] == 10**9
    assert not site.store.exists()
    for _ in range(2):
        assert exits("run", job, "--json") == 0
        record = json.loads(capsys.readouterr().out)
        assert (record["version"], record["nodes"], record["status"]) == (1, 300, "ok")
    assert exits("run", job) == 0
    assert "Version 1 (unchanged)" in capsys.readouterr().out
    site.save(labels=labels.assign(label="yak"))
    assert exits("run", job) == 1
    assert "100.00% of the labels changed" in capsys.readouterr().err
    assert exits("run", job, "--force") == 0
    assert "Version 2 (update)" in capsys.readouterr().out
    assert exits("run", site.folder / "absent.toml") == 2


GOOD = 'store = "s"\n[inputs]\nedges = "e"\nlabels = "l"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace("store", "stor"), "Unknown key 'stor'. Did you mean 'store'"),
        (GOOD.replace("labels", "lables"), "Did you mean 'labels'"),
        (GOOD + "[option]\nk = 3", "Did you mean 'options'"),
        (GOOD + "[options]\nalhpa = 0.5", "Did you mean 'alpha'"),
        (GOOD + "[options]\nalpha = 2", "alpha must be a number between"),
        (GOOD + "[options]\nk = [1]", "k must be a whole number"),
        (GOOD + "[checks]\nmax_change = 0.5", "Did you mean 'max_changed'"),
        (GOOD + "[checks]\nmax_changed = 20", "max_changed must be a number from 0 to 1"),
        (GOOD + "[export]\nfile = 'x.csv'", r"Unknown \[export\] key 'file'"),
        (GOOD + "[export]\nscores = true", "no file"),
        (GOOD + "[versions]\nrecompute = 'weekly'", "recompute must be"),
        (GOOD.replace('edges = "e"', ""), "It has labels"),
        (GOOD + 'positives = "p"', "for PU learning"),
        (GOOD.replace('"e"', "[1]"), "edges must be a path"),
        (GOOD.replace('store = "s"', ""), "There is no store"),
        (GOOD + "[export]\npath = 'l/out.csv'", "path is .*among the labels"),
        (GOOD + "[export]\nreport = 'x/../e/r.html'", "report is .*among the edges"),
        (GOOD.replace('"l"', '"l.csv"') + "[export]\npath = 'l.csv'", "among the labels"),
        (GOOD.replace('"l"', '"**/*.csv"') + "[export]\npath = 'a/b.csv'", "among the labels"),
        (GOOD.replace('"l"', '"s3://b/l/"') + "[export]\npath = 's3://b/l/o.csv'", "among the"),
        (GOOD.replace('"s"', '"e/s"'), "store is .*among the edges"),
    ],
)
def test_a_wrong_job_file_is_refused(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(OptionError, match=rf"job\.toml: .*{message}"):
        read_job(tmp_path / "job.toml", Resources())


def test_paths_are_relative_to_the_job_file_and_flags_override_it(tmp_path, monkeypatch):
    (tmp_path / "job.toml").write_text(GOOD + '[options]\ncluster = "c.toml"\nmemory = "1GB"')
    monkeypatch.chdir(tmp_path.parent)
    path = Path(tmp_path.name, "job.toml")
    job = read_job(path, Resources(workers=3))
    assert (job.store, job.inputs["edges"]) == (str(tmp_path / "s"), str(tmp_path / "e"))
    assert job.resources == Resources("1GB", 3, None, str(tmp_path / "c.toml"))
    assert read_job(path, Resources(scheduler="tcp://127.0.0.1:1")).resources.cluster is None


def test_only_the_job_files_own_text_is_a_glob(tmp_path):
    site = Site(tmp_path / "run [1]")
    site.folder.mkdir()
    edges, labels = planted(300)
    site.save(edges=edges, labels=labels)
    site.inputs["labels"] = "lab*.csv"
    assert site.run()["nodes"] == len(pd.read_csv(site.out)) == 300


@pytest.mark.parametrize("compares", [False, True])
def test_a_refit_replaces_a_damaged_manifest(fitted, compares):
    fitted.more = "[checks]\nmax_changed = 0.5" * compares
    before = fitted.out.read_bytes()
    fitted.out.unlink()
    (fitted.store / "versions/00000001.json").write_text("{")
    with pytest.raises(DamagedStoreError):
        fitted.run(refit=compares)
    record = fitted.run(refit=True, force=compares)
    assert (record["version"], record["reason"]) == (2, "--refit was given")
    assert fitted.out.read_bytes() == before


def test_a_job_with_prior_scores_has_their_defaults(site):
    del site.options["method"]
    edges = pd.DataFrame({"source": [0, 1, 2, 3], "target": [1, 2, 3, 4]})
    labels = pd.DataFrame({"id": [0, 4], "label": ["x", "y"]})
    prior = pd.DataFrame({"id": range(5), "x": [0.9, 0.6, 0.2, 0.3, 0.1]}).eval("y = 1 - x")
    site.does("fit", 1, edges=edges, labels=labels, prior_scores=prior)
    site.does("none", 1, prior_scores=prior)
    site.options["alpha"] = 0.99  # the default of other jobs
    site.does("fit", 2)
    site.options["prior_scores"] = site.inputs.pop("prior_scores")
    assert site.run()["action"] == "none"


def test_an_option_of_pu_makes_a_label_column_the_known_positives(site):
    rows, labels = blobs(200)
    known = labels.id[labels.label == labels.label[0]]
    site.save(features=rows.assign(fraud=np.where(rows.id.isin(known), "1", "")))
    site.options = {"label_column": "fraud", "prior": 0.3}
    assert site.run()["positives"] == len(known)
    fresh = dist_lp.fit_pu(
        site.folder / "fresh", features=site.folder / "features.csv", **site.options
    )
    fresh.export(site.folder / "fresh.csv")
    assert site.out.read_text() == (site.folder / "fresh.csv").read_text()


def test_a_rollback_publishes_again_and_holds_until_it_is_released(fitted):
    good = fitted.out.read_bytes()
    fitted.more = "[versions]\nkeep = 2"
    fitted.save(labels=fitted.labels.assign(label=fitted.labels["label"].to_numpy()[::-1] + "!"))
    assert fitted.run()["version"] == 2 and fitted.out.read_bytes() != good
    with pytest.raises(StoreError):
        fitted.run(rollback=9)
    assert fitted.run()["status"] == "ok"
    for flags in ({"rollback": 1}, {}, {"refit": True}):
        record = fitted.run(**flags)
        assert (record["status"], record["version"], record["held"]["restored"]) == ("held", 3, 1)
        assert fitted.out.read_bytes() == good and "dropped" not in record
        fitted.out.unlink()
    record = fitted.run(release=True)
    assert (record["status"], record["version"]) == ("ok", 4) and fitted.out.read_bytes() != good


def test_an_edge_file_that_lost_rows_is_rejected(fitted, capsys):
    fitted.more = "[checks]\nmax_edges_removed = 0.1"
    fitted.save(edges=fitted.edges[np.arange(len(fitted.edges)) % 3 > 0])
    assert exits("run", fitted.write_job()) == 1
    found, printed = fitted.records()[-1]["would_change"], capsys.readouterr()
    assert found["edges_after"] / found["edges_before"] == pytest.approx(2 / 3, abs=0.03)
    assert "of the edges are gone" in printed.err and "FAILS" in printed.out
    assert dist_lp.open(fitted.store).version == 1


@pytest.mark.parametrize("check", ["min_accuracy = 0.7", "max_accuracy_drop = 0.2"])
def test_shuffled_labels_fail_a_check_of_the_accuracy(site, check):
    features, labels = blobs(300)
    site.more = f"[checks]\n{check}"
    site.save(features=features, labels=labels)
    assert site.run()["status"] == "ok"
    site.save(labels=labels.assign(label=np.random.default_rng(0).permutation(labels["label"])))
    with pytest.raises(CheckError, match="estimated accuracy"):
        site.run()
    assert site.records()[-1]["would_change"]["changed"] > 0


@pytest.mark.parametrize("refit", [[], ["--refit"]])
def test_a_dry_run_shows_what_the_run_then_changes(fitted, capsys, refit):
    fitted.save(labels=fitted.labels.replace({"label": {"cat": "yak"}}))
    files = {path: path.read_bytes() for path in fitted.store.rglob("*") if path.is_file()}
    assert exits("run", fitted.write_job(), "--dry-run", "--json", *refit) == 0
    found = json.loads(capsys.readouterr().out)["would_change"]
    assert files == {path: path.read_bytes() for path in fitted.store.rglob("*") if path.is_file()}
    assert exits("run", fitted.write_job(), "--dry-run") == 0
    assert "from cat to yak" in capsys.readouterr().out
    fitted.run()
    assert found["changed"] == len(dist_lp.open(fitted.store).diff(1)) > 0


def tune_to(monkeypatch, store, **options):
    def search(held, stored, try_on):
        wrong, right = (Trial(held.truth, np.full(len(held.truth), loss)) for loss in (1.0, 0.0))
        return {stored: wrong, stored._replace(**options): right}

    monkeypatch.setattr("dist_lp.methods.tuning._search", search)
    dist_lp.open(store).tune(apply=True)


def test_tuning_is_kept_unless_the_job_sets_the_option(site, monkeypatch):
    del site.options["method"]
    features, labels = blobs(600)
    site.save(features=features, labels=labels)
    site.run()
    tuned = {"method": "zhou", "alpha": 0.8, "k": 5}
    tune_to(monkeypatch, site.store, **tuned)
    assert site.run()["action"] == "none"
    site.save(labels=labels[1:])
    assert [site.run()["action"], site.run(refit=True)["action"]] == ["update", "fit"]
    assert site.run(refit=True)["version"] == 5
    assert tuned.items() <= dist_lp.open(site.store).info().options.items()
    site.options["alpha"] = 0.95
    assert site.run()["action"] == "recompute"
    assert (tuned | {"alpha": 0.95}).items() <= dist_lp.open(site.store).info().options.items()


def test_a_tuned_method_is_kept_where_the_default_is_auto(site, monkeypatch):
    edges, labels = planted(300)
    site.save(edges=edges, labels=labels.assign(label=labels["id"] % 3 + 0.5))
    site.options = {"numeric": True}
    site.run()
    model = dist_lp.open(site.store)
    assert (model.info().options["method"], site.run()["action"]) == ("auto", "none")
    tune_to(monkeypatch, site.store, method="zhou", alpha=0.8)
    assert site.run()["action"] == "none"


def test_an_edited_table_to_join_is_exported_again(fitted):
    fitted.more, fitted.options["encoding"] = 'join = "notes.csv"', "cp1252"
    for note in ("café", "thé vert"):
        notes = pd.DataFrame({"id": range(300), "note": note})
        notes.to_csv(fitted.folder / "notes.csv", index=False, encoding="cp1252")
        assert fitted.run()["action"] == "none"
        assert set(pd.read_csv(fitted.out)["note"]) == {note}
    assert not fitted.run()["exported"]


def test_a_removed_node_with_features_causes_no_later_refit(site):
    (edges, labels), features = planted(300), blobs(300)[0]
    site.options["method"] = "zhou"
    site.does("fit", 1, edges=edges, features=features, labels=labels)
    edges, labels = edges[(edges.source != 7) & (edges.target != 7)], labels[labels.id != 7]
    features = features[features.id != 7]
    site.does("update", 2, edges=edges, features=features, labels=labels)
    site.does("none", 2, features=features[::-1])


def test_a_new_row_does_not_change_the_rows_whose_gaps_were_filled(tmp_path):
    site, (features, labels) = Site(tmp_path), blobs(400)
    features.iloc[::5, -1] = np.nan
    site.options["missing"] = "mean"
    site.save(features=features[:-1], labels=labels[labels["id"] < 399])
    site.run()
    site.save(features=features)
    changes = site.run()["changes"]
    assert (changes["nodes_added"], changes["nodes_removed"]) == (1, 0)


@pytest.mark.parametrize("name", ["edges", "labels", "features", "prior_scores"])
def test_an_input_that_is_cut_short_is_rejected_by_default(site, name):
    edges, labels = planted(300)
    inputs = {"edges": edges, "labels": labels, "nodes": pd.DataFrame({"id": range(300)})}
    if name == "features":
        inputs[name] = blobs(300)[0]
    if name == "prior_scores":
        inputs[name] = pd.DataFrame({"id": range(300)} | dict.fromkeys(labels.label, 0.2))
    site.options["method"] = "poisson"
    site.save(**inputs)
    site.run()
    site.save(**{name: inputs[name][: len(inputs[name]) // 3]})
    with pytest.raises(CheckError, match=f"{name.replace('_', ' ')} are gone"):
        site.run()
    site.more = "[checks]\nmax_removed = 1\nmax_edges_removed = 1"
    assert site.run()["version"] == 2


def test_fewer_neighbours_are_no_loss_but_fewer_rows_are(site):
    features, labels = blobs(300)
    site.save(features=features, labels=labels)
    site.run()
    site.options["k"] = 2
    assert site.run()["version"] == 2
    site.save(features=features[features.id.isin(labels.id)])
    with pytest.raises(CheckError, match="nodes are gone"):
        site.run()


def test_new_known_positives_are_not_removed_nodes(site):
    site.options = {"prior": 0.3, "method": "knn"}
    site.save(features=blobs(120)[0], positive_ids=pd.DataFrame({"id": range(10)}))
    site.run()
    site.save(positive_ids=pd.DataFrame({"id": range(80)}))
    assert site.run(refit=True)["checks"]["max_removed"]["value"] == 0


@pytest.mark.parametrize("row", ["1,2,secret", "1,2,3,secret,secret", "secret"])
def test_a_record_has_the_place_of_a_malformed_row_and_not_its_cells(fitted, row):
    with open(fitted.folder / "edges.csv", "a") as file:
        file.write(f"{row}\n")
    with pytest.raises(InputError):
        fitted.run()
    assert f"edges.csv, line {len(fitted.edges) + 2}" in fitted.records()[-1]["error"].replace(
        "row", "line"
    )
    assert not any("secret" in path.read_text() for path in fitted.store.glob("runs/*"))


def test_a_job_is_as_private_as_its_inputs(fitted):
    (fitted.folder / "labels.csv").chmod(0o600)
    fitted.run()
    assert fitted.store.stat().st_mode & 0o077 == 0


def test_a_job_with_keep_erases_removed_nodes_in_its_own_version(fitted, monkeypatch):
    monkeypatch.setattr("dist_lp.operations.erasure.SMALL_STORE", 0)
    fitted.more, edges = "[versions]\nkeep = 1", fitted.edges
    node = min(set(range(1, 300)) - set(fitted.labels.id))
    fitted.does("update", 2, edges=edges[(edges.source != node) & (edges.target != node)])
    newest = Version.open(Store(fitted.store))
    assert newest.number == 2 and node not in newest.column("ids").whole()


def test_a_run_with_nothing_to_do_starts_no_workers(fitted, monkeypatch):
    monkeypatch.setattr("dist_lp.operations.session.open_runtime", None)
    assert fitted.run()["action"] == "none"


def test_a_job_may_ask_for_texts_in_its_report(site):
    texts = [f"{'card fee' if i % 2 else 'loan rate'} remark{i}" for i in range(40)]
    site.save(features=pd.DataFrame({"text": texts, "label": ["a", "b"] * 3 + [None] * 34}))
    site.options = {"label_column": "label", "text_column": "text", "embedder": "tfidf"}
    for value in ("false", "true"):
        site.more = f'report = "report.html"\ntexts = {value}'
        site.run()
        assert ("remark" in (site.folder / "report.html").read_text()) == (value == "true")


def test_a_method_of_pu_makes_a_label_column_the_known_positives(site):
    site.save(features=pd.DataFrame({"x": [0.1, 0.2, 0.7], "label": [1, None, None]}))
    site.options = {"label_column": "label", "method": "knn"}
    assert read_job(site.write_job(), Resources()).kind == "pu"
