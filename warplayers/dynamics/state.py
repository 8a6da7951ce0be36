"""What a step takes and gives."""

from typing import NamedTuple

import jax
from jaxtyping import Float


class RigidBodyState(NamedTuple):
    """A robot's state, as a pytree.

    Attributes:
        q: (nq,) the configuration, in radians and metres.
        v: (nv,) the velocity, in rad/s and m/s. `forward_dynamics` gives the convention of free and ball joints.
    """

    q: Float[jax.Array, " nq"]
    v: Float[jax.Array, " nv"]


class Contacts(NamedTuple):
    """The forces that acted in a step, as their means over its substeps.

    Attributes:
        force: (L, 3) the sum of the contact forces on each of `robot.link_names`, along the world's axes, in N.
        torque: (L, 3) their torque about the link's origin, along the world's axes, in N m.
        effort: (nv,) what `torque`, the PD drive and the actuators gave each joint after clipping, in N m and N.
    """

    force: Float[jax.Array, "L 3"]
    torque: Float[jax.Array, "L 3"]
    effort: Float[jax.Array, " nv"]
