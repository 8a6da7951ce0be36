"""What actuators, tendons and equalities refer to: checks that it exists, and what to do when an edit removes it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from warplayers._support.checks import brief, listed, suggestion
from warplayers.robot.actuators import Actuator
from warplayers.robot.couplings import LOOP_CLOSURES, Equality, Tendon
from warplayers.robot.parts import SCALAR_JOINTS, Arguments
from warplayers.robot.topology import check_counts, check_unique

Part = Actuator | Tendon | Equality

# Tendons come first, since the others refer to them.
_KINDS = {"tendons": "tendon", "actuators": "actuator", "equalities": "equality"}
_DRIVEN_JOINTS = (*SCALAR_JOINTS, "spherical", "floating")


def check_references(robot: Arguments) -> None:
    names = _Names(robot)
    for field, kind in _KINDS.items():
        check_counts(**{field: len(robot[field])})
        check_unique(kind, robot[field])
        for part in robot[field]:
            if broken := names.broken_reference(part):
                raise ValueError(f"{kind} {brief(part.name)} refers to {names.explanation(part, *broken)}")


def without_broken_references(robot: Arguments, given: Collection[str]) -> Arguments:
    """Leaves out the parts that an edit has cut off, and names them in `unsupported`. Those `given` anew stay.

    An actuator keeps its place among the controls, and does nothing.
    """
    robot = dict(robot)
    for field in _KINDS:
        if field in given:
            continue
        names = _Names(robot)  # Anew for each field, since a tendon that goes breaks what refers to it.
        broken = {part.name for part in robot[field] if names.broken_reference(part)}
        if not broken:
            continue
        if field == "actuators":
            idle = {"joint": None, "tendon": None, "site": None, "reference_site": None}
            robot[field] = [replace(part, **idle) if part.name in broken else part for part in robot[field]]
        else:
            robot[field] = [part for part in robot[field] if part.name not in broken]
        phrase = f"{field} on parts that an edit removed ({listed(sorted(broken), most=4)})"
        robot["unsupported"] = [*robot["unsupported"], phrase]
    return robot


class _Names:
    def __init__(self, robot: Arguments) -> None:
        self.parts = {
            kind: {part.name: part for part in robot[f"{kind}s"]} for kind in ("link", "joint", "site", "tendon")
        }

    def broken_reference(self, part: Part) -> tuple[str, str] | None:
        """The kind and the name of the first thing that it refers to and that is absent, or an unfit joint."""
        for kind, name in _references(part):
            target = self.parts[kind].get(name)
            if target is None or (kind == "joint" and target.type not in _joint_types(part)):
                return kind, name
        return None

    def explanation(self, part: Part, kind: str, name: str) -> str:
        if name not in self.parts[kind]:
            return f"the {kind} {brief(name)}, which does not exist. {suggestion(name, [*self.parts[kind]])}"
        found = self.parts[kind][name].type
        return f"the {found} joint {brief(name)}, but needs one of the types {listed(_joint_types(part))}."


def _joint_types(part: Part) -> tuple[str, ...]:
    return _DRIVEN_JOINTS if isinstance(part, Actuator) else SCALAR_JOINTS


def _references(part: Part) -> Iterator[tuple[str, str]]:
    """The kind and the name of each."""
    found: list[tuple[str, str | None]]
    if isinstance(part, Actuator):
        found = [("joint", part.joint), ("tendon", part.tendon), ("site", part.site), ("site", part.reference_site)]
    elif isinstance(part, Tendon):
        found = [("joint", name) for name, _ in part.joints] + [("site", name) for name in part.sites]
    else:
        kind = "link" if part.type in LOOP_CLOSURES else part.type
        found = [(kind, part.first), (kind, part.second)]
    return ((kind, name) for kind, name in found if name is not None)
