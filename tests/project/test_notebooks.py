"""Each notebook runs at a reduced size. Its own last cell asserts that it has learned."""

import base64
import io
import re

import nbformat
import numpy as np
import pytest
from PIL import Image

from notebooks.run import FOLDER, execute, prepare_to_save
from tests.viewer.browser import find_chromium

PATHS = sorted(FOLDER.glob("*.ipynb"))
NOTEBOOKS = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def kinds_of_output(cell):
    return {kind for output in cell.outputs for kind in output.get("data", ())}


def ends_in_a_view(cell):
    return cell.source.splitlines()[-1].startswith("wl.view(")


@pytest.mark.slow
@NOTEBOOKS
def test_it_runs_and_learns(path):
    cells = code_cells(execute(path, quick=True))
    assert "assert " in cells[-1].source and cells[-1].execution_count == len(cells)
    assert any("100%|" in output.get("text", "") for cell in cells for output in cell.outputs), "no progress bar"
    assert all("text/html" in kinds_of_output(cell) for cell in filter(ends_in_a_view, cells))


@NOTEBOOKS
def test_it_is_saved_small_with_pictures_and_no_pages(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    kinds = set().union(*map(kinds_of_output, cells))
    assert {"image/png"} <= kinds <= {"image/png", "image/jpeg", "text/plain"}
    assert all("image/jpeg" in kinds_of_output(cell) for cell in filter(ends_in_a_view, cells))
    assert path.stat().st_size < 400_000


@NOTEBOOKS
def test_its_outputs_hold_no_local_path_and_no_address(path):
    outputs = [output for cell in code_cells(nbformat.read(path, as_version=4)) for output in cell.outputs]
    texts = [output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs]
    assert not re.findall(r"/(?:home|root|tmp|opt|work|Users)/\S*|\w+://\S*", "\n".join(texts))


@NOTEBOOKS
def test_it_needs_nothing_from_the_checkout(path):
    """`execute` puts the checkout on the path, so running it would not show this."""
    code = "\n".join(cell.source for cell in code_cells(nbformat.read(path, as_version=4)))
    imported = set(re.findall(r"^\s*(?:from|import) (\w+)", code, re.MULTILINE))
    assert {name for name in imported if (FOLDER.parent / name).is_dir()} == {"warplayers"}


@NOTEBOOKS
def test_it_is_listed_and_its_links_lead_somewhere(path):
    assert f"({path.name})" in (FOLDER / "README.md").read_text()
    prose = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert links and [link for link in links if not (FOLDER / link).exists()] == []


RISING_CUBE = """
import sys
import warplayers as wl
cube = wl.Link("cube", visuals=[wl.Visual("box", (0.4, 0.4, 0.4), color=(1, 0, 0))])
robot = wl.Robot([cube], [wl.Joint("rise", "prismatic", None, "cube", axis=(0, 0, 1))])
print("a progress bar", file=sys.stderr)
wl.view(robot, [[0.0], [0.7]], dt=1000, scene=wl.Collider("sphere", 0.01))
"""


@pytest.mark.slow
def test_a_view_is_saved_as_a_still_of_the_chosen_moment(tmp_path):
    if (chromium := find_chromium()) is None:
        pytest.skip("no browser: install chromium, or set WARPLAYERS_TEST_CHROMIUM")
    cell = nbformat.v4.new_code_cell(RISING_CUBE, metadata={"still_at_seconds": 1500})
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "view.ipynb")
    notebook = execute(tmp_path / "view.ipynb")
    prepare_to_save(notebook, chromium)

    (output,) = notebook.cells[0].outputs
    assert set(output.data) == {"image/jpeg", "text/plain"}
    red, green, _ = np.moveaxis(np.asarray(Image.open(io.BytesIO(base64.b64decode(output.data["image/jpeg"])))), -1, 0)
    rows, _ = np.nonzero(red // 2 > green)
    assert len(rows) > 300 and rows.mean() < len(red) / 2  # The cube has risen.
