"""The `Robot` class."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from warplayers.robot import checks
from warplayers.robot.parts import Joint, Link, Motor, Site, joint_value
from warplayers.robot.tables import Tables, build_tables
from warplayers.robot.topology import check_names


@jax.tree_util.register_static
class Robot:
    """A tree of links and joints. It is immutable, compares and hashes by content, and is static to JAX.

    Load one with `from_urdf`, `from_mjcf` or `sample`, or build one from its parts.

    Args:
        links: The `Link`s. Their order is that of `link_names`.
        joints: The `Joint`s. Either one link has no joint to a parent and sits at the world's origin, or every
            link has one and the topmost have the parent None.
        name: The robot's name.
        sites: Further named frames on the links.
        motors: The `Motor`s. Their order is that of the controls.
        joint_order: The independent joints' names in the order of `q`. Default: their order in `joints`.
        unsupported: Phrases for what the robot's file holds and this description leaves out, such as tendons.

    Attributes:
        joint_names: The independent joints (neither fixed nor mimic), in the order of `q`.
        link_names: Every link.
        site_names: Every site.
    """

    name: str
    links: tuple[Link, ...]
    joints: tuple[Joint, ...]
    sites: tuple[Site, ...]
    motors: tuple[Motor, ...]
    unsupported: tuple[str, ...]
    joint_names: tuple[str, ...]
    link_names: tuple[str, ...]
    site_names: tuple[str, ...]
    _tables: Tables
    _digest: bytes

    def __init__(
        self,
        links: Sequence[Link],
        joints: Sequence[Joint] = (),
        *,
        name: str = "robot",
        sites: Sequence[Site] = (),
        motors: Sequence[Motor] = (),
        joint_order: Sequence[str] | None = None,
        unsupported: Sequence[str] = (),
    ) -> None:
        links = checks.instances(links, Link, "Robot: 'links'")
        joints = checks.instances(joints, Joint, "Robot: 'joints'")
        sites = checks.instances(sites, Site, "Robot: 'sites'")
        motors = checks.instances(motors, Motor, "Robot: 'motors'")
        check_names(links, joints, sites, motors)
        independent = _independent_joints(joints, joint_order)
        content = {
            "name": checks.name(name, "Robot: 'name'"),
            "links": links,
            "joints": joints,
            "sites": sites,
            "motors": motors,
            "unsupported": tuple(map(str, checks.instances(unsupported, str, "Robot: 'unsupported'"))),
            "joint_names": tuple(joint.name for joint in independent),
        }
        vars(self).update(
            content,
            link_names=tuple(link.name for link in links),
            site_names=tuple(site.name for site in sites),
            _tables=build_tables(links, joints, sites, motors, independent),
            _digest=hashlib.sha256(repr(content).encode()).digest(),
        )

    @property
    def nq(self) -> int:
        """The length of a configuration `q`."""
        return len(self._tables.coordinates.neutral)

    @property
    def nv(self) -> int:
        """The length of a velocity `v`, and of a torque."""
        return len(self._tables.velocities.damping)

    @property
    def neutral(self) -> np.ndarray:
        """(nq,) the configuration as the file draws it (MuJoCo's `qpos0`). It may lie outside the limits."""
        return self._tables.coordinates.neutral

    @property
    def lower_limits(self) -> np.ndarray:
        """(nq,) the least values of `q`, in radians or metres; `-inf` where there is no limit."""
        return self._tables.coordinates.lower

    @property
    def upper_limits(self) -> np.ndarray:
        """(nq,) the greatest values of `q`, in radians or metres; `inf` where there is no limit."""
        return self._tables.coordinates.upper

    @property
    def velocity_limits(self) -> np.ndarray:
        """(nv,) the greatest speeds, in rad/s or m/s; `inf` where there is no limit."""
        return self._tables.velocities.velocity_limit

    @property
    def effort_limits(self) -> np.ndarray:
        """(nv,) the greatest efforts, in N m or N; `inf` where there is no limit."""
        return self._tables.velocities.effort_limit

    def q_slice(self, joint: str) -> slice:
        """Where an independent joint's entries lie in `q`."""
        return self._tables.q_slices[self._independent(joint).name]

    def v_slice(self, joint: str) -> slice:
        """Where an independent joint's entries lie in `v`, and in a torque."""
        return self._tables.v_slices[self._independent(joint).name]

    def configuration(self, values: Mapping[str, Any] | None = None) -> np.ndarray:
        """The flat vector `q`, shape (nq,), with the named joints at `values` and the others neutral."""
        q = self.neutral.copy()
        for name, value in (values or {}).items():
            q[self.q_slice(name)] = joint_value(self._independent(name), value, f"The value of joint {name!r}")
        return q

    def _frame(self, link: str) -> int:
        """The row of a link or a site in `_tables.frames`."""
        if isinstance(link, str) and link in self._tables.frame_of:
            return self._tables.frame_of[link]
        hint = checks.suggestion(link, self.link_names + self.site_names)
        raise ValueError(f"Robot {self.name!r} has no link {checks.brief(link)}. {hint}")

    def _independent(self, name: str) -> Joint:
        return _find_independent({joint.name: joint for joint in self.joints}, name)

    def _arguments(self) -> dict[str, Any]:
        fields = ("links", "joints", "name", "sites", "motors", "unsupported")
        return {field: getattr(self, field) for field in fields} | {"joint_order": self.joint_names}

    def __eq__(self, other: object) -> bool:
        return self._digest == other._digest if isinstance(other, Robot) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._digest)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A Robot is immutable, so {name!r} cannot be set. Make a new Robot instead.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A Robot is immutable, so {name!r} cannot be deleted.")

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments()

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Robot.__init__(self, **arguments)

    def __copy__(self) -> "Robot":
        return self

    def __deepcopy__(self, memo: dict) -> "Robot":
        return self


def _find_independent(joints: Mapping[str, Joint], name: Any) -> Joint:
    joint = joints.get(name) if isinstance(name, str) else None
    if joint is None:
        hint = checks.suggestion(name, [joint.name for joint in joints.values() if joint.type != "fixed"])
        raise ValueError(f"The robot has no joint {checks.brief(name)}. {hint}")
    if joint.type == "fixed":
        raise ValueError(f"joint {name!r} is fixed, so it has no entry in q.")
    if joint.mimic:
        raise ValueError(f"joint {name!r} mimics {joint.mimic!r}, so it has no entry in q. Use its leader.")
    return joint


def _independent_joints(joints: Sequence[Joint], order: Sequence[str] | None) -> list[Joint]:
    independent = [joint for joint in joints if joint.type != "fixed" and not joint.mimic]
    if order is None:
        return independent
    by_name = {joint.name: joint for joint in joints}
    counts = Counter(checks.instances(order, str, "The joint order"))
    ordered = [_find_independent(by_name, name) for name in counts]
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"The joint order names {checks.listed(repeated)} more than once.")
    if missing := [joint.name for joint in independent if joint.name not in counts]:
        raise ValueError(f"The joint order leaves out {checks.listed(missing)}. Add them, or lock them first.")
    return ordered
