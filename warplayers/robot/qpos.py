"""Converts between `q` and MuJoCo's `qpos`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, Real

from warplayers._support.arrays import is_traced, real_array
from warplayers._support.checks import brief
from warplayers.robot.parts import QUATERNION_JOINTS, Joint


def qpos_sources(joints: Sequence[Joint], q_slices: Mapping[str, slice]) -> Int[np.ndarray, " nq"]:
    """For each entry of `qpos`, its index in `q`."""
    sources: list[int] = []
    for joint in joints:
        if joint.name in q_slices:
            entries = list(range(q_slices[joint.name].start, q_slices[joint.name].stop))
            if joint.type in QUATERNION_JOINTS:
                *position, x, y, z, w = entries
                entries = [*position, w, x, y, z]
            sources += entries
    return np.array(sources, int)


def gathered(owner: str, name: str, value: Any, sources: Int[np.ndarray, " nq"]) -> Real[Any, "*batch nq"]:
    """`value[..., sources]`: a JAX array if `value` is one or is traced, and else a NumPy array."""
    array = real_array(owner, name, value) if isinstance(value, jax.Array) or is_traced(value) else np.asarray(value)
    if isinstance(array, np.ndarray) and array.dtype.kind not in "fiu":
        raise TypeError(f"{owner}: '{name}' must be an array of real numbers, but is {brief(value)}.")
    if array.shape[-1:] != sources.shape:
        raise ValueError(
            f"{owner}: '{name}' has the shape {array.shape}, but its last axis must have robot.nq = {len(sources)} "
            "entries. Locked and mimic joints have none."
        )
    return array[..., sources]
