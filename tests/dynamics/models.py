"""Small robots that between them have every kind of joint and collider."""

import dataclasses
import functools
import io

import jax
import numpy as np
import pytest

import warplayers as wl

# A free body with an off-centre ball joint, and a slide and a hinge in series, with springs, armature and motors.
CREATURE = """
<mujoco>
  <compiler angle="radian"/>
  <default><geom contype="1" conaffinity="0"/><joint damping="0.3" armature="0.02"/></default>
  <worldbody>
    <body name="trunk" pos="0 0 0.5">
      <freejoint name="root"/>
      <geom type="box" size="0.2 0.1 0.05" pos="0.02 0.01 0" euler="0.1 0.2 0.3" friction="0.7"/>
      <body name="tail" pos="-0.2 0 0" euler="0.3 0 0.5">
        <joint name="ball" type="ball" pos="0.02 0.01 0" stiffness="3"/>
        <geom type="capsule" fromto="0 0 0 -0.2 0.05 0" size="0.03"/>
        <body name="tip" pos="-0.2 0.05 0">
          <joint name="curl" axis="0 1 1" ref="0.2" range="-0.5 0.6" stiffness="2" springref="0.1"/>
          <geom type="sphere" size="0.05" pos="-0.06 0 0.01"/>
        </body>
      </body>
      <body name="head" pos="0.25 0 0">
        <joint name="neck" type="slide" axis="1 0 0.3" range="-0.05 0.1" stiffness="40"/>
        <joint name="nod" axis="0 1 0" pos="-0.03 0 0.02"/>
        <geom type="sphere" size="0.06" pos="0.03 0.01 0"/>
        <site name="nose" pos="0.09 0 0.02"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="nod" gear="3" ctrlrange="-1 1"/>
    <motor joint="curl" gear="-0.5" ctrlrange="-0.5 2"/>
  </actuator>
</mujoco>
"""


def creature(text=CREATURE):
    pytest.importorskip("mujoco")
    return wl.Robot.from_mjcf(io.StringIO(text))


def _link(name, generator=None):
    if generator is None:
        return f'<link name="{name}"/>'
    xx, yy, zz = generator.uniform(0.02, 0.03, 3)
    return (
        f'<link name="{name}"><inertial>{_origin(generator)}<mass value="{generator.uniform(0.5, 2)}"/>'
        f'<inertia ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="0.002" ixz="-0.001" iyz="0.003"/></inertial></link>'
    )


def _origin(generator):
    xyz, rpy = (" ".join(map(str, row)) for row in generator.uniform(-0.4, 0.4, (2, 3)))
    return f'<origin xyz="{xyz}" rpy="{rpy}"/>'


def _joint(name, kind, parent, child, axis="0 0 1", extra=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/><axis xyz="{axis}"/>'
        f'<limit lower="-1" upper="1" effort="1" velocity="1"/>{extra}</joint>'
    )


def tangle(spell_out_planar=False):
    """URDF with a planar base, a floating joint on a moving link, and mimic joints within and across branches."""
    generator = np.random.default_rng(0)
    parts = [_link("ground"), _link("mount"), *(_link(name, generator) for name in "abcdefghi")]
    origin = _origin(generator)
    if spell_out_planar:
        parts += [_link("x"), _link("y"), _joint("table", "prismatic", "ground", "x", "1 0 0", origin)]
        parts += [_joint("y", "prismatic", "x", "y", "0 1 0"), _joint("turn", "continuous", "y", "a")]
    else:
        parts.append(_joint("table", "planar", "ground", "a", extra=origin))
    for name, kind, parent, child, axis, extra in [
        ("left", "revolute", "a", "b", "0.6 0 0.8", ""),
        ("right", "continuous", "a", "c", "0 -1 0", ""),
        ("weld", "fixed", "b", "mount", "0 0 1", ""),
        ("reach", "prismatic", "mount", "d", "0 0.8 -0.6", ""),
        ("across", "revolute", "d", "e", "1 0 0", '<mimic joint="right" multiplier="-1.5" offset="0.2"/>'),
        ("along", "prismatic", "c", "f", "0 1 0", '<mimic joint="right" multiplier="0.3" offset="-0.1"/>'),
        ("early", "revolute", "f", "g", "0 0 1", '<mimic joint="late" multiplier="2"/>'),
        ("late", "revolute", "g", "h", "1 0 0", ""),
        ("loose", "floating", "e", "i", "0 0 1", ""),
    ]:
        parts.append(_joint(name, kind, parent, child, axis, _origin(generator) + extra))
    return f'<robot name="tangle">{"".join(parts)}</robot>'


def body(*colliders, mass=2.0, inertia=0.01):
    """One free link."""
    link = wl.Link("body", mass=mass, inertia=(inertia,) * 3, colliders=colliders)
    return wl.Robot([link], [wl.Joint("free", "floating", None, "body")])


def at_rest(robot, q=None):
    return wl.RigidBodyState(np.array(robot.neutral if q is None else q, float), np.zeros(robot.nv))


def simulate(robot, state, length, **options):
    """The states after each of `length` steps, as NumPy arrays."""
    step = functools.partial(wl.rigid_body_step, robot, **options)
    return jax.tree.map(np.asarray, wl.rollout(step, state, length=length, checkpoint=False).trajectory)


def tangle_with_spheres(radius):
    robot, sphere = wl.Robot.from_urdf(io.StringIO(tangle())), wl.Collider("sphere", radius)
    links = [dataclasses.replace(link, colliders=[sphere] * (link.mass > 0)) for link in robot.links]
    return wl.Robot(links, robot.joints, excluded_pairs=[("i", name) for name in "abcdefgh"])
