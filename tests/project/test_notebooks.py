"""Each notebook runs at a reduced size. Its own last cell asserts that it has learned."""

import re

import nbformat
import pytest

from notebooks.run import FOLDER, execute

NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


@NOTEBOOKS
def test_it_runs_and_learns(path):
    cells = [cell for cell in execute(path, quick=True).cells if cell.cell_type == "code"]
    assert "assert " in cells[-1].source and cells[-1].execution_count == len(cells)


@NOTEBOOKS
def test_it_is_saved_small_with_a_picture_and_no_local_path(path):
    outputs = [output for cell in nbformat.read(path, as_version=4).cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    texts = [output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs]
    assert not re.findall(r"/(?:home|root|tmp|opt|work|Users)/\S*", "\n".join(texts))
    assert path.stat().st_size < 400_000
