"""OFF files: a line of counts, then a line for each vertex and for each face."""

import re
from pathlib import Path

import numpy as np

from warplayers.shapes.files import polygons, text
from warplayers.shapes.files.surface import Surface, check_indices, of_one_color, welded

# The letters before OFF announce numbers after a vertex's three. ModelNet runs the counts into the keyword.
_KEYWORD = re.compile(rb"(?:ST|C|N)*OFF(.*)", re.DOTALL)


def read(path: Path) -> Surface:
    lines = text.as_utf8(path.read_bytes()).rstrip(text.PADDING).splitlines()
    rows = [(number, words) for number, line in enumerate(lines, 1) if (words := line.partition(b"#")[0].split())]
    keyword = _KEYWORD.fullmatch(b" ".join(rows[0][1])) if rows else None
    if keyword is None or b"BINARY" in keyword[1]:
        raise ValueError("An OFF text starts with 'OFF'. The forms 4OFF, nOFF and BINARY are not supported.")
    counts, rows = keyword[1].split(), rows[1:]
    if not counts and rows:  # They have a line of their own.
        counts, rows = rows[0][1], rows[1:]
    if len(counts) < 2 or not all(count.isdigit() for count in counts):
        raise ValueError("After 'OFF' it needs the counts of its vertices, faces and edges.")
    vertex_count, face_count = int(counts[0]), int(counts[1])
    edge_count = int(counts[2]) if len(counts) > 2 else 0
    if len(rows) - vertex_count - face_count not in (0, edge_count):
        raise ValueError(f"Its header promises {vertex_count + face_count} rows, but it has {len(rows)}.")

    vertices = np.array([text.vertex(number, words, first=0) for number, words in rows[:vertex_count]]).reshape(-1, 3)
    faces = [face for row in rows[vertex_count:][:face_count] if len(face := _corners(*row)) >= 3]
    corners = np.array([corner for face in faces for corner in face], np.int64)
    check_indices(corners, vertex_count)
    sizes = np.array([len(face) for face in faces], np.int64)
    return welded([of_one_color(vertices, polygons.split(vertices, corners, sizes))])


def _corners(number: int, words: list[bytes]) -> list[int]:
    """The indices after a face's count. Any more numbers are its colour."""
    size = int(words[0]) if words[0].isdigit() else len(words)
    if size >= len(words) or not all(word.isdigit() for word in words[1 : size + 1]):
        raise text.bad_line(number, words, "needs a count of corners, and then as many indices from 0")
    return [int(word) for word in words[1 : size + 1]]
