"""Reads XML as forgivingly as robot software does, and refuses files that would exhaust time or memory."""

import codecs
import contextlib
import errno
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat

from warplayers._support.checks import brief
from warplayers.robot.topology import MAX_LINKS

Source = str | os.PathLike | IO

MAX_BYTES = 32 * 2**20
MAX_TAGS = 1_000_000
MAX_DEPTH = 500

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKED_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (b"<\0",): "utf-16-le",
    (b"\0<",): "utf-16-be",
}
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# Real files have "--" inside comments and a licence above the declaration, which XML forbids and ROS accepts.
_WITHOUT_CONTENT = re.compile(r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)


class Element(ElementTree.Element):
    line: int


@contextlib.contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Says where a `ValueError` comes from."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {error}") from None


def label(source: Source, argument: str = "path") -> str:
    """What errors call the file."""
    if isinstance(source, str) and source.lstrip().startswith("<"):
        raise ValueError(f"{argument!r} holds XML, not a file's name. To read text, pass io.StringIO(text).")
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if not hasattr(source, "read"):
        raise TypeError(f"{argument!r} must be a path or an open file, but is {brief(source)}.")
    return str(getattr(source, "name", "<text>"))


def location(source: Source) -> Path:
    """The file's absolute path. An open file with no name, such as a StringIO, counts as in the working directory."""
    return Path(os.path.expanduser(label(source))).absolute()


def read_text(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        try:
            with open(os.path.expanduser(source), "rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(errno.ENOENT, "No such robot file", os.fsdecode(source)) from None
        except OSError as error:
            raise ValueError(f"The file cannot be read: {error.strerror}.") from None
    else:
        data = source.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"The file is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    text = data if isinstance(data, str) else _decode(data)
    return text.lstrip("\ufeff").rstrip("\0\x1a \t\r\n").replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    marked = [encoding for marks, encoding in _MARKED_ENCODINGS.items() if data.startswith(marks)]
    declared = [name.decode() for name in _DECLARED_ENCODING.findall(data[:200])]
    # Declarations often outlive a change of encoding, and other text is rarely valid UTF-8 by chance.
    legacy = [name for name in declared if not name.lower().startswith("utf")]
    for encoding in [*marked, "utf-8", *legacy, "cp1252"]:
        with contextlib.suppress(UnicodeError, LookupError):
            return data.decode(encoding)
    return data.decode("latin-1")


def parse(text: str) -> Element:
    """The root element. Of an element's text only the start is kept, and prefixes stay in the tags' names."""
    if text.count("<") > MAX_TAGS:
        raise ValueError(f"The file has more than the limit of {MAX_TAGS:,} tags.")
    if not text.strip():
        raise ValueError("The file is empty.")
    parser = expat.ParserCreate()
    stack = [Element("document")]
    counts: Counter[tuple[str, int]] = Counter()

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_DEPTH:
            raise ValueError(f"line {parser.CurrentLineNumber}: tags are nested deeper than the limit of {MAX_DEPTH}.")
        if tag in ("link", "body"):
            # This stops a huge robot before the rest is parsed. Levels count apart, as extensions reuse the tags.
            counts[tag, len(stack)] += 1
            if counts[tag, len(stack)] > MAX_LINKS:
                raise ValueError(f"The file has more than the limit of {MAX_LINKS:,} <{tag}> tags.")
        element = Element(tag, attributes)
        element.line = parser.CurrentLineNumber
        stack[-1].append(element)
        stack.append(element)

    def characters(data: str) -> None:
        if not stack[-1].text and data.strip():
            stack[-1].text = data.strip()

    def doctype(name: str, system_id: Any, public_id: Any, has_declarations: bool) -> None:
        if has_declarations:
            raise ValueError(
                "The file's DOCTYPE has declarations of its own, such as entities, which can expand without bound. "
                "Write their values out and remove it."
            )

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.CharacterDataHandler = characters
    parser.StartDoctypeDeclHandler = doctype
    # What is taken out leaves its line breaks behind, so that errors name the right line.
    content = _WITHOUT_CONTENT.sub(lambda match: "\n" * match[0].count("\n"), text)
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        lines = text.split("\n", error.lineno)
        line = lines[error.lineno - 1] if error.lineno <= len(lines) else ""
        raise ValueError(
            f"line {error.lineno}: the file is not well-formed XML ({expat.ErrorString(error.code)}): "
            f"{brief(line.strip())}"
        ) from None
    return children(stack[0], "*")[0]


def children(element: Element, tag: str) -> list[Element]:
    """The direct children with this tag, or all of them for "*"."""
    return [child for child in element if isinstance(child, Element) and tag in (child.tag, "*")]
