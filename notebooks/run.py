"""Runs the notebooks, or those named, and saves them with their outputs.

    python -m notebooks.run [NOTEBOOK ...]

An inline `wl.view` page is large and holds viser's code, so a still of it is saved in its place. That needs Chromium.
A cell chooses the moment by `still_at_seconds` in its metadata.
"""

import base64
import html
import io
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

from tests.viewer.browser import SavedPage, find_chromium, launch

FOLDER = Path(__file__).resolve().parent
WIDTH, HEIGHT = 720, 360  # In pixels.
STILL_TEXT = "<A still of the 3D view. Run the cell to see it live.>"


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
    return notebook


def photograph(page: str, seconds: float | None, chromium: str) -> bytes:
    """A JPEG of a viewer's page at that moment, without its player."""
    with tempfile.TemporaryDirectory() as folder, launch(chromium) as browser:
        file = Path(folder, "view.html")
        file.write_text(page, encoding="utf-8")
        tab = SavedPage(browser, file, WIDTH, HEIGHT)
        if seconds is not None:
            tab.pause()
            tab.seek(seconds)
        tab.page.add_style_tag(content=".mantine-Paper-root { visibility: hidden }")
        picture = tab.settled_picture()
    jpeg = io.BytesIO()
    Image.fromarray(picture).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def prepare_to_save(notebook: nbformat.NotebookNode, chromium: str) -> None:
    for cell in notebook.cells:
        if cell.cell_type != "code":
            continue
        # Warnings and progress bars speak of the machine, not of the notebook.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            if frame := re.match(r'<iframe srcdoc="([^"]*)"', output.get("data", {}).get("text/html", "")):
                still = photograph(html.unescape(frame[1]), cell.metadata.get("still_at_seconds"), chromium)
                output.data = {"image/jpeg": base64.b64encode(still).decode(), "text/plain": STILL_TEXT}


def main(paths: list[Path]) -> None:
    if (chromium := find_chromium()) is None:
        sys.exit("There is no browser for the stills. Install chromium, or set WARPLAYERS_TEST_CHROMIUM.")
    for path in paths:
        start = time.perf_counter()
        notebook = execute(path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s")
        prepare_to_save(notebook, chromium)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")))
