"""The pages in a real browser. The robots are red, and nothing else is."""

import io
from urllib.parse import urlsplit
from xml.sax.saxutils import quoteattr

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

import warplayers as wl
from notebooks.run import execute
from tests.viewer.browser import PATIENCE, Tab, find_chromium, launch

expect.set_options(timeout=1000 * PATIENCE)

MARKUP = '</script><img src=x onerror="window.ran=1"><b>*a*</b>'
RISE = np.array([[0.3], [1.3]])
# It gives the camera something to frame, and keeps the floor out, which is slow to draw in software.
POST = wl.Collider("box", (0.05, 0.05, 1.5), position=(-0.5, 0, 0.75))


@pytest.fixture(scope="module")
def browser():
    if (chromium := find_chromium()) is None:
        pytest.skip("no browser: install chromium, or set WARPLAYERS_TEST_CHROMIUM")
    with launch(chromium) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens tabs. None may log an error, or ask for anything from elsewhere than its own address."""
    tabs = []

    def visit(url, **options):
        tabs.append((url, Tab(browser, url, **options)))
        return tabs[-1][1]

    yield visit
    for url, tab in tabs:
        tab.page.close()
        assert tab.errors == []
        fetched = [each for each in tab.requests if each != url and not each.startswith(("blob:", "data:"))]
        assert all(url.startswith("http") and urlsplit(each).netloc == urlsplit(url).netloc for each in fetched), (
            fetched
        )


def red_rows(picture):
    """The row of each red pixel, counted from the top."""
    red, green, blue = np.moveaxis(picture.astype(int), -1, 0)
    return np.nonzero((red > 100) & (red > 2 * green) & (red > 2 * blue))[0]


def wait_for_robot(tab, is_in_place=lambda row: True):
    """The robot's middle row, once it is drawn there."""
    picture = tab.picture_when(lambda picture: len(rows := red_rows(picture)) > 300 and is_in_place(rows.mean()))
    return red_rows(picture).mean()


def click_track(tab, share):
    """Clicks the page's first slider, at this share of its length."""
    track = tab.page.locator(".mantine-Slider-track").first.bounding_box()
    tab.page.mouse.click(track["x"] + share * track["width"], track["y"] + track["height"] / 2)


@pytest.mark.slow
def test_a_live_trajectory_follows_its_slider_and_its_button(visit, lift):
    with wl.view(lift, RISE, 1000, POST, port=0, block=False) as viewer:
        tab = visit(viewer.url)
        low = wait_for_robot(tab)
        click_track(tab, 0.9)
        expect(tab.page.get_by_role("button", name="Play")).to_be_visible()
        wait_for_robot(tab, lambda row: row < low - 50)
        click_track(tab, 0.1)
        wait_for_robot(tab, lambda row: abs(row - low) < 2)

        tab.page.get_by_text("Show", exact=True).click()
        tab.page.get_by_role("checkbox").first.uncheck()
        tab.picture_when(lambda picture: len(red_rows(picture)) == 0)
        tab.page.close()


@pytest.mark.slow
def test_a_live_trajectory_plays_and_pauses(visit, lift):
    with wl.view(lift, np.linspace(*RISE, 100), 0.1, POST, port=0, block=False) as viewer:
        tab = visit(viewer.url)
        first = wait_for_robot(tab)
        wait_for_robot(tab, lambda row: abs(row - first) > 5)
        tab.page.get_by_role("button", name="Pause").click()
        expect(tab.page.get_by_role("button", name="Play")).to_be_visible()
        clock = tab.page.get_by_role("textbox").first
        paused = clock.input_value()
        tab.page.wait_for_timeout(500)
        assert clock.input_value() == paused
        tab.page.get_by_role("button", name="Play").click()
        expect(clock).not_to_have_value(paused)
        tab.page.close()


