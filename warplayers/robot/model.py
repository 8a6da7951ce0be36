"""The `Robot` class."""

import functools
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Real

from warplayers._support import checks
from warplayers._support.transforms import NO_ROTATION, ZERO, Vector, compose
from warplayers.robot import attaching, pairs, xmlfile
from warplayers.robot.actuators import Actuator, as_actuator, check_motors_are_actuators
from warplayers.robot.couplings import Equality, Tendon
from warplayers.robot.identity import digest
from warplayers.robot.joint_order import find_independent, independent_joints
from warplayers.robot.joint_values import checked_joint_values, configuration
from warplayers.robot.keyframes import Keyframe, Layout, checked_keyframes
from warplayers.robot.locking_couplings import locked_arguments
from warplayers.robot.mjcf import read_mjcf
from warplayers.robot.parts import Arguments, Joint, Link, Motor, Site, neutral_value
from warplayers.robot.qpos import gathered, qpos_sources
from warplayers.robot.references import check_references
from warplayers.robot.replacing import PARTS, changed_arguments
from warplayers.robot.sample_files import read_sample
from warplayers.robot.sampling import random_configuration
from warplayers.robot.srdf import read_srdf
from warplayers.robot.tables import Tables, build_tables, frozen
from warplayers.robot.topology import check_names
from warplayers.robot.urdf import read_urdf
from warplayers.robot.urdf_paths import checked_package_dirs
from warplayers.shapes.collider import Collider, Visual, size_table
from warplayers.shapes.scene import Scene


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
        unsupported: Phrases for what the robot's file holds and this description leaves out, such as muscles.
        excluded_pairs: Pairs of links' names, whose colliders are left out of `collision_pairs`.
        actuators: The `Actuator`s, in the order of their controls. Each motor is among them, under its own name.
            Default: the motors.
        tendons: The `Tendon`s.
        equalities: The `Equality` constraints.
        keyframes: `Keyframe`s by their names.
        scene: The floor and the scenery that the robot moves in.
        timestep: The time step that it was made for, in seconds.
        gravity: (3,) the gravity that it was made for, in m/s^2.

    Attributes:
        joint_names: The independent joints (neither fixed nor mimic), in the order of `q`.
        link_names: Every link.
        site_names: Every site.
        colliders: Every link's colliders in turn.
        excluded_pairs: As given or read from the robot's files, sorted.
        keyframes: A read-only mapping, in the given order.
        name, links, joints, sites, motors, actuators, tendons, equalities: As given, with sequences as tuples.
        scene, timestep, gravity, unsupported: Likewise.
    """

    name: str
    links: tuple[Link, ...]
    joints: tuple[Joint, ...]
    sites: tuple[Site, ...]
    motors: tuple[Motor, ...]
    actuators: tuple[Actuator, ...]
    tendons: tuple[Tendon, ...]
    equalities: tuple[Equality, ...]
    keyframes: Mapping[str, Keyframe]
    scene: Scene | None
    timestep: float | None
    gravity: Vector | None
    unsupported: tuple[str, ...]
    excluded_pairs: tuple[tuple[str, str], ...]
    colliders: tuple[Collider, ...]
    joint_names: tuple[str, ...]
    link_names: tuple[str, ...]
    site_names: tuple[str, ...]
    _tables: Tables
    _joints_by_name: dict[str, Joint]
    _digest: bytes
    # What an MJCF file's world looks like. Only the viewer reads it, so it is no part of the digest.
    _scenery_visuals: tuple[Visual, ...]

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
        excluded_pairs: Sequence[Sequence[str]] = (),
        actuators: Sequence[Actuator] | None = None,
        tendons: Sequence[Tendon] = (),
        equalities: Sequence[Equality] = (),
        keyframes: Mapping[str, Keyframe] | None = None,
        scene: Scene | None = None,
        timestep: float | None = None,
        gravity: checks.Numbers = None,
        _scenery_visuals: Sequence[Visual] = (),
    ) -> None:
        links = checks.instances(links, Link, "Robot: 'links'")
        joints = checks.instances(joints, Joint, "Robot: 'joints'")
        sites = checks.instances(sites, Site, "Robot: 'sites'")
        motors = checks.instances(motors, Motor, "Robot: 'motors'")
        check_names(links, joints, sites, motors)
        if actuators is None:
            actuators = [as_actuator(motor) for motor in motors]
        actuators = checks.instances(actuators, Actuator, "Robot: 'actuators'")
        if scene is not None and not isinstance(scene, Scene):
            raise TypeError(f"Robot: 'scene' must be a wl.Scene, but is {checks.brief(scene)}. Use wl.Scene([shape]).")
        independent = independent_joints(joints, joint_order)
        link_names = tuple(link.name for link in links)
        content: dict[str, Any] = {
            "name": checks.name(name, "Robot: 'name'"),
            "links": links,
            "joints": joints,
            "sites": sites,
            "motors": motors,
            "actuators": actuators,
            "tendons": checks.instances(tendons, Tendon, "Robot: 'tendons'"),
            "equalities": checks.instances(equalities, Equality, "Robot: 'equalities'"),
            "keyframes": MappingProxyType(checked_keyframes(keyframes, Layout(independent, actuators))),
            "scene": scene,
            "timestep": _checked_timestep(timestep),
            "gravity": None if gravity is None else checks.numbers(gravity, 3, "Robot: 'gravity'"),
            "unsupported": tuple(map(str, checks.instances(unsupported, str, "Robot: 'unsupported'"))),
            "excluded_pairs": pairs.checked_link_pairs(excluded_pairs, link_names, "Robot: 'excluded_pairs'"),
            "joint_names": tuple(joint.name for joint in independent),
        }
        check_references(content)
        check_motors_are_actuators(motors, actuators)
        vars(self).update(
            content,
            link_names=link_names,
            colliders=tuple(collider for link in links for collider in link.colliders),
            site_names=tuple(site.name for site in sites),
            _tables=build_tables(links, joints, sites, motors, independent),
            _joints_by_name={joint.name: joint for joint in joints},
            _digest=digest(content),
            _scenery_visuals=tuple(_scenery_visuals),
        )

    @classmethod
    def from_urdf(
        cls,
        path: xmlfile.Source,
        floating_base: bool = False,
        srdf: xmlfile.Source | None = None,
        package_dirs: Sequence[str | os.PathLike] = (),
    ) -> Self:
        """Reads a URDF file. It keeps every link, and the file's order of joints.

        Its mesh files are found now and read when first used, and may be absent.

        Args:
            path: The file's path, or an open file such as `io.StringIO(text)`.
            floating_base: Whether to join the root link to the world by a floating joint, "floating_base".
                It comes first in `q`, as `[x, y, z, qx, qy, qz, qw]`.
            srdf: The path of the robot's SRDF file, or an open one. It gives `excluded_pairs`.
            package_dirs: Folders that hold the packages of `package://` paths, or that are such packages. They are
                searched before the file's own folder and its ancestors.

        Raises:
            FileNotFoundError: If there is no such file.
            ValueError: If the file is not a valid robot, or is beyond 32 MiB or 20,000 links.
        """
        checks.flag(floating_base, "'floating_base'")
        folders = checked_package_dirs(package_dirs)
        with xmlfile.prefixed(xmlfile.label(path)):
            parts = read_urdf(path, floating_base, folders)
        if srdf is not None:
            with xmlfile.prefixed(f"'srdf': {xmlfile.label(srdf, 'srdf')}"):
                parts["excluded_pairs"] = read_srdf(srdf, [link.name for link in parts["links"]])
        with xmlfile.prefixed(xmlfile.label(path)):
            return cls(**parts)

    @classmethod
    def from_mjcf(cls, path: xmlfile.Source) -> Self:
        """Reads a MuJoCo file, through the `mjcf` extra. Its mesh and texture files may be absent.

        Bodies become links. `q` is MuJoCo's `qpos`, with quaternions in the order xyzw, and `v` is its `qvel`.
        The robot also holds the file's actuators, tendons, equalities, keyframes, scenery, time step and gravity.
        A mesh file is read when first used, unless MuJoCo needs it for an inertia or to fit a geom.

        Args:
            path: The file's path, or an open file such as `io.StringIO(text)`.

        Raises:
            FileNotFoundError: If there is no such file.
            ValueError: If MuJoCo refuses the file, or it is beyond 32 MiB or 20,000 bodies, geoms and sites.
        """
        with xmlfile.prefixed(xmlfile.label(path)):
            return cls(**read_mjcf(path))

    @classmethod
    def sample(cls, name: str) -> Self:
        """One of the robots that come with the package. Each driven joint has a motor with controls in [-1, 1].

        Args:
            name: "arm" has the joints "joint1" to "joint7" and ends in the link "tool". "cartpole" has the
                joints "slide" (along x) and "hinge" (0 is upright). "hopper" is a leg in the x-z plane, with the
                planar joint "root" (rise, forward, pitch) and "hip", "knee" and "ankle"; it stands at `neutral`.
        """
        return cls(**read_sample(name))

    @property
    def nq(self) -> int:
        """The length of a configuration `q`."""
        return len(self._tables.coordinates.neutral)

    @property
    def nv(self) -> int:
        """The length of a velocity `v`, and of a torque."""
        return len(self._tables.velocities.damping)

    @property
    def neutral(self) -> Float[np.ndarray, " nq"]:
        """(nq,) the configuration as the file draws it (MuJoCo's `qpos0`). It may lie outside the limits."""
        return self._tables.coordinates.neutral

    @property
    def lower_limits(self) -> Float[np.ndarray, " nq"]:
        """(nq,) the least values of `q`, in radians or metres; `-inf` where there is no limit."""
        return self._tables.coordinates.lower

    @property
    def upper_limits(self) -> Float[np.ndarray, " nq"]:
        """(nq,) the greatest values of `q`, in radians or metres; `inf` where there is no limit."""
        return self._tables.coordinates.upper

    @property
    def velocity_limits(self) -> Float[np.ndarray, " nv"]:
        """(nv,) the greatest speeds, in rad/s or m/s; `inf` where there is no limit."""
        return self._tables.velocities.velocity_limit

    @property
    def effort_limits(self) -> Float[np.ndarray, " nv"]:
        """(nv,) the greatest efforts, in N m or N; `inf` where there is no limit."""
        return self._tables.velocities.effort_limit

    @functools.cached_property
    def collider_links(self) -> Int[np.ndarray, " C"]:
        """(C,) for each of `colliders`, the index of its link in `link_names`."""
        return pairs.collider_links(self.links)

    @functools.cached_property
    def collider_sizes(self) -> Float[np.ndarray, "C 3"]:
        """(C, 3) the `size` of each of `colliders`, filled up with zeros, in metres."""
        return size_table(self.colliders)

    @functools.cached_property
    def collision_pairs(self) -> Int[np.ndarray, "P 2"]:
        """(P, 2) the pairs of `colliders` that can touch, as indices, the lower first, in sorted order.

        Left out are those on one rigid body, those across one joint that is not floating, and those of
        `excluded_pairs`. The colliders of one MJCF file pair as they do in MuJoCo, by its masks and its pairs.
        """
        return pairs.collision_pairs(self.links, self.joints, self.excluded_pairs)

    @property
    def sphere_overshoot(self) -> float:
        """No sphere from `with_spheres` reaches farther outside the colliders that it replaced, in metres; else 0."""
        return max((collider._overshoot for collider in self.colliders), default=0.0)

    @functools.cached_property
    def _is_from_mjcf(self) -> bool:
        """Whether any part came from an MJCF file. Pickles of version 0.1.0 do not say."""
        return any(joint._is_from_mjcf for joint in self.joints)

    @functools.cached_property
    def _applied_friction(self) -> Bool[np.ndarray, " nv"]:
        """Marks the joints whose dry friction is simulated by default, which are those of MJCF files."""
        is_applied = np.zeros(self.nv, bool)
        for name, entries in self._tables.v_slices.items():
            is_applied[entries] = self._joints_by_name[name]._is_from_mjcf
        return frozen(is_applied, bool)

    def from_qpos(self, qpos: Real[Any, "*batch nq"]) -> Real[Any, "*batch nq"]:
        """MuJoCo's `qpos`, shape `(..., nq)`, as `q`. It is a JAX array if `qpos` is one, and else a NumPy array.

        In `qpos`, quaternions are wxyz, and the joints are in the order of `joints`, which `reorder_joints` does not
        change. Locked and mimic joints have no entries.
        """
        return gathered("Robot.from_qpos", "qpos", qpos, np.argsort(qpos_sources(self.joints, self._tables.q_slices)))

    def to_qpos(self, q: Real[Any, "*batch nq"]) -> Real[Any, "*batch nq"]:
        """`q`, shape `(..., nq)`, as MuJoCo's `qpos`. It is the inverse of `from_qpos`."""
        return gathered("Robot.to_qpos", "q", q, qpos_sources(self.joints, self._tables.q_slices))

    def q_slice(self, joint: str) -> slice:
        """Where an independent joint's entries lie in `q`."""
        return self._tables.q_slices[self._independent(joint).name]

    def v_slice(self, joint: str) -> slice:
        """Where an independent joint's entries lie in `v`, and in a torque."""
        return self._tables.v_slices[self._independent(joint).name]

    def configuration(self, values: Mapping[str, Any] | None = None) -> Float[Any, " nq"]:
        """The flat vector `q`, shape (nq,), with the named joints at `values` and the others neutral.

        It is a float64 NumPy array, or a JAX array if a value is traced, as under `jit`, `grad` or `vmap`.
        """
        return configuration(self._joints_by_name, self._tables, {} if values is None else values)

    def random_configuration(self, key: Any = None, shape: int | Sequence[int] = ()) -> Float[Any, "*shape nq"]:
        """Configurations drawn uniformly within the limits, shape `(*shape, nq)`.

        Without limits, an angle lies within pi of neutral and a distance within 1 m. Orientations are uniform.

        Args:
            key: A JAX random key, which gives a JAX array and works under `jit`. Or else a seed, a NumPy
                generator or None, which give a float64 NumPy array.
            shape: The batch shape.
        """
        return random_configuration([self._joints_by_name[name] for name in self.joint_names], key, shape)

    def lock_joints(self, joints: str | Sequence[str] | Mapping[str, Any]) -> Self:
        """A robot in which these joints, and those that mimic them, are fixed and have no actuators.

        It keeps every link. In tendons and equalities, a locked joint's value becomes a constant.

        Args:
            joints: Names, to lock the joints at neutral, or a mapping from names to values.
        """
        if not isinstance(joints, Mapping):
            names = checks.instances([joints] if isinstance(joints, str) else joints, str, "'joints'")
            # Naming a whole gripper is natural, and its followers are locked with their leader anyway.
            named = set(names)
            followers = {
                name for name, drive in self._tables.drives.items() if drive.leader != name and drive.leader in named
            }
            joints = {name: neutral_value(self._independent(name)) for name in names if name not in followers}
        return self.replace(**locked_arguments(self._arguments(), checked_joint_values(self._joints_by_name, joints)))

    def reorder_joints(self, joint_names: Sequence[str]) -> Self:
        """The same robot with `q` and `v` in this order, which must name each independent joint once."""
        return self.replace(joint_order=checks.instances(joint_names, str, "'joint_names'"))

    def attach(
        self,
        other: "Robot",
        parent: str | None = None,
        prefix: str = "",
        position: checks.Numbers = ZERO,
        quaternion: checks.Numbers = NO_ROTATION,
    ) -> Self:
        """This robot with another one mounted on it, or beside it. `q`, `v` and the controls are this one's first.

        The other robot's world is fixed to the parent. So a floating base stays free, and its entries of `q` then
        count from the mount: to fix it there, lock that joint first. Its scenery comes along, unless the mount moves.

        Args:
            other: The robot to add, with all its parts.
            parent: A link or a site of this robot, or None for the world.
            prefix: Goes before the names of the other's parts and keyframes.
            position: (3,) the mount in the parent's frame, in metres.
            quaternion: (4,) its orientation in that frame, xyzw.
        """
        if not isinstance(other, Robot):
            raise TypeError(f"Robot.attach: 'other' must be a wl.Robot, but is {checks.brief(other)}.")
        if not isinstance(prefix, str):
            raise TypeError(f"Robot.attach: 'prefix' must be a string, but is {checks.brief(prefix)}.")
        position = checks.numbers(position, 3, "Robot.attach: 'position'")
        pose = position, checks.unit(quaternion, 4, "Robot.attach: 'quaternion'")
        if parent is not None:
            with xmlfile.prefixed("Robot.attach: 'parent'"):
                self._frame(parent)  # It raises for a name that is unknown.
        if parent in self.site_names:
            site = self.sites[self.site_names.index(parent)]
            parent, pose = site.link, compose((site.position, site.quaternion), pose)
        return type(self)(**attaching.attach(self._arguments(), other._arguments(), parent, pose, prefix))

    def with_spheres(self, count: int) -> Self:
        """A robot whose colliders are spheres that cover this one's, with the least `sphere_overshoot` that is found.

        A mesh counts as its convex hull. Spheres and planes stay, so a robot with no other colliders is unchanged.
        Links that were apart, and whose spheres overlap in every configuration tried, join `excluded_pairs`, with a
        warning.

        Args:
            count: The number of spheres in all, with those that the robot has. Each link to be covered needs one.

        Raises:
            FileNotFoundError: If a collider's mesh file is missing.
        """
        from warplayers.robot import sphere_overlaps, spheres  # SciPy is slow to import.

        covered = self.replace(links=spheres.covered_links(self.links, count))
        return covered.replace(excluded_pairs=[*self.excluded_pairs, *sphere_overlaps.pairs_to_exclude(self, covered)])

    def replace(self, **changes: Any) -> Self:
        """A robot with some of the constructor's arguments changed, such as `sites=[*robot.sites, tool]`.

        Unless `joint_order` is given, joints keep their order in `q`, and new ones come last. Keyframes follow them,
        and new `motors` or `actuators` change the other to match. A tendon, an equality or an actuator that loses
        what it acts on no longer acts, and is named in `unsupported`. An excluded pair goes when one of its links does.
        """
        return type(self)(**changed_arguments(self._arguments(), changes))

    def _frame(self, link: str) -> int:
        """The row of a link or a site in `_tables.frames`."""
        if isinstance(link, str) and link in self._tables.frame_of:
            return self._tables.frame_of[link]
        hint = checks.suggestion(link, self.link_names + self.site_names)
        raise ValueError(f"Robot {self.name!r} has no link {checks.brief(link)}. {hint}")

    def _independent(self, name: str) -> Joint:
        return find_independent(self._joints_by_name, name)

    def _arguments(self) -> Arguments:
        fields = (*PARTS, "actuators", "name", "unsupported", "excluded_pairs", "scene", "timestep", "gravity")
        stored = {field: getattr(self, field) for field in fields}
        return stored | {
            "joint_order": self.joint_names,
            "keyframes": dict(self.keyframes),
            "_scenery_visuals": self._scenery_visuals,
        }

    def __repr__(self) -> str:
        names = checks.listed(self.joint_names, most=8)
        links, joints = _counted(self.links, "link"), _counted(self.joint_names, "joint")
        mass = self._tables.links.mass.sum()
        return f"Robot({self.name!r}, {links}, {joints}: [{names}], nq={self.nq}, nv={self.nv}, {mass:.4g} kg)"

    def __eq__(self, other: object) -> bool:
        return self._digest == other._digest if isinstance(other, Robot) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._digest)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A Robot is immutable, so {name!r} cannot be set. Make a new Robot instead.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A Robot is immutable, so {name!r} cannot be deleted.")

    def __getstate__(self) -> Arguments:
        return self._arguments()

    def __setstate__(self, arguments: Arguments) -> None:
        Robot.__init__(self, **arguments)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def check_robot(owner: str, robot: Any) -> None:
    if not isinstance(robot, Robot):
        raise TypeError(
            f"{owner}: 'robot' must be a wl.Robot, but is {checks.brief(robot)}.\n"
            "Load one with wl.Robot.from_urdf(path)."
        )


def _checked_timestep(timestep: Any) -> float | None:
    if timestep is None:
        return None
    seconds = checks.number(timestep, "Robot: 'timestep'")
    if seconds <= 0:
        raise ValueError(f"Robot: 'timestep' must be positive or None, but is {seconds}.")
    return seconds


def _counted(items: Sequence, noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"
