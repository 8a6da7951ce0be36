"""PLY files, text and binary: tables (elements) whose columns (properties) hold numbers or lists of numbers."""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warplayers._support.arguments import warn
from warplayers.shapes.files import polygons, text
from warplayers.shapes.files.surface import NO_TRIANGLES, Surface, check_indices, in_single_precision, of_one_color

# Codes that both NumPy and the `struct` module know.
_TYPES = {
    "char": "b", "short": "h", "int": "i", "uchar": "B", "ushort": "H", "uint": "I", "float": "f", "double": "d",
    "int8": "b", "int16": "h", "int32": "i", "int64": "q", "float16": "e", "float32": "f", "float64": "d",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q",
}  # fmt: skip
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_CORNERS = ("vertex_indices", "vertex_index")
_CUT_SHORT = "It is cut short: it holds less than its header promises."


class _Property(NamedTuple):
    name: str
    code: str
    length_code: str | None  # only a list has one


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Column(NamedTuple):
    """A property's values, row after row, and for a list how many each row has."""

    values: np.ndarray
    lengths: np.ndarray | None


_Table = dict[str, _Column]


def read(path: Path) -> Surface:
    data = path.read_bytes()
    if not data.startswith(b"ply"):  # Only a text may begin otherwise, and a binary file can be large.
        data = text.as_utf8(data)
    end = re.search(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\r|\n|$)", data)
    if not end or data.split(maxsplit=1)[0] != b"ply":
        raise ValueError("A PLY file starts with a header, from a line 'ply' to a line 'end_header'.")
    header, body = data[: end.start()].splitlines(), data[end.end() :]
    byte_order, elements = _header(header)
    _check_elements(elements)
    if byte_order:
        tables = _binary_tables(elements, body, byte_order)
    else:
        tables = _text_tables(path, elements, body, len(header) + 2)

    vertices = np.stack([tables["vertex"][axis].values for axis in "xyz"], axis=1).astype(float)
    codes = {p.code for e in elements if e.name == "vertex" for p in e.properties if p.name in ("x", "y", "z")}
    if not byte_order and codes == {"f"}:
        vertices = in_single_precision(vertices)
    faces = [np.zeros((0, 3), np.int64)]
    if "face" in tables:
        faces.append(_polygons(vertices, *_corners(tables["face"])))
    if "tristrips" in tables:
        faces.append(_strips(len(vertices), *_corners(tables["tristrips"])))
    if not any(map(len, faces)):
        raise ValueError(NO_TRIANGLES)
    return of_one_color(vertices, np.concatenate(faces))


def _corners(table: _Table) -> tuple[np.ndarray, np.ndarray]:
    values, lengths = next(table[name] for name in _CORNERS if name in table)
    assert lengths is not None
    return _whole_numbers(values), lengths


