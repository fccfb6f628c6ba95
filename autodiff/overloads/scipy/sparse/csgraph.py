"""scipy.sparse.csgraph. SciPy chooses the edges, and their watched weights are added up again.

Among equally short paths, the one that SciPy reports gets the whole gradient.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from autodiff.overloads.opaque import call_discrete
from autodiff.overloads.scipy.sparse.entries import Entries, entries
from autodiff.overloads.table import overload, overload_each
from autodiff.overloads.tools import as_array, concretise_tree
from autodiff.tape import read
from gradients.operation import Array

_NO_EDGE = 1e-8  # SciPy masks the zeros with np.ma.masked_values, whose tolerance this is


def _edges(graph: Any) -> Entries:
    """In a dense matrix, infinities, NaNs and what SciPy takes for zero are no edges."""
    if sparse.issparse(graph):
        edges = entries(graph).summed()
        return edges._replace(values=as_array(edges.values, float))
    graph = as_array(graph, float)
    coords = np.nonzero(concretise_tree((np.abs(graph) > _NO_EDGE) & np.isfinite(graph)))
    return Entries(graph[coords], coords, graph.shape)


def _run(search: Callable[..., Any], edges: Entries, options: dict[str, Any]) -> Any:
    coords = tuple(c.astype(np.int32) for c in edges.coords)  # some releases take no other type
    return search(sparse.csr_array((edges.values, coords), edges.shape), **options)


def _options(search: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    options = dict(inspect.signature(search).bind(*args, **kwargs).arguments)
    return options.pop("csgraph"), options


def _numbers(edges: Entries, starts: Any, ends: Any, directed: bool) -> np.ndarray:
    """The place among `edges` of the lightest one for each step."""
    table = sparse.csr_array((np.arange(1, len(edges.values) + 1), edges.coords), edges.shape)
    if not len(starts):
        return np.zeros(0, np.intp)
    there, back = table[starts, ends] - 1, table[ends, starts] - 1
    weights = np.append(edges.values, np.inf)
    return there if directed else np.where(weights[back] < weights[there], back, there)


def _last_steps(search: Callable[..., Any], edges: Entries, options: dict[str, Any]) -> Any:
    """For each path its last edge or -1, whether it exists, and SciPy's other results."""
    lengths, before, *more = _run(search, edges, options | {"return_predecessors": True})
    last, moved = np.full(before.shape, -1), before >= 0
    directed = options.get("directed", True)
    last[moved] = _numbers(edges, before[moved], np.nonzero(moved)[-1], directed)
    return last, np.isfinite(lengths), before, *more


def _shortest_paths(search: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    graph, options = _options(search, args, kwargs)
    edges = _edges(graph)
    if options.get("unweighted"):
        return call_discrete(_run, search, edges, options)
    last, exists, before, *more = call_discrete(_last_steps, search, edges, options)
    lengths = read(np.concatenate([edges.values, [0.0]]), last)
    count = edges.shape[0]
    ancestors = np.where(before < 0, np.arange(count), before)
    for _ in range(count.bit_length()):  # each step doubles the part of a path that is summed
        lengths = lengths + np.take_along_axis(lengths, ancestors, -1)
        ancestors = np.take_along_axis(ancestors, ancestors, -1)
    lengths = np.where(exists, lengths, np.inf)
    return (lengths, before, *more) if options.get("return_predecessors") else lengths


def _structure(search: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    graph, options = _options(search, args, kwargs)
    return call_discrete(_run, search, _edges(graph), options)


_PATHS = "shortest_path dijkstra floyd_warshall bellman_ford johnson"
_SEARCHES = "connected_components breadth_first_order depth_first_order"
overload_each("scipy.sparse.csgraph", _PATHS, _shortest_paths)
overload_each("scipy.sparse.csgraph", _SEARCHES, _structure)


@overload("scipy.sparse.csgraph.minimum_spanning_tree")
def minimum_spanning_tree(csgraph: Any, overwrite: bool = False) -> Array:
    """`overwrite` only permits SciPy to destroy the graph."""
    edges = _edges(csgraph)
    return edges.where(concretise_tree(call_discrete(_tree_edges, edges))).matrix(csgraph, "csr")


def _tree_edges(edges: Entries) -> np.ndarray:
    tree = _run(csgraph.minimum_spanning_tree, edges, {}).tocoo()
    return _numbers(edges, tree.row, tree.col, directed=True)
