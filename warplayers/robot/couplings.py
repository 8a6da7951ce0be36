"""`Tendon` and `Equality`, which couple joints outside the tree."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from warplayers._support import checks
from warplayers._support.arguments import set_fields
from warplayers._support.checks import Numbers
from warplayers._support.transforms import NO_ROTATION, ZERO, Vector
from warplayers.robot.parts import UNLIMITED

# The types that hold two links together. The others relate two numbers.
LOOP_CLOSURES = ("connect", "weld")
_EQUALITY_TYPES = ("joint", "tendon", *LOOP_CLOSURES)


@dataclass(frozen=True)
class Tendon:
    """A length that can be limited, sprung and driven: a weighted sum of joints' values, or a path through sites.

    Attributes:
        name: Unique among the robot's tendons.
        joints: Pairs of a joint's name and its coefficient. Each joint has one coordinate.
        sites: In place of `joints`, the names of two or more sites that straight lines join in turn.
        limits: `(lower, upper)` of the length.
        margin: The limits begin to act this much sooner.
        limit_stiffness: As a `Joint`'s.
        stiffness: The spring's force per unit of length outside `spring_range`.
        spring_range: `(lower, upper)` of the lengths at which the spring is at rest.
        damping: Force per unit of velocity.
        friction: The force of dry friction.
        effort_range: `(lower, upper)` that the sum of its actuators' forces is clipped to.
    """

    name: str
    _: KW_ONLY
    joints: Any = ()
    sites: Any = ()
    limits: Numbers = UNLIMITED
    margin: float = 0.0
    limit_stiffness: float = math.inf
    stiffness: float = 0.0
    spring_range: Numbers = (0.0, 0.0)
    damping: float = 0.0
    friction: float = 0.0
    effort_range: Numbers = UNLIMITED

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "A tendon's name"))
        owner = f"tendon {checks.brief(self.name)}"
        sites = checks.instances(self.sites, str, f"{owner}: 'sites'")
        set_fields(self, joints=_weighted_joints(self.joints, f"{owner}: 'joints'"), sites=tuple(map(str, sites)))
        for field in ("limits", "spring_range", "effort_range"):
            set_fields(self, **{field: checks.interval(getattr(self, field), f"{owner}: '{field}'")})
        for field in ("margin", "stiffness"):
            set_fields(self, **{field: checks.number(getattr(self, field), f"{owner}: '{field}'")})
        for field in ("damping", "friction"):
            set_fields(self, **{field: checks.non_negative(getattr(self, field), f"{owner}: '{field}'")})
        most = checks.non_negative(self.limit_stiffness, f"{owner}: 'limit_stiffness'", infinite=True)
        set_fields(self, limit_stiffness=most)
        if bool(self.joints) == bool(self.sites):
            found = "both" if self.joints else "neither"
            raise ValueError(f"{owner} needs either 'joints' or 'sites', but has {found}. Give one of them.")
        if len(self.sites) == 1:
            raise ValueError(f"{owner}: 'sites' holds one site, and a path needs two. Add its other end.")


def _weighted_joints(pairs: Any, what: str) -> tuple[tuple[str, float], ...]:
    expected = f"{what} must be pairs of a name and a coefficient, such as [('left', 0.5), ('right', 0.5)]"
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        raise TypeError(f"{expected}, but is {checks.brief(pairs)}.")
    result = []
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{expected}, but holds {checks.brief(pair)}.")
        result.append((checks.name(pair[0], f"{what}: a name"), checks.number(pair[1], f"{what}: a coefficient")))
    return tuple(result)


@dataclass(frozen=True)
class Equality:
    """A constraint that the simulation keeps. It removes no entry of `q`, and kinematics does not apply it.

    Attributes:
        name: Unique among the robot's equalities.
        type: "joint" or "tendon" makes the first's value a polynomial in the second's. "connect" holds a point of one
            link on a point of another, and "weld" a frame on a frame.
        first: The name of a joint with one coordinate, of a tendon, or of a link. The link None is the world.
        second: Likewise. With no second joint or tendon, the first is held at a constant.
        coefficients: The polynomial's, lowest power first. By default the two are equal, or a lone one is zero.
        first_position: (3,) the point in the first link's frame, in metres.
        first_quaternion: (4,) the weld's orientation in that frame, xyzw.
        second_position, second_quaternion: Likewise, on the second link.
        stiffness: If it is finite, the equality is a spring with this effort per unit of its error. By default it is as
            rigid as the step can make it.
        damping: That spring's effort per unit of velocity.
        turning_stiffness, turning_damping: Likewise for a weld's orientation, in N m/rad and N m s/rad.
    """

    name: str
    type: str
    first: str | None
    second: str | None = None
    _: KW_ONLY
    coefficients: Numbers = ()
    first_position: Numbers = ZERO
    first_quaternion: Numbers = NO_ROTATION
    second_position: Numbers = ZERO
    second_quaternion: Numbers = NO_ROTATION
    stiffness: float = math.inf
    damping: float = 0.0
    turning_stiffness: float = math.inf
    turning_damping: float = 0.0

    def __post_init__(self) -> None:
        set_fields(self, name=checks.name(self.name, "An equality's name"))
        owner = f"equality {checks.brief(self.name)}"
        set_fields(self, type=checks.name(self.type, f"{owner}: 'type'"))
        if self.type not in _EQUALITY_TYPES:
            hint = checks.suggestion(self.type, _EQUALITY_TYPES)
            raise ValueError(f"{owner} has the unknown type {checks.brief(self.type)}. {hint}")
        if self.first is not None or self.type not in LOOP_CLOSURES:
            set_fields(self, first=checks.name(self.first, f"{owner}: 'first'"))
        if self.second is not None:
            set_fields(self, second=checks.name(self.second, f"{owner}: 'second'"))
        if self.first == self.second:
            raise ValueError(
                f"{owner} has {checks.brief(self.first)} as both 'first' and 'second'. Name two that differ."
            )
        for field in ("first_position", "second_position"):
            set_fields(self, **{field: checks.numbers(getattr(self, field), 3, f"{owner}: '{field}'")})
        for field in ("first_quaternion", "second_quaternion"):
            set_fields(self, **{field: checks.unit(getattr(self, field), 4, f"{owner}: '{field}'")})
        set_fields(self, coefficients=self._checked_coefficients(owner))
        self._check_springs(owner)
        frames = self.first_position, self.first_quaternion, self.second_position, self.second_quaternion
        if self.type not in LOOP_CLOSURES and frames != (ZERO, NO_ROTATION) * 2:
            raise ValueError(
                f"{owner} relates {self.type}s, but only a connect or a weld takes positions or quaternions."
            )

    def _check_springs(self, owner: str) -> None:
        for stiffness, damping in (("stiffness", "damping"), ("turning_stiffness", "turning_damping")):
            for field in (stiffness, damping):
                value = checks.non_negative(getattr(self, field), f"{owner}: '{field}'", infinite=field == stiffness)
                set_fields(self, **{field: value})
            if getattr(self, damping) and math.isinf(getattr(self, stiffness)):
                raise ValueError(f"{owner} is rigid, so '{damping}' has no effect. Give it a finite '{stiffness}' too.")
        if self.type != "weld" and math.isfinite(self.turning_stiffness):
            raise ValueError(f"{owner} is of the type {self.type!r}, but only a weld takes 'turning_stiffness'.")

    def _checked_coefficients(self, owner: str) -> Vector:
        """Without zeros at the end, so that equal polynomials give equal robots."""
        count = np.asarray(self.coefficients, object).size
        given = checks.numbers(self.coefficients, count, f"{owner}: 'coefficients'")
        if self.type in LOOP_CLOSURES:
            if given:
                raise ValueError(f"{owner} is a {self.type}, but only joints and tendons take 'coefficients'.")
            return ()
        if not given:
            return (0.0,) if self.second is None else (0.0, 1.0)
        while len(given) > 1 and given[-1] == 0:
            given = given[:-1]
        if self.second is None and len(given) > 1:
            raise ValueError(f"{owner} has no 'second', so 'coefficients' must be one constant, but is {given}.")
        return given


def shifted(coefficients: Numbers, argument: float, result: float) -> Vector:
    """The coefficients of `x -> polynomial(x + argument) + result`."""
    polynomial = Polynomial(coefficients)(Polynomial([argument, 1.0])) + result
    return tuple(map(float, polynomial.coef))
