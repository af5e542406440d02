import json

import pytest

from dist_lp.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command. Returns its JSON or its text, or its error if it is to fail."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        out, err = capfd.readouterr()
        assert ended.value.code == status, (line, err)
        return err if status else json.loads(out) if "--json" in line else out

    return run
