"""Bad input, and what `view` does to the program that calls it."""

import os
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

import warplayers as wl

BALL = wl.Collider("sphere", 0.1)
NOT_FINITE = np.array([[0.0], [0.0], [np.nan]])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"robot": BALL}, TypeError, "'robot' must be a wl.Robot.*\n.*scene="),
        ({"robot": None}, ValueError, "nothing to show"),
        ({"robot": None, "q": [0.0]}, ValueError, "'q' belongs to a robot"),
        ({"q": np.zeros(3)}, ValueError, r"'q' has shape \(3,\), but 'lift' needs \(1,\)"),
        ({"q": np.zeros((0, 1))}, ValueError, "'q' has no frames"),
        ({"q": "home"}, TypeError, "'q' must be an array"),
        ({"q": NOT_FINITE}, ValueError, "'q' must be finite, but is not in frame 2.\n.*first 2 frames"),
        ({"dt": 0}, ValueError, "'dt' must be a positive"),
        ({"dt": np.nan}, ValueError, "'dt'"),
        ({"path": "movie.mp4"}, ValueError, "'path' must end in '.html'"),
        ({"scene": wl.Scene([BALL]).arrays()}, TypeError, "pass the scene itself"),
        ({"poses": wl.Scene([BALL]).poses}, ValueError, "'poses' places the shapes of 'scene'"),
        ({"scene": BALL, "poses": wl.Scene([BALL, BALL]).poses}, ValueError, r"'poses.position' has shape \(2, 3\)"),
        ({"targets": wl.Pose(np.zeros(3), np.zeros(4))}, ValueError, "quaternion of zeros"),
        ({"q": np.zeros((5, 1)), "points": np.zeros((4, 2, 3))}, ValueError, "'points' has 4 frames, but 'q' has 5"),
        ({"forces": np.zeros((3, 3))}, ValueError, r"'forces' has shape \(3, 3\), but must have shape \(2, 3\)"),
        ({"cloth": np.zeros((4, 3))}, TypeError, r"cloth=\(system, x\)"),
        ({"spacing": -1}, ValueError, "'spacing'"),
        ({"port": 70000}, ValueError, "'port'"),
        ({"colliders": "yes"}, TypeError, "'colliders' must be True or False"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(lift, tmp_path, monkeypatch, options, error, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        wl.view(**{"robot": lift, "path": "page.html"} | options)
    assert os.listdir() == []


def test_it_cannot_be_traced(lift, tmp_path):
    with pytest.raises(TypeError, match="Call view outside jax.jit"):
        jax.jit(lambda q: wl.view(lift, q, path=tmp_path / "page.html"))(np.zeros(1))


def listening():
    """This process's own listening sockets."""
    return {tuple(each.laddr) for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize(("options", "host"), [({}, "127.0.0.1"), ({"host": "127.0.0.2"}, "127.0.0.2")])
def test_it_listens_on_loopback_unless_told_otherwise_and_only_until_closed(lift, capsys, options, host):
    before = listening()
    with wl.view(lift, port=0, block=False, **options) as viewer:
        ((address, port),) = listening() - before
        assert address == host and viewer.url == f"http://{host}:{port}"
    assert listening() <= before and capsys.readouterr().out == f"The viewer is at {viewer.url}\n"
    viewer.close()


def test_saving_makes_the_folder_and_leaves_no_server(lift, tmp_path, capsys):
    before, path = listening(), tmp_path / "new" / "page.html"
    assert wl.view(lift, path=path).url == path.as_uri()
    assert os.listdir(path.parent) == ["page.html"] and listening() <= before and capsys.readouterr().out == ""


def test_a_port_that_is_taken_is_passed_over(lift):
    with wl.view(lift, port=0, block=False) as first:
        taken = int(first.url.rpartition(":")[2])
        with wl.view(lift, port=taken, block=False) as second:
            assert int(second.url.rpartition(":")[2]) > taken


def test_a_host_that_cannot_be_had_is_an_error(lift, monkeypatch):
    def refuse(*_, **__):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(ValueError, match="cannot listen on the 'host' '127.0.0.2': Cannot assign"):
        wl.view(lift, host="127.0.0.2", port=0, block=False)


@pytest.mark.slow
def test_a_script_waits_for_ctrl_c_and_then_goes_on():
    program = """
import signal, sys
import warplayers as wl
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
assert "viser" not in sys.modules
wl.view(points=[[0, 0, 0]], port=0)
print("went on")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert script.stdout.readline().endswith("until you press Ctrl+C\n")
            with pytest.raises(subprocess.TimeoutExpired):
                script.wait(0.5)
            script.send_signal(signal.SIGINT)
            assert script.communicate(timeout=60)[0] == "went on\n" and script.returncode == 0
        finally:
            script.kill()
