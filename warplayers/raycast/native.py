"""The C++ that the build and the traversal are written in, and the constants that they share with Python."""

from importlib import resources

WIDTH = 8
"""The children of a node, and the triangles of a leaf: what one vector instruction tests."""

MAX_DEPTH = 26
"""The most levels that a tree can have, which sizes the traversal's stack."""


def snippet(*headers: str) -> str:
    """The body of a `wp.func_native`, from files of this package."""
    sources = (resources.files(__package__).joinpath(name).read_text() for name in headers)
    return f"constexpr int WIDTH = {WIDTH}, MAX_DEPTH = {MAX_DEPTH};\n" + "\n".join(sources)
