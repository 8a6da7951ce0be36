"""Reachability in a graph that is given by its edges."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

_Vertex = TypeVar("_Vertex", bound=Hashable)


def reached(starts: Iterable[_Vertex], edges: Mapping[_Vertex, Iterable[_Vertex]]) -> set[_Vertex]:
    """The starts, and all that edges lead to from them."""
    found, pending = set(), list(starts)
    while pending:
        vertex = pending.pop()
        if vertex not in found:
            found.add(vertex)
            pending += edges.get(vertex, ())
    return found
