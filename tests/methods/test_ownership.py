"""No code outside the methods, and the packages that they are built from, asks which one it has."""

import ast

from tests.conftest import ROOT

INSIDE = {"methods", "learning", "evaluation", "propagation", "solvers", "config"}
THEIR_OPTIONS = {"solve", "asked_method", "asked_alpha", "numeric", "multi_label", "keep_top"}


def questions_in(source):
    """Return the options of methods that a module reads. A call, such as `x.solve()`, is none."""
    nodes = list(ast.walk(ast.parse(source)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    read = (node for node in nodes if isinstance(node, ast.Attribute) and node not in called)
    return {node.attr for node in read} & THEIR_OPTIONS


def test_only_the_methods_read_their_options():
    assert questions_in("if version.solve.numeric: x.solve()") == {"solve", "numeric"}
    package = ROOT / "dist_lp"
    outside = [path for path in package.glob("*/**/*.py") if not INSIDE & set(path.parts[-3:-1])]
    asking = {
        path.relative_to(package).as_posix() for path in outside if questions_in(path.read_text())
    }
    assert asking == {"model/version.py"}  # which stores them
