"""Runs the notebooks, or those named, and saves them with their outputs."""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parent


def execute(path: Path, *, quick: bool = False) -> nbformat.NotebookNode:
    """The notebook with fresh outputs. It runs in an empty folder, as a user's copy might."""
    notebook = nbformat.read(path, as_version=4)
    # The tests choose a back end for Matplotlib, which would keep pictures out of the outputs.
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    environment |= {"PYTHONPATH": str(FOLDER.parent)} | ({"WARPLAYERS_QUICK": "1"} if quick else {})
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, timeout=900, kernel_name="python3", record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=folder, env=environment)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Warnings and progress bars speak of the machine, not of the notebook.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
        start = time.perf_counter()
        nbformat.write(execute(path), path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s")
