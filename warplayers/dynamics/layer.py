"""The logic of `RigidBodyStep`, free of any framework."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warplayers._layers import shapes
from warplayers._layers.spec import Params, normalise_learn
from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers.dynamics import cautions, settings
from warplayers.dynamics.arguments import with_rows
from warplayers.dynamics.ground import Ground, ground_colliders
from warplayers.dynamics.inertia import check_inertia, deformed_inertia, unphysical_links
from warplayers.dynamics.row_values import actuator_defaults
from warplayers.dynamics.world import Surroundings, find_candidates
from warplayers.geometry import Pose
from warplayers.robot import Robot
from warplayers.shapes import Mesh, Scene
from warplayers.shapes.placed import AnyScene

OWNER = "RigidBodyStep"
_OF_LINKS = ("mass", "center_of_mass", "inertia")
_OF_COLLIDERS = ("friction", "contact_stiffness")
_ALWAYS_SHOWN = (*_OF_LINKS, "armature", "damping", *_OF_COLLIDERS)
_OF_ROBOT = (*_ALWAYS_SHOWN, "joint_friction", "actuator_gain", "actuator_bias")
LEARNABLE = (*_OF_ROBOT, *shapes.NAMES)
_MODEL_FIELDS = ("gravity", "kp", "kd", *_OF_ROBOT[len(_OF_LINKS) :])


@dataclasses.dataclass(frozen=True)
class RigidBodyStepSpec:
    """Released pickles lack the fields that have a default."""

    robot: Robot
    dt: float
    substeps: int
    learn: tuple[str, ...]
    gravity: Any
    ground: Ground | bool | None
    limits: bool
    kp: Any
    kd: Any
    armature: Any
    damping: Any
    friction: Any
    contact_stiffness: Any
    scene: Mesh | Scene | None = None
    self_collision: bool | None = None
    saturate: bool = False
    joint_friction: Any = None
    actuator_gain: Any = None
    actuator_bias: Any = None
    max_contacts: int | None = None

    def __post_init__(self) -> None:
        dt, substeps = settings.check_timing(OWNER, self.robot, self.dt, self.substeps)
        set_fields(self, dt=dt, substeps=substeps, learn=normalise_learn(OWNER, self.learn, LEARNABLE))
        step, model = self._settings(), self._model()
        for name, value in (model.values | {"dt": dt}).items():
            if isinstance(value, jax.core.Tracer):
                raise TypeError(
                    f"{OWNER}: {name!r} is traced, but a layer's config is static.\n"
                    "To vary or differentiate it, call wl.rigid_body_step."
                )
            if name == "friction" and model.has_one_friction:
                set_fields(self, friction=float(self.friction))
            elif name in model.values and getattr(self, name) is not None:
                set_fields(self, **{name: _as_tuples(np.asarray(value, float), f"{OWNER}: {name!r}")})
        check_inertia(OWNER, self.robot, model.values["armature"], {})
        self._shapes.check()
        self._check_learn()
        # A call may yet bring a scene, so whether there is a floor is left for the call to say.
        cautions.warn_of_omissions(OWNER, self.robot)
        if any(name in self.learn for name in _OF_COLLIDERS):
            self._check_touches(settings.surroundings(step, model, self._shapes.scene, has_changes=False))

    @property
    def _shapes(self) -> shapes.LearnedShapes:
        scene = self.robot.scene if self.scene is None else self.scene
        return shapes.LearnedShapes(OWNER, self.robot, scene, self.learn)

    def initial_params(self) -> dict[str, jax.Array]:
        sizes = {name: value.shape for name, value in self._nominal().items()} | {"inertia": (len(self.robot.links), 6)}
        return {name: jnp.zeros(sizes[name]) for name in self.learn if name in sizes} | self._shapes.initial_params()

    def physical(self, params: Params) -> dict[str, jax.Array]:
        nominal = {name: jnp.asarray(value) for name, value in self._nominal().items() if name in _ALWAYS_SHOWN}
        of_shapes = {name: value for name, value in self._shapes.physical(params).items() if name in self.learn}
        return nominal | self._learned(params) | of_shapes

    def apply(
        self, params: Params, state: Any, poses: Pose | None, scene: AnyScene | None, with_contacts: bool, **drives: Any
    ) -> Any:
        model, learned = self._model(), self._learned(params)
        for name in _OF_COLLIDERS:
            if name in learned:
                learned[name] = with_rows(model.values[name], ground_colliders(self.robot), learned[name])
        model = model._replace(values=model.values | learned | {"dt": self.dt})
        given = self._shapes.scene_arguments(params, poses, scene) | self._shapes.collider_arguments(params)
        return settings.take_step(self._settings(), model, state, drives, given, with_contacts)

    def _settings(self) -> settings.Settings:
        given = {name: getattr(self, name) for name in settings.Settings._fields if name != "owner"}
        return settings.check_settings(settings.Settings(OWNER, **given))

    def _model(self) -> settings.Model:
        return settings.check_model(OWNER, self.robot, **{name: getattr(self, name) for name in _MODEL_FIELDS})

    def _nominal(self) -> dict[str, np.ndarray]:
        values = self.robot._tables.links._asdict() | actuator_defaults(self.robot) | self._model().values
        # Checkpoints have no rows for MJCF geoms that pass through the floor.
        values |= {name: values[name][ground_colliders(self.robot)] for name in _OF_COLLIDERS}
        return {name: values[name].copy() for name in _OF_ROBOT}

    def _learned(self, params: Params) -> dict[str, jax.Array]:
        nominal = self._nominal()
        corrections: dict[str, Callable] = {"center_of_mass": jnp.add, "inertia": deformed_inertia}
        names = [name for name in self.learn if name in nominal]
        return {name: corrections.get(name, _scaled)(nominal[name], params[name]) for name in names}

    def _check_learn(self) -> None:
        nominal = self._nominal()
        for name in self.learn:
            if name in _MODEL_FIELDS and nominal[name].size and not nominal[name].any():
                raise ValueError(
                    f"{OWNER}: cannot learn {name!r}, because it is learned as a factor and is zero everywhere.\n"
                    f"Give a first guess, such as {name}={'...' if name.startswith('actuator') else 0.1}."
                )
            if name.startswith("actuator") and not self.robot.actuators:
                raise ValueError(f"{OWNER}: cannot learn {name!r}, because robot {self.robot.name!r} has no actuator.")
        if "inertia" in self.learn and (links := unphysical_links(self.robot)):
            message = f"no real body has the inertia of link {checks.listed(links)}, and learning cannot mend that."
            cautions.warn_once(OWNER, self.robot, message)

    def _check_touches(self, around: Surroundings) -> None:
        if not find_candidates(self.robot, around).touches.any():
            name = next(name for name in self.learn if name in _OF_COLLIDERS)
            raise ValueError(
                f"{OWNER}: cannot learn {name!r}, because nothing can touch the ground or anything else.\n"
                "It needs ground=True or a scene, and a collider on a moving link."
            )


def _as_tuples(array: np.ndarray, what: str) -> tuple:
    if array.ndim > 1:
        return tuple(_as_tuples(row, what) for row in array)
    return checks.numbers(array, len(array), what)


def _scaled(nominal: np.ndarray, log_scale: jax.Array) -> jax.Array:
    return nominal * jnp.exp(log_scale)
