"""`view`, and the `Viewer` that it returns."""

import contextlib
import html
import numbers
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from warplayers._support import checks
from warplayers._support.extras import require
from warplayers.geometry import Pose
from warplayers.robot import Robot
from warplayers.shapes import Collider, Mesh, Scene
from warplayers.viewer.composition import Given, compose
from warplayers.viewer.looks import Looks

_DEFAULT_DT = 1 / 30
_INLINE = 'width="100%" height="500" style="border: 1px solid #ddd; box-sizing: border-box"'


class Viewer:
    """What `view` returns. As a context manager, it closes at the end of its block.

    Attributes:
        url: The address of its server, or that of its saved file. None for a page that a notebook holds.
    """

    def __init__(self, url: str | None, _close: Callable[[], None] = lambda: None) -> None:
        self.url, self._close = url, _close

    def close(self) -> None:
        """Stops its server, if it has one that still runs."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer(url={self.url!r})"

    def _ipython_display_(self) -> None:
        """`view` has shown all there is, so a cell that ends in it prints nothing more."""


def view(
    robot: Robot | None = None,
    q: Any = None,
    dt: float | None = None,
    scene: Scene | Mesh | Collider | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    poses: Pose | None = None,
    targets: Any = None,
    forces: Any = None,
    points: Any = None,
    cloth: Any = None,
    colliders: bool = False,
    spacing: float | None = None,
    follow: bool | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    block: bool | None = None,
) -> Viewer:
    """Shows a robot in a browser, through the `viewer` extra. A trajectory plays; one configuration has sliders.

    A notebook shows it inline. Elsewhere it prints an address to open, and a script then waits for Ctrl+C.
    `poses`, `targets`, `forces`, `points` and `cloth` stay the same throughout, or have the leading axes `(T,)` or
    `(B, T)`, where a length of 1 stands for all.

    Args:
        robot: The robot, or None to show only the rest. A link is drawn by its visuals, else by its colliders, else
            as a skeleton. Mesh files that cannot be read give one warning.
        q: `(nq,)` a configuration, `(T, nq)` a trajectory, or `(B, T, nq)` several. It may also be a state,
            a `Rollout`, a `Keyframe` or the result of IK. Default: the robot's first keyframe, else `robot.neutral`.
        dt: The seconds between frames. Default: `robot.timestep`, else 1/30.
        scene: A `Scene`, a `Mesh` or a `Collider`, in place of the floor and the scenery of the robot's file.
        path: An HTML file to write instead, which plays with no server and no network. It has no joint sliders.
        poses: A `Pose` of `(M, 3)` and `(M, 4)`: where the shapes of the scene are.
        targets: `(N, 3)` positions to mark with balls, in metres, or a `Pose`, whose axes are drawn too.
        forces: The step's `Contacts`, or `(L, 3)` forces at the links' origins, to draw as arrows.
        points: `(N, 3)` in metres, or the `RayHits` of a lidar or a camera. Misses and NaNs are left out.
        cloth: `(system, x)`: a `ParticleSystem` or a `Mesh`, and its positions `(N, 3)`, its state or its `Rollout`.
        colliders: Whether to draw colliders in place of visuals.
        spacing: The distance between the examples of a batch, in metres; 0 draws them in one place. By default they
            stand clear of each other, each with its own scenery, unless that holds a terrain or a tilted plane.
        follow: Whether the camera follows the robot, or a batch's first. By default it does if that travels far.
        host: The address to listen on. Whoever can reach it sees the page and moves its controls, with no password.
        port: The first port to try, or 0 for any that is free.
        block: Whether to wait for Ctrl+C, and then close. By default only a script waits.

    Returns:
        A `Viewer`, which can stop the server.
    """
    if robot is not None and not isinstance(robot, Robot):
        raise TypeError(
            f"view: 'robot' must be a wl.Robot, but is {checks.brief(robot)}.\n"
            "To show something else, pass it as scene=, points= or cloth=."
        )
    dt = _checked_dt(dt, robot)
    file = None if path is None else _checked_path(path)
    spacing = None if spacing is None else checks.non_negative(spacing, "view: 'spacing'")
    _check_options(host, port, colliders=colliders, follow=follow, block=block)
    require("viser", extra="viewer", needed_by="view")
    from warplayers.viewer import controls, layout, server, stage

    drawing, q = compose(Given(robot, q, scene, poses, targets, forces, points, cloth), Looks(bool(colliders)))
    arrangement = layout.lay_out(drawing, dt, spacing, None if follow is None else bool(follow))
    title = "warplayers" if robot is None else robot.name
    has_sliders = robot is not None and robot.nq > 0 and drawing.examples == drawing.frames == 1

    # A notebook holds its own copy of the page, unless sliders need Python. viser records only through a server.
    if file or (_is_notebook() and not has_sliders and not block):
        with contextlib.ExitStack() as stack:
            recorder = server.Server(server.LOOPBACK, 0, title)
            stack.callback(recorder.stop)
            page = stage.Stage(recorder, drawing, arrangement).page(dt)
        if file is None:
            _display(f'<iframe srcdoc="{html.escape(page)}" {_INLINE}></iframe>')
            return Viewer(None)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
        return Viewer(file.as_uri())

    with contextlib.ExitStack() as stack:
        live = server.Server(host, int(port), title)
        stack.callback(live.stop)
        shown = stage.Stage(live, drawing, arrangement)
        if drawing.frames > 1:
            stack.callback(controls.Player(shown, dt).stop)
        controls.add_switches(shown)
        if has_sliders and robot is not None and q is not None:
            controls.JointSliders(shown, robot, q[0, 0])
        viewer = Viewer(live.url, stack.pop_all().close)
    _present(viewer, block)
    return viewer


def _checked_dt(dt: Any, robot: Robot | None) -> float:
    if dt is None:
        return _DEFAULT_DT if robot is None or robot.timestep is None else robot.timestep
    seconds = checks.number(dt, "view: 'dt'")
    if seconds <= 0:
        raise ValueError(f"view: 'dt' must be a positive number of seconds, but is {seconds}.")
    return seconds


def _checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"view: 'path' must be a file's path, but is {checks.brief(path)}.")
    file = Path(path).expanduser().absolute()
    if file.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"view: 'path' must end in '.html', since a web page is written, but is {str(path)!r}.")
    return file


def _check_options(host: Any, port: Any, **flags: Any) -> None:
    checks.name(host, "view: 'host'")
    if not isinstance(port, numbers.Integral) or not 0 <= int(port) <= 65535:
        raise ValueError(f"view: 'port' must be an integer from 0 to 65535, but is {checks.brief(port)}.")
    for name, flag in flags.items():
        if flag is not None:
            checks.flag(flag, f"view: '{name}'")


def _shell() -> Any:
    """IPython's, if the program runs in one."""
    return sys.modules["IPython"].get_ipython() if sys.modules.get("IPython") else None


def _is_notebook() -> bool:
    return hasattr(_shell(), "kernel")


def _display(frame: str) -> None:
    from IPython.display import display

    display({"text/html": frame, "text/plain": "<3D view>"}, raw=True)


def _present(viewer: Viewer, block: bool | None) -> None:
    """Tells the person where the page is, and keeps a script alive until they are done."""
    if block is None:
        is_interactive = _shell() or hasattr(sys, "ps1") or sys.flags.interactive
        block = not is_interactive
    if _is_notebook():
        _display(f'<iframe src="{html.escape(viewer.url or "")}" {_INLINE}></iframe>')
    until = " until you press Ctrl+C" if block else ""
    try:
        print(f"The viewer is at {viewer.url}{until}", flush=True)
        while block:
            time.sleep(1)
    except KeyboardInterrupt:
        viewer.close()
