"""What the manual of a release showed, listed in released.json, is still there."""

import inspect
import json
import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import COMMANDS, main

RELEASED = json.loads((Path(__file__).parent / "released.json").read_text())
SCENARIO = {
    "fit": "fit s --features x.csv --labels y.csv",
    "fit edges": "fit e --edges e.csv --labels y.csv",
    "fit tags": "fit t --edges e.csv --labels y.csv --multi-label --keep-top 2",
    "dry run": "fit d --edges e.csv --labels y.csv --dry-run",
    "update": "update s --add-labels more.csv",
    "recompute": "recompute s --keep-graph --alpha 0.9",
    "pu": "pu p --features x.csv --positive-ids p.csv",
    "run": "run job.toml",
    "export": "export s plain.csv",
    "export all": "export s all.csv --scores --top 2",
    "export tags": "export t tags.csv",
    "export pu": "export p pu.csv",
    "info": "info s",
    "history": "history s",
    "diff": "diff s 1 2",
    "evaluate": "evaluate s --folds 2",
    "evaluate truth": "evaluate s --truth truth.csv",
    "evaluate pu": "evaluate p",
    "tune": "tune e --folds 2",
    "explain": "explain s 30",
    "suspects": "suspects s --folds 2",
    "suggest": "suggest s --count 2",
    "suggest pu": "suggest p --count 2",
    "predict": "predict s x.csv new.csv",
    "predict pu": "predict p x.csv new-pu.csv",
    "report": "report s report.html",
    "rollback": "rollback s 1",
    "verify": "verify s",
    "gc": "gc s --keep 1",
}
EXPORTS = ("plain.csv", "all.csv", "tags.csv", "pu.csv", "new.csv", "new-pu.csv")


def write_inputs():
    ids = np.arange(80)
    x = np.random.default_rng(0).normal(size=(80, 2)) + 4 * (ids % 2)[:, None]
    pd.DataFrame({"id": ids, "a": x[:, 0], "b": x[:, 1]}).to_csv("x.csv", index=False)
    pd.DataFrame({"source": ids[:-2], "target": ids[2:]}).to_csv("e.csv", index=False)
    truth = pd.DataFrame({"id": ids, "label": np.where(ids % 2, "odd", "even")})
    for name, rows in {"y": truth[:12], "more": truth[12:14], "truth": truth}.items():
        rows.to_csv(f"{name}.csv", index=False)
    truth[["id"]][:30:2].to_csv("p.csv", index=False)
    Path("job.toml").write_text('store = "j"\n[inputs]\nedges = "e.csv"\nlabels = "y.csv"\n')


def keys_of(value, prefix=""):
    """Name every key of a summary, as a.b, but for the phases that `seconds` times."""
    if isinstance(value, list):
        return set().union(*(keys_of(item, prefix) for item in value))
    if not isinstance(value, dict) or prefix.endswith("seconds."):
        return set()
    inner = (keys_of(item, f"{prefix}{key}.") for key, item in value.items())
    return {prefix + key for key in value}.union(*inner)


def run_scenario(capsys):
    write_inputs()
    summaries = {}
    for name, line in SCENARIO.items():
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), "--json"])
        printed = capsys.readouterr()
        assert not ended.value.code, printed.err
        summaries[name] = sorted(keys_of(json.loads(printed.out)))
    return summaries, {name: Path(name).read_text().partition("\n")[0] for name in EXPORTS}


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(name):
    [command] = [command for command in COMMANDS if command.name == name]
    words = [p.opts[0] for p in command.params]
    flags = [word for word in words if word.startswith("-")]
    assert len(words) - len(flags) >= RELEASED["commands"][name]["arguments"]
    assert set(RELEASED["commands"][name]["flags"].split()) <= set(flags)


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_a_call_keeps_its_parameters(name):
    released, thing = RELEASED["calls"][name], pkgutil.resolve_name(name)
    if released is None:
        assert isinstance(thing, property)
        return
    parameters = inspect.signature(thing).parameters
    positional = [p.name for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional[: len(released["positional"])] == released["positional"]
    inspect.signature(thing).bind_partial(**dict.fromkeys(released["keywords"].split()))


def test_summaries_keep_their_keys_and_exports_their_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    summaries, headers = run_scenario(capsys)
    lost = {
        name: set(RELEASED["summaries"][name].split()) - set(summaries[name]) for name in SCENARIO
    }
    assert not {name: keys for name, keys in lost.items() if keys}
    assert headers == RELEASED["exports"]
    assert set(RELEASED["names"]) <= set(dir(dist_lp))
