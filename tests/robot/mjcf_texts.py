"""Small MJCF files, as robots and as MuJoCo's own models."""

import io

import pytest

import warplayers as wl

mujoco = pytest.importorskip("mujoco")

BALL = '<geom size="0.1"/>'
FLOOR = '<geom type="plane" size="1 1 1"/>'


def body(name="a", inside=BALL, joint="", attributes=""):
    return f'<body name="{name}" {attributes}><joint name="{name}" {joint}/>{inside}</body>'


def mjcf_text(world, rest=""):
    return f"<mujoco>{rest}<worldbody>{world}</worldbody></mujoco>"


def mjcf(world, rest=""):
    return wl.Robot.from_mjcf(io.StringIO(mjcf_text(world, rest)))


def both(world, rest=""):
    """The robot, and MuJoCo's model and data."""
    model = mujoco.MjModel.from_xml_string(mjcf_text(world, rest))
    return mjcf(world, rest), model, mujoco.MjData(model)


def flags(*disabled):
    return "<option><flag {}/></option>".format(" ".join(f'{flag}="disable"' for flag in disabled))
