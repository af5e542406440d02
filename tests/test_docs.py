"""The manual: its examples run, its links lead somewhere, and its reference is current."""

import os
import re
import runpy
import subprocess
import sysconfig

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted(ROOT.glob("[ds]*/*.md"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHOWN_OUTPUT = "\n\n<!-- output -->\n```text\n"
DECIMAL = re.compile(r"\d+\.\d+")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    return [block for block in FENCE.finditer(read(page)) if block[1] in ("python", "sh")]


def run_shell(block):
    done = subprocess.run(["sh", "-ec", block[2]], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{block[2]}\n{done.stderr}"
    return done.stdout


def compare(block, output):
    """If a block's output is shown below it, the real one must end the same way."""
    rest = block.string[block.end() :]
    if rest.startswith(SHOWN_OUTPUT):
        shown = FENCE.search(rest)[2]
        printed = "".join(output.splitlines(keepends=True)[-shown.count("\n") :])
        assert DECIMAL.split(printed) == DECIMAL.split(shown)
        got, wanted = (list(map(float, DECIMAL.findall(text))) for text in (printed, shown))
        assert got == pytest.approx(wanted, abs=0.01)


@each([page for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for block in examples(page):
        if block[1] == "sh":
            compare(block, run_shell(block))
        else:
            above = "\n" * block.string.count("\n", 0, block.start(2))  # for true line numbers
            exec(compile(above + block[2], page, "exec"), namespace)
            compare(block, capsys.readouterr().out)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^)\s:]+)\)", FENCE.sub("", read(page))):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each(PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert not set(others) - {target for target, _ in links(readme)}


def test_the_reference_is_current():
    for name, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]():
        assert read(ROOT / "docs" / name) == text, "run: python docs/generate.py"
