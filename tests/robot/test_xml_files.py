"""What both readers do with a file, before they look at its meaning."""

import codecs
import io
import re
from pathlib import Path

import pytest

import warplayers as wl

DOCUMENTS = {
    "urdf": '<robot name="bras">\n  <!-- 5° -->\n  <link name="épaule"/>\n</robot>\n',
    "mjcf": '<mujoco model="bras">\n  <!-- 5° -->\n  <worldbody><body name="épaule"/></worldbody>\n</mujoco>\n',
}


@pytest.fixture(params=DOCUMENTS)
def reader(request):
    if request.param == "mjcf":
        pytest.importorskip("mujoco")
    return getattr(wl.Robot, f"from_{request.param}"), DOCUMENTS[request.param]


def declared(encoding, text):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'


SAVED_AS = {
    "UTF-8": lambda text: text.encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: declared("UTF-16", text).encode("utf-16"),
    "UTF-16 declared as UTF-8": lambda text: codecs.BOM_UTF16_BE + declared("UTF-8", text).encode("utf-16-be"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "UTF-8 declared as UTF-16": lambda text: declared("UTF-16", text).encode(),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "Windows-1252 declared as unknown": lambda text: declared("ansi-x", text).encode("cp1252"),
    "declared Mac Roman": lambda text: declared("macintosh", text).encode("mac-roman"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines first": lambda text: f"\n\n {declared('UTF-8', text)}".encode(),
    "dashes in a comment": lambda text: text.replace("5°", "--- <old/> ---").encode(),
    "padding at the end": lambda text: text.encode() + b"\x1a\0\0",
    "a plain DOCTYPE": lambda text: f"<!DOCTYPE robot>\n{text}".encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(reader, tmp_path, form):
    load, text = reader
    path = tmp_path / "robot.xml"
    path.write_bytes(SAVED_AS[form](text))
    robot = load(path)
    assert (robot.name, robot.link_names) == ("bras", ("épaule",))


@pytest.mark.parametrize("name", ["ROBOT.XML", "my robot (2).mjcf", "робот", "robot.urdf"])
def test_whatever_its_name(reader, tmp_path, monkeypatch, name):
    load, text = reader
    (tmp_path / name).write_text(text, "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with open(name, "rb") as file:
        sources = [name, Path(name), f"~/{name}", file, io.StringIO(text), io.BytesIO(text.encode())]
        assert {load(source).link_names for source in sources} == {("épaule",)}
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_missing_file(reader, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.xml"):
        reader[0](tmp_path / "absent.xml")


def test_what_is_not_a_file(reader, tmp_path):
    load, text = reader
    with pytest.raises(ValueError, match=f"{re.escape(str(tmp_path))}: The file cannot be read"):
        load(tmp_path)
    with pytest.raises(ValueError, match=r"io\.StringIO"):
        load(text)
    with pytest.raises(TypeError, match="'path' must be a path or an open file, but is None"):
        load(None)


DAMAGE = {
    "empty": (lambda text: b" \n", "The file is empty"),
    "cut short": (lambda text: text.encode()[:-12], "line 3: .*not well-formed"),
    "mismatched tag": (lambda text: text.replace('"/>', '">').encode(), "line [34]: .*mismatched tag"),
    "binary": (lambda text: bytes(range(256)), "line 1: .*not well-formed"),
    "Git LFS pointer": (lambda text: b"version git-lfs/spec/v1\n", "line 1: .*git-lfs"),
    "entities": (lambda text: f'<!DOCTYPE robot [<!ENTITY a "b">]>{text}'.encode(), "entities"),
    "too large": (lambda text: text.encode() + b" " * 2**25, "limit of 32 MiB"),
    "too many tags": (lambda text: b"<a/>" * 1_000_001, "limit of 1,000,000 tags"),
    "too deep": (lambda text: b"<a>" * 501, "nested deeper than the limit of 500"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_oversized_file(reader, damage):
    (load, text), (change, cause) = reader, DAMAGE[damage]
    file = io.BytesIO(change(text))
    file.name = "robot.xml"
    with pytest.raises(ValueError, match=rf"^robot\.xml: .*{cause}"):
        load(file)