def _polygons(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    check_indices(corners, len(vertices))
    if sizes.min() < 3:
        raise ValueError(f"Face {sizes.argmin()} has {sizes.min()} corners, but needs at least 3.")
    return polygons.split(vertices, corners, sizes)


def _strips(vertex_count: int, corners: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A strip ends with its row, or at the index -1."""
    corners = np.insert(corners, np.cumsum(lengths), -1)
    sizes = np.diff(np.flatnonzero(corners == -1), prepend=-1) - 1
    corners = corners[corners != -1]
    check_indices(corners, vertex_count)
    return polygons.strips(*polygons.without_points_and_lines(corners, sizes))


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    whole = values.astype(np.int64)
    if (wrong := values[whole != values]).size:
        raise ValueError(f"It has {wrong[0]} as an index or as the length of a list, where a whole number belongs.")
    return whole


def _header(lines: list[bytes]) -> tuple[str, list[_Element]]:
    """The byte order, which is empty for a text, and the elements that hold data."""
    byte_order, elements = None, []
    for number, line in enumerate(lines, 1):
        match line.decode(errors="replace").split():
            case ["format", form, *_] if form.lower() in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[form.lower()]
            case ["element", name, rows] if rows.isdecimal():
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", length, kind, name] if elements and length in _TYPES and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name, *_] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind], None))
            case ["format" | "element" | "property" as keyword, *_]:
                raise text.bad_line(number, line.split(), f"is not a valid {keyword} of a PLY header")
    if byte_order is None:
        raise ValueError("Its header lacks a line such as 'format ascii 1.0'.")
    return byte_order, [element for element in elements if element.rows and element.properties]


def _check_elements(elements: list[_Element]) -> None:
    names = [element.name for element in elements]
    has_surface = "face" in names or "tristrips" in names
    for name, _, properties in elements:
        has_corners = any(p.name in _CORNERS and p.length_code for p in properties)
        if name in ("vertex", "face", "tristrips") and names.count(name) > 1:
            raise ValueError(f"Its header has the element '{name}' twice.")
        if name in ("face", "tristrips"):
            if not has_corners:
                raise ValueError(
                    "Its header lacks a line such as 'property list uchar int vertex_indices'. "
                    f"The element '{name}' has only {[p.name for p in properties]}."
                )
        elif has_corners and name != "edge" and not (name == "range_grid" and has_surface):
            raise ValueError(f"The element '{name}' is not supported. Export its surface as the element 'face'.")
    if not has_surface:
        raise ValueError(NO_TRIANGLES)
    numbers = {p.name for e in elements if e.name == "vertex" for p in e.properties if not p.length_code}
    if not numbers >= {"x", "y", "z"}:
        raise ValueError("Its header lacks an element 'vertex' with the properties x, y and z.")


def _columns(
    element: _Element, starts: np.ndarray, view: Callable[[str], np.ndarray], width: Callable[[str], int]
) -> tuple[_Table, np.ndarray]:
    """Reads all rows at once, from where each starts. Also gives where each ends.

    An *offset* counts the bytes of a binary file, or the numbers of a text. `view(code)[offset]` is the number of that
    type there, and `width(code)` is how far the next one lies.
    """

    def take(code: str, offsets: np.ndarray) -> np.ndarray:
        if offsets.max(initial=-1) >= len(view(code)):
            raise ValueError(_CUT_SHORT)
        return view(code)[offsets]

    table, offsets = {}, starts
    for name, code, length_code in element.properties:
        if length_code is None:
            table[name] = _Column(take(code, offsets), None)
            offsets = offsets + width(code)
            continue
        lengths = _whole_numbers(take(length_code, offsets))
        if lengths.min() < 0 or lengths.sum(dtype=float) > len(view(code)):
            raise ValueError(_CUT_SHORT)
        offsets = offsets + width(length_code)
        within = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        table[name] = _Column(take(code, np.repeat(offsets, lengths) + within * width(code)), lengths)
        offsets = offsets + lengths * width(code)
    return table, offsets


def _text_tables(path: Path, elements: list[_Element], body: bytes, first_line: int) -> dict[str, _Table]:
    lines = body.rstrip(b"\0\x1a").splitlines()
    rows = [(number, words) for number, line in enumerate(lines, first_line) if (words := line.split())]
    expected = sum(element.rows for element in elements)
    if len(rows) != expected:
        raise ValueError(f"Its header promises {expected} rows, but it has {len(rows)}.")
    tables, start = {}, 0
    for element in elements:
        if element.name in ("vertex", "face", "tristrips"):
            tables[element.name] = _text_table(path, element, rows[start : start + element.rows])
        start += element.rows
    return tables


def _text_table(path: Path, element: _Element, rows: list[tuple[int, list[bytes]]]) -> _Table:
    numbers: list[float] = []
    bounds = [0]
    for number, words in rows:
        try:
            numbers += map(float, words)
        except ValueError:
            raise text.bad_line(number, words, "needs numbers, with '.' as the decimal mark and no commas") from None
        bounds.append(len(numbers))
    values = np.array(numbers)
    table, ends = _columns(element, np.array(bounds[:-1]), lambda _: values, lambda _: 1)
    if (short := np.flatnonzero(ends > bounds[1:])).size:
        number, words = rows[short[0]]
        raise text.bad_line(number, words, f"has fewer numbers than the header gives a {element.name}")
    if (long := np.flatnonzero(ends < bounds[1:])).size:
        warn(
            f"Mesh.load: '{path}' has rows with more numbers than its header gives a {element.name}, and the last ones "
            f"are left out ({len(long)} rows in all).\n{text.quoted_line(*rows[long[0]])} is the first. "
            "Correct it, or declare the other properties."
        )
    return table


def _binary_tables(elements: list[_Element], body: bytes, byte_order: str) -> dict[str, _Table]:
    def width(code: str) -> int:
        return struct.calcsize(byte_order + code)

    def view(code: str) -> np.ndarray:
        """An element starts at every byte, so that an offset is an index."""
        return np.ndarray(max(len(body) - width(code) + 1, 0), byte_order + code, body, strides=1)

    tables, end = {}, 0
    for element in elements:
        tables[element.name], ends = _columns(element, _row_starts(element, body, end, byte_order), view, width)
        end = int(ends[-1])
    if body[end:].strip(text.PADDING):
        raise ValueError(f"It holds {len(body) - end} bytes more than its header promises.")
    return tables


def _row_starts(element: _Element, body: bytes, start: int, byte_order: str) -> np.ndarray:
    """Where each row of a binary element starts. That depends on the lengths of all lists before it."""
    # Each list as the bytes since the last one, the type of its length and the size of an item; then the bytes left.
    lists, gap = [], 0
    for _, code, length_code in element.properties:
        if length_code is None:
            gap += struct.calcsize(byte_order + code)
        else:
            lists.append((gap, struct.Struct(byte_order + length_code), struct.calcsize(byte_order + code)))
            gap = 0

    def walk(offset: int) -> tuple[int, list[int]]:
        """The end of a row, and the offsets of the bytes that hold its lists' lengths."""
        length_bytes: list[int] = []
        for before, length, item_size in lists:
            offset += before
            if not 0 <= offset <= len(body) - length.size:
                raise ValueError(_CUT_SHORT)
            length_bytes += range(offset, offset + length.size)
            offset += length.size + int(length.unpack_from(body, offset)[0]) * item_size
        return offset + gap, length_bytes

    if element.rows > len(body):
        raise ValueError(_CUT_SHORT)
    # Mostly, all rows are laid out as the first is.
    end, length_bytes = walk(start)
    size = end - start
    if size > 0 and start + size * element.rows <= len(body):
        rows = np.frombuffer(body, np.uint8, size * element.rows, start).reshape(-1, size)
        offsets = [offset - start for offset in length_bytes]
        if (rows[:, offsets] == rows[0, offsets]).all():
            return start + size * np.arange(element.rows)
    starts = [start]
    for _ in range(element.rows - 1):
        starts.append(walk(starts[-1])[0])
    return np.array(starts)
