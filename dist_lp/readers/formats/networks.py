"""Graphs that are read whole: those of networkx, the files that it reads, and SIF."""

import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from dist_lp.errors import InputError
from dist_lp.ids import as_ids, is_text
from dist_lp.readers.cells import whole_numbers
from dist_lp.readers.files import File, Lines, import_extra, reading
from dist_lp.readers.formats.frames import column_table
from dist_lp.readers.names import WEIGHT, key
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Table

_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek", "sif": "SIF"}
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, StopIteration, NameError)
_UNLISTED_VERTICES = r"(?i)\*vertices.*\s+(?=\*)"  # networkx expects a line for each
_REPEATS_ALLOWED = "graph [ multigraph 1 "  # many published GML files list an edge twice
_BYTES_PER_BYTE = 20  # of memory for a graph, against the size of its file


@dataclass(frozen=True)
class Network:
    """`nodes` is `id` and the nodes' attributes. `edges` is `source`, `target` and theirs."""

    nodes: Table
    edges: Table


def open_network(source: Any, name: str, workspace: Workspace) -> Network | None:
    """Return the source as a network, or None if it is something else."""
    if hasattr(type(source), "is_multigraph"):
        return _network(name, *_nodes_and_edges(source), workspace, written=False)
    files = workspace.files(source)
    if len(files) != 1 or files[0].format not in _FORMATS:
        return None
    file = files[0]
    workspace.require(_BYTES_PER_BYTE * file.size, file.name, "Save the edges as CSV or Parquet.")
    if file.format == "sif":
        return _network(file.name, *_sif(file, workspace.options.encoding), workspace, written=True)
    graph = _graph(file, workspace.options.encoding)
    return _network(file.name, *_nodes_and_edges(graph), workspace, written=True)


def _nodes_and_edges(graph: Any) -> tuple[dict[Any, Any], list[Any]]:
    """networkx keeps a file's default attributes beside the graph, and does not apply them."""
    of_nodes, of_edges = (graph.graph.get(f"{kind}_default") for kind in ("node", "edge"))
    nodes, edges = dict(graph.nodes(data=True)), list(graph.edges(data=True))
    if isinstance(of_nodes, dict) and of_nodes:
        nodes = {node: of_nodes | own for node, own in nodes.items()}
    if isinstance(of_edges, dict) and of_edges:
        edges = [(source, target, of_edges | own) for source, target, own in edges]
    return nodes, edges


def _graphml(nx: Any, file: File) -> Any:
    """networkx would read only the first graph, and no default of a key that is `for="all"`."""
    with file.open_bytes() as stream:
        root = ElementTree.parse(stream).getroot()
    if (count := len(root.findall("{*}graph"))) > 1:
        raise InputError(f"{file.name} holds {count} graphs. Save each in a file of its own.")
    shared = {
        entry.get("attr.name"): entry.findtext("{*}default")
        for entry in root.iterfind("{*}key")
        if entry.get("for", "all") == "all" and entry.findtext("{*}default")
    }
    root.clear()
    with file.open_bytes() as stream:
        graph = nx.read_graphml(stream)
    for kind in ("node_default", "edge_default"):
        graph.graph[kind] = shared | graph.graph.get(kind, {})
    return graph


def _graph(file: File, encoding: str) -> Any:
    nx = import_extra("networkx", f"{file.name} is {_FORMATS[file.format]}")
    with reading(file.name, nx.NetworkXException, ElementTree.ParseError, *_MALFORMED):
        if file.format == "graphml":
            return _graphml(nx, file)
        if file.format == "gexf":
            with file.open_bytes() as stream:
                return nx.read_gexf(stream)
        with Lines(file, encoding).open() as stream:
            text = stream.read()
        if file.format == "pajek":
            graph = nx.parse_pajek(re.sub(_UNLISTED_VERTICES, "*Vertices 0\n", text))
            if not graph.number_of_edges():  # networkx passes over *Edgeslist and *Arcslist
                raise ValueError("networkx finds no edges in it")
            return graph
        text = re.sub(r"(?m)^\s*graph\s*\[", _REPEATS_ALLOWED, text, count=1)
        graph = nx.parse_gml(text, label=None)
        labels = nx.get_node_attributes(graph, "label")
        return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _sif(file: File, encoding: str) -> tuple[dict[Any, Any], list[Any]]:
    """Read lines of `node relation node node ...`, cut at tabs if the file has any."""
    with Lines(file, encoding).open() as stream:
        text = stream.read()
    mark = "\t" if "\t" in text else None
    rows = [[c.strip() for c in line.split(mark) if c.strip()] for line in text.split("\n")]
    nodes: dict[Any, Any] = {node: {} for row in rows for node in row[:1] + row[2:]}
    return nodes, [(row[0], other, {"relation": row[1]}) for row in rows for other in row[2:]]


def _network(
    name: str, nodes: dict[Any, Any], edges: list[Any], workspace: Workspace, written: bool
) -> Network:
    if not nodes:
        raise InputError(f"There are no nodes in {name}. Give a graph with edges.")
    ids = as_ids([str(node) if isinstance(node, tuple | frozenset) else node for node in nodes])
    whole = whole_numbers(ids) if written and is_text(ids) else None
    spelled = dict(zip(nodes, (ids if whole is None else whole).to_pylist(), strict=True))
    ends = {"source": [spelled[e[0]] for e in edges], "target": [spelled[e[1]] for e in edges]}
    tables = (
        {"id": list(spelled.values())} | _attributes(list(nodes.values())),
        ends | _attributes([edge[2] for edge in edges]),
    )
    size = workspace.chunk_bytes
    return Network(*(column_table(name, list(t), list(t.values()), size) for t in tables))


def _attributes(items: list[dict[Any, Any]]) -> dict[str, list[Any]]:
    """Return a column for each attribute of single values. An absent weight is 1."""
    names = dict.fromkeys(name for item in items for name in item)
    nested = {
        n for item in items for n, v in item.items() if isinstance(v, dict | list | tuple | set)
    }
    return {
        str(name): [item.get(name, 1 if key(str(name)) in WEIGHT else None) for item in items]
        for name in names
        if name not in nested and name not in ("id", "source", "target")
    }
