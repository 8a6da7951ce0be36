"""A headless Chromium that draws in software and can reach nothing but the loopback address."""

import contextlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, sync_playwright

FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
PATIENCE = 90  # In seconds. A wait ends as soon as it can, so only a failure takes this long.
PLAYER_HEIGHT = 41  # In pixels.


def find_chromium() -> str | None:
    found = (shutil.which(name) for name in ("chromium", "google-chrome", "chromium-browser"))
    return os.environ.get("WARPLAYERS_TEST_CHROMIUM") or next(filter(None, found), None)


@contextlib.contextmanager
def launch(chromium: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        with contextlib.closing(playwright.chromium.launch(executable_path=chromium, args=FLAGS)) as browser:
            yield browser


class Tab:
    """A page, with the errors of its console and the addresses that it asks for."""

    def __init__(self, browser: Browser, url: str, size: tuple[int, int] = (800, 400), offline: bool = False) -> None:
        self.errors: list[str] = []
        self.requests: list[str] = []
        self.page = browser.new_page(viewport={"width": size[0], "height": size[1]}, offline=offline)
        self.page.set_default_timeout(1000 * PATIENCE)
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("websocket", lambda socket: self.requests.append(socket.url))
        self.page.goto(url)
        # A note that the drawing is done in software would cover the robot.
        self.page.add_style_tag(content="[role=alert] { display: none }")
        # The scene fades in. It is in the page itself, or in its only iframe.
        self.page.frames[-1].wait_for_selector("canvas[style*='opacity: 1']")

    def picture(self) -> np.ndarray:
        return np.asarray(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"))

    def picture_when(self, is_ready: Callable[[np.ndarray], object]) -> np.ndarray:
        deadline = time.monotonic() + PATIENCE
        while not is_ready(picture := self.picture()):
            if time.monotonic() > deadline:
                with tempfile.NamedTemporaryFile(suffix=".png", delete=False) as file:
                    Image.fromarray(picture).save(file)
                raise AssertionError(f"The page still looks like {file.name}. Its errors: {self.errors}")
            self.page.wait_for_timeout(100)
        return picture


class SavedPage(Tab):
    """A page that `wl.view` has saved, opened to take pictures of the size `(width, height)`."""

    def __init__(self, browser: Browser, path: Path, width: int, height: int) -> None:
        url = path.absolute().as_uri() + "?fixedDpr=1"
        super().__init__(browser, url, (width, height + PLAYER_HEIGHT), offline=True)
        self._height = height

    def picture(self) -> np.ndarray:
        """Without the player."""
        return super().picture()[: self._height]

    def pause(self) -> None:
        self.page.wait_for_selector(".tabler-icon-player-pause-filled")
        self.page.keyboard.press("Space")
        self.page.wait_for_selector(".tabler-icon-player-play-filled")

    def seek(self, seconds: float) -> None:
        """Pause first: a player that runs would overwrite what is typed."""
        self.page.get_by_role("textbox").first.fill(f"{seconds:.3f}")

    def settled_picture(self, other_than: np.ndarray | None = None) -> np.ndarray:
        """One that comes three times in a row. Drawn in software, a frame comes late and in parts."""
        pictures = []

        def is_settled(picture: np.ndarray) -> bool:
            pictures.append(picture)
            is_steady = len(pictures) >= 3 and all(np.array_equal(picture, each) for each in pictures[-3:])
            return is_steady and not np.array_equal(picture, other_than)

        return self.picture_when(is_settled)
