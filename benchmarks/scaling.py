"""The set-up time of robots of 30, 300 and 1,000 links, against linear growth from the smallest.

Set-up is all that comes before the first result, with Warp's kernel cache warm: reading the URDF, and then tracing,
lowering and compiling a function and its gradient. Each robot floats over the ground, and has a limited hinge and a
sphere for each link. In the tree, a link has three children.
"""

import io
import itertools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

import warplayers as wl
from benchmarks.harness import Row, report

SIZES = (30, 300, 1000)
ROUNDS = 2
AXES = ("1 0 0", "0 1 0", "0 0 1")

Work = Callable[[wl.Robot, jax.Array, jax.Array], jax.Array]
WORKS: dict[str, Work] = {
    "forward_kinematics": lambda robot, q, v: wl.forward_kinematics(robot, q).position,
    "link_jacobian of every link": lambda robot, q, v: wl.link_jacobian(robot, q),
    "inverse_kinematics": lambda robot, q, v: wl.inverse_kinematics(robot, robot.link_names[-1], q[:3]).q,
    "inverse_dynamics": lambda robot, q, v: wl.inverse_dynamics(robot, q, v, v),
    "forward_dynamics": lambda robot, q, v: wl.forward_dynamics(robot, q, v, v),
    "mass_matrix": lambda robot, q, v: wl.mass_matrix(robot, q),
    "rigid_body_step": lambda robot, q, v: wl.rigid_body_step(robot, wl.RigidBodyState(q, v), dt=0.01).q,
}

_serial_numbers = itertools.count()


def urdf(links: int, children: int) -> str:
    """Each text names its robot anew, so that no cache knows it."""
    parts = [
        f'<link name="link{i}"><inertial><mass value="1"/>'
        '<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'
        '<collision><geometry><sphere radius="0.03"/></geometry></collision></link>'
        for i in range(links)
    ]
    parts += [
        f'<joint name="joint{i}" type="revolute"><parent link="link{(i - 1) // children}"/><child link="link{i}"/>'
        f'<origin xyz="0 0.01 0.1"/><axis xyz="{AXES[i % 3]}"/>'
        '<limit lower="-1" upper="1" effort="1" velocity="1"/></joint>'
        for i in range(1, links)
    ]
    return f'<robot name="robot{next(_serial_numbers)}">{"".join(parts)}</robot>'


def set_up_time(work: Work, text: str) -> float:
    start = time.perf_counter()
    robot = wl.Robot.from_urdf(io.StringIO(text), floating_base=True)
    gradient = jax.grad(lambda q, v: (work(robot, q, v) ** 2).sum())
    for function in (lambda q, v: work(robot, q, v), gradient):
        jax.jit(function).lower(robot.neutral, np.zeros(robot.nv)).compile()
    return time.perf_counter() - start


def compare(name: str, shape: str, children: int) -> Iterator[Row]:
    set_up_time(WORKS[name], urdf(5, children))  # Compiles or loads the kernels.
    times = {size: min(set_up_time(WORKS[name], urdf(size, children)) for _ in range(ROUNDS)) for size in SIZES}
    smallest = SIZES[0]
    for size, seconds in times.items():
        work, linear = f"set-up of {name}, {shape} of {size:,} links", times[smallest] * (size / smallest)
        yield Row(work, f"linear growth from {smallest} links", seconds, linear, None if size == smallest else 1)


def main() -> None:
    chains = [row for name in WORKS for row in compare(name, "chain", 1)]
    report([*chains, *compare("rigid_body_step", "tree", 3)])


if __name__ == "__main__":
    main()
