"""STL files, binary and text. The order of a facet's corners gives its side; its stored normal is not read."""

from pathlib import Path

import numpy as np

from warplayers.shapes.files import text
from warplayers.shapes.files.surface import Surface, of_one_color, welded

_HEADER_SIZE = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(path: Path) -> Surface:
    data = path.read_bytes()
    count = int.from_bytes(data[80:_HEADER_SIZE], "little")
    size = _HEADER_SIZE + count * _FACET.itemsize
    # A binary file may start with "solid" too. But its count of facets ends in a zero byte, or else fits its size.
    has_zero = "\0" in text.decoded(data[:256])[:_HEADER_SIZE]
    # Some exporters pad the name in a text with zeros.
    is_binary = len(data) == size or (has_zero and not (len(data) < size and b"endfacet" in data))
    corners = _binary_corners(data, count, size) if is_binary else _text_corners(data)
    return welded([of_one_color(corners, np.arange(len(corners)).reshape(-1, 3))])


def _binary_corners(data: bytes, count: int, size: int) -> np.ndarray:
    rest = data[size:]
    if len(data) < size or (len(rest) >= _FACET.itemsize and rest.strip(text.PADDING)):
        raise ValueError(
            f"It is not an STL text, and as a binary file of {count} facets it should have {size} bytes, "
            f"not {len(data)}."
        )
    if rest and len(rest) == data.count(b"\r\n") == data.count(b"\n"):
        raise ValueError("It is a binary file whose line ends were converted as if it were text. Copy it anew.")
    return np.frombuffer(data, _FACET, count, _HEADER_SIZE)["corners"].reshape(-1, 3)


def _text_corners(data: bytes) -> np.ndarray:
    """The corners of every solid's facets."""
    lines = text.as_utf8(data).rstrip(text.PADDING).lower().splitlines()
    filled = [line for line in lines if line.strip()]
    if not filled or not filled[0].lstrip().startswith(b"solid"):
        raise ValueError("It is a text, but does not start with 'solid' as an STL text does.")
    if not any(b"".join(line.split()).startswith(b"endsolid") for line in filled[-2:]):
        raise ValueError("It is cut short: its last line is not 'endsolid'.")

    corners, facet_lines, starts = [], [], []
    for number, line in enumerate(lines, 1):
        words = line.split()
        if not words:
            continue
        if words[0] == b"vertex":
            corners.append(text.vertex(number, words))
        elif words[0] == b"facet":
            facet_lines.append(number)
            starts.append(len(corners))
    corners_before = starts[0] if starts else len(corners)
    if corners_before:
        raise ValueError("It has a vertex before the first line that starts with 'facet'.")
    if (wrong := np.flatnonzero(np.diff([*starts, len(corners)]) != 3)).size:
        raise ValueError(f"The facet at line {facet_lines[wrong[0]]} must have three vertices, each on its own line.")
    return np.array(corners).reshape(-1, 3)
