"""The panel of a live viewer: a player for a trajectory, or a slider for each joint."""

import math
import threading
import time
from typing import Any

import numpy as np
from jaxtyping import Float

from warplayers._support.transforms import Vector, from_rpy, multiply
from warplayers.robot import Joint, Robot
from warplayers.robot.parts import QUATERNION_JOINTS, UNLIMITED
from warplayers.viewer.contents import link_poses
from warplayers.viewer.stage import Stage

_SPEEDS = {"0.1x": 0.1, "0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0, "4x": 4.0}
_TICK = 1 / 60  # In seconds.
_TURNS = ("roll", "pitch", "yaw")
# The sliders of a joint that has several coordinates: those in metres, and those in radians.
_SLIDERS = {"floating": (("x", "y", "z"), _TURNS), "spherical": ((), _TURNS), "planar": (("1", "2"), ("angle",))}


class Player:
    """Plays in a loop, in a thread of its own, whenever a page is open."""

    def __init__(self, stage: Stage, dt: float) -> None:
        self._stage, self._dt, self._is_stopped = stage, dt, threading.Event()
        self._time, self._frame, self._is_playing = 0.0, 0, True
        self._lock = threading.Lock()
        # A round step keeps the number beside the slider short. It is no longer than a frame, so each can be reached.
        self._digits = max(0, -math.floor(math.log10(dt)))
        end = round((stage.drawing.frames - 1) * dt, self._digits)

        gui = stage.server.gui
        self._button = gui.add_button("Pause")
        self._slider: Any = gui.add_slider("Time (s)", min=0.0, max=end, step=10.0**-self._digits, initial_value=0.0)
        self._speed = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        self._button.on_click(self._toggle)
        self._slider.on_update(self._seek)
        self._thread = threading.Thread(target=self._play, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()
        self._thread.join()

    # viser runs coroutines in the order of their events, and plain functions in a pool, where a drag could end early.
    async def _toggle(self, _: Any) -> None:
        with self._lock:
            self._set_playing(not self._is_playing)

    async def _seek(self, event: Any) -> None:
        if event.client_id is not None:  # Otherwise it is the player that moved the slider.
            seconds = self._slider.value  # While the player holds the lock, it may move the slider once more.
            with self._lock:
                self._set_playing(False)
                self._go_to(round(seconds / self._dt) * self._dt)
                self._slider.value = seconds

    def _set_playing(self, is_playing: bool) -> None:
        self._is_playing = is_playing
        self._button.label = "Pause" if is_playing else "Play"

    def _go_to(self, seconds: float) -> None:
        frame = min(int(seconds / self._dt + 1e-6), self._stage.drawing.frames - 1)
        self._time = seconds
        if frame != self._frame:
            self._frame = frame
            self._stage.show(frame)

    def _play(self) -> None:
        duration, before = self._stage.drawing.frames * self._dt, time.monotonic()
        while not self._is_stopped.wait(_TICK):
            now = time.monotonic()
            with self._lock:
                if self._is_playing and self._stage.server.get_clients():
                    self._go_to((self._time + (now - before) * _SPEEDS[self._speed.value]) % duration)
                    self._slider.value = round(self._frame * self._dt, self._digits)
            before = now


class JointSliders:
    """A quaternion gets a roll, a pitch and a yaw, which start at zero and turn it about the child's own axes."""

    def __init__(self, stage: Stage, robot: Robot, q: Float[np.ndarray, " nq"]) -> None:
        self._stage, self._robot, self._start = stage, robot, q
        self._lock = threading.Lock()
        gui = stage.server.gui
        gui.add_button("Reset").on_click(self._reset)
        with gui.add_folder("Joints"):
            self._sliders = {name: self._add(robot._joints_by_name[name]) for name in robot.joint_names}
        self._first_values = [(slider, slider.value) for sliders in self._sliders.values() for slider in sliders]

    def _add(self, joint: Joint) -> list[Any]:
        values, reach = self._start[self._robot.q_slice(joint.name)].tolist(), self._stage.drawing.size
        if joint.type not in _SLIDERS:
            return [self._slider(joint.name, values[0], reach if joint.type == "prismatic" else math.pi, joint.limits)]
        shifts, turns = _SLIDERS[joint.type]
        angles = values[2:] if joint.type == "planar" else [0.0] * 3
        return [
            *(self._slider(f"{joint.name} {name}", x, reach) for name, x in zip(shifts, values, strict=False)),
            *(self._slider(f"{joint.name} {name}", x, math.pi) for name, x in zip(turns, angles, strict=True)),
        ]

    def _slider(self, label: str, value: float, reach: float, limits: Vector = UNLIMITED) -> Any:
        """It spans the limits, or `reach` to either side where there is none, and a value that lies beyond them."""
        lower = min(value, limits[0]) if math.isfinite(limits[0]) else value - reach
        upper = max(value, limits[1]) if math.isfinite(limits[1]) else value + reach
        digits = 3 - math.floor(math.log10(upper - lower or 1.0))
        step = 10.0**-digits
        lower, upper = round(lower, digits), round(upper, digits)
        slider = self._stage.server.gui.add_slider(label, lower, max(upper, lower + step), step, round(value, digits))
        slider.on_update(self._on_update)
        return slider

    def _reset(self, _: Any) -> None:
        for slider, value in self._first_values:
            slider.value = value
        self._pose()

    def _on_update(self, event: Any) -> None:
        if event.client_id is not None:
            self._pose()

    def _pose(self) -> None:
        with self._lock:
            q = self._start.copy()
            for name, sliders in self._sliders.items():
                entries, values = q[self._robot.q_slice(name)], [slider.value for slider in sliders]
                if self._robot._joints_by_name[name].type in QUATERNION_JOINTS:
                    values[-3:] = multiply(tuple(entries[-4:]), from_rpy(*values[-3:]))
                entries[:] = values
            self._stage.pose_links(*link_poses(self._robot, q[None, None]))


def add_switches(stage: Stage) -> None:
    """A checkbox for each group of things, if there is more than one."""

    def add(name: str, group: Any) -> None:
        checkbox = stage.server.gui.add_checkbox(name.capitalize(), initial_value=True)
        checkbox.on_update(lambda _: setattr(group, "visible", checkbox.value))

    if len(stage.groups) > 1:
        with stage.server.gui.add_folder("Show", expand_by_default=False):
            for name, group in stage.groups.items():
                add(name, group)
