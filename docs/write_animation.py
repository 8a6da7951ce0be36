"""Writes the README's animation: trains the quadruped, and films the page that the example saves, in Chromium.

    python -m docs.write_animation [PAGE]

With the path of a page that is already saved, it films that one.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from examples import walk_on_terrain
from tests.viewer.browser import SavedPage, find_chromium, launch

ANIMATION = Path(__file__).parent / "images" / "walk_on_terrain.webp"
START, DURATION, FRAME_TIME = 2.0, 2.4, 0.04  # In seconds.
WIDTH, HEIGHT = 640, 300  # In pixels.


def film(page: Path, chromium: str) -> Iterator[Image.Image]:
    with launch(chromium) as browser:
        tab = SavedPage(browser, page, WIDTH, HEIGHT)
        tab.pause()
        picture = tab.picture()
        for time in tqdm(START + FRAME_TIME * np.arange(round(DURATION / FRAME_TIME)), unit="frame"):
            tab.seek(time + 0.001)
            picture = tab.settled_picture(other_than=picture)
            yield Image.fromarray(picture)


def main(page: Path | None) -> None:
    if (chromium := find_chromium()) is None:
        sys.exit("There is no browser. Install chromium, or set WARPLAYERS_TEST_CHROMIUM.")
    with tempfile.TemporaryDirectory() as folder:
        if page is None:
            page = Path(folder, "walk.html")
            walk_on_terrain.main(["--quick", "--output", str(Path(folder, "walk.png")), "--view", str(page)])
        first, *rest = film(page, chromium)
    first.save(ANIMATION, save_all=True, append_images=rest, duration=round(1000 * FRAME_TIME), quality=60, method=6)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else None)