def robot_named(name):
    """A red bar on a ball joint, with one name for everything."""
    name = quoteattr(name)
    bar = '<geom type="box" size="0.5 0.1 0.1" pos="0.5 0 0" rgba="1 0 0 1"/>'
    body = f'<body name={name} pos="0 0 0.7"><joint name={name} type="ball"/>{bar}</body>'
    return wl.Robot.from_mjcf(io.StringIO(f"<mujoco model={name}><worldbody>{body}</worldbody></mujoco>"))


def assert_no_markup_ran(tab):
    assert tab.page.evaluate("window.ran") is None and tab.page.locator("img[src=x], b").count() == 0


@pytest.mark.slow
def test_a_joints_slider_moves_it_and_names_stay_text(visit):
    with wl.view(robot_named(MARKUP), scene=POST, port=0, block=False) as viewer:
        tab = visit(viewer.url)
        level = wait_for_robot(tab)
        for text in (MARKUP, f"{MARKUP} pitch"):
            expect(tab.page.get_by_text(text, exact=True)).to_be_visible()
        assert tab.page.get_by_role("slider").count() == 3
        tab.page.get_by_role("textbox").nth(1).fill("-1")  # About y, which lifts the bar.
        wait_for_robot(tab, lambda row: row < level - 30)
        tab.page.get_by_role("button", name="Reset").click()
        wait_for_robot(tab, lambda row: abs(row - level) < 2)
        assert_no_markup_ran(tab)
        tab.page.close()


def test_a_saved_page_plays_with_no_server_and_no_network_and_names_stay_text(visit, tmp_path):
    pitch = np.linspace(0.8, -0.8, 40)
    q = np.sin(pitch / 2)[:, None] * np.eye(4)[1] + np.cos(pitch / 2)[:, None] * np.eye(4)[3]
    tab = visit(wl.view(robot_named(MARKUP), q, 0.2, POST, tmp_path / "page.html").url, offline=True)
    first = wait_for_robot(tab)
    wait_for_robot(tab, lambda row: abs(row - first) > 5)
    clock = tab.page.get_by_role("textbox").first
    click_track(tab, 0.5)  # This pauses it, though a busy browser may play on a little.
    expect(tab.page.locator(".tabler-icon-player-play-filled")).to_be_visible()
    tab.picture()
    click_track(tab, 0.05)
    expect(clock).to_have_value("0.4")
    low = wait_for_robot(tab, lambda row: row > 200)
    click_track(tab, 0.95)
    expect(clock).to_have_value("7.6")
    wait_for_robot(tab, lambda row: row < low - 50)

    tab.page.get_by_role("button", name="Show scene tree").click()
    for group in ("/world", "/robot"):
        tab.page.get_by_text(group, exact=True).click()
    expect(tab.page.get_by_text('<img src=x onerror="window.ran=1">')).to_be_visible()
    assert_no_markup_ran(tab)


NOTEBOOK = """
import numpy as np
import warplayers as wl
cube = wl.Link("cube", visuals=[wl.Visual("box", (0.4, 0.4, 0.4), color=(1, 0, 0))])
robot = wl.Robot([cube], [wl.Joint("rise", "prismatic", None, "cube", axis=(0, 0, 1))])
wl.view(robot, [[0.0], [0.5]], scene=wl.Collider("sphere", 0.01))
"""


@pytest.mark.slow
def test_a_notebook_holds_a_trajectory_and_links_to_sliders(visit, tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in (NOTEBOOK, "wl.view(robot, port=0)")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "view.ipynb")
    trajectory, sliders = (
        [output.data["text/html"] for output in cell.outputs if "data" in output]
        for cell in execute(tmp_path / "view.ipynb").cells
    )
    assert len(trajectory) == len(sliders) == 1 and sliders[0].startswith('<iframe src="http://127.0.0.1:')

    # The kernel has ended by now.
    (tmp_path / "output.html").write_text(trajectory[0], encoding="utf-8")
    wait_for_robot(visit((tmp_path / "output.html").as_uri(), size=(500, 520), offline=True))
