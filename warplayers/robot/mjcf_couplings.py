"""Reads an MJCF file's tendons and equalities."""

from collections.abc import Iterator

from warplayers._support.transforms import NO_ROTATION, Transform, from_wxyz
from warplayers.robot.couplings import LOOP_CLOSURES, Equality, Tendon, shifted
from warplayers.robot.mjcf_file import MjcfFile, Spring, range_if


def path_of(file: MjcfFile, tendon: int) -> range:
    """Its rows among the model's wrap objects."""
    first = int(file.model.tendon_adr[tendon])
    return range(first, first + int(file.model.tendon_num[tendon]))


def wraps(file: MjcfFile, tendon: int) -> bool:
    """Whether it runs round a geom or over a pulley, which a `Tendon` cannot."""
    kinds = (file.enum_name("mjtWrap", file.model.wrap_type[row]) for row in path_of(file, tendon))
    return any(kind not in ("joint", "site") for kind in kinds)


def is_fixed(file: MjcfFile, tendon: int) -> bool:
    """Whether it is a sum of joints' values, and not a path through space."""
    return file.enum_name("mjtWrap", file.model.wrap_type[path_of(file, tendon)[0]]) == "joint"


def read_tendons(file: MjcfFile) -> Iterator[Tendon]:
    model = file.model
    for tendon in range(model.ntendon):
        if wraps(file, tendon):
            continue
        path, joints, sites = path_of(file, tendon), [], []
        if is_fixed(file, tendon):
            joints = [(file.name("joint", model.wrap_objid[row]), model.wrap_prm[row]) for row in path]
        else:
            sites = [file.site_name(model.wrap_objid[row]) for row in path]
        yield Tendon(
            file.name("tendon", tendon),
            joints=joints,
            sites=sites,
            limits=range_if(model.tendon_limited[tendon] and not file.is_disabled("limit"), model.tendon_range[tendon]),
            margin=model.tendon_margin[tendon],
            limit_stiffness=file.limit_stiffness(
                model.tendon_solref_lim[tendon], model.tendon_solimp_lim[tendon], model.tendon_invweight0[tendon]
            ),
            stiffness=file.unless_disabled("spring", model.tendon_stiffness[tendon]),
            spring_range=model.tendon_lengthspring[tendon],
            damping=max(file.tendon_damping[tendon], 0.0),
            friction=file.unless_disabled("frictionloss", max(model.tendon_frictionloss[tendon], 0.0)),
            effort_range=range_if(model.tendon_actfrclimited[tendon], model.tendon_actfrcrange[tendon]),
        )


def active_equalities(file: MjcfFile) -> Iterator[tuple[int, str, int, int]]:
    """The id and the type of each, and the ids of its two objects; -1 for none."""
    model = file.model
    if file.is_disabled("equality"):
        return
    for equality in range(model.neq):
        if model.eq_active0[equality]:
            kind = file.enum_name("mjtEq", model.eq_type[equality])
            yield equality, kind, int(model.eq_obj1id[equality]), int(model.eq_obj2id[equality])


def read_equalities(file: MjcfFile) -> Iterator[Equality]:
    for equality, kind, first, second in active_equalities(file):
        if kind in LOOP_CLOSURES:
            if closure := _loop_closure(file, equality, kind, first, second):
                yield closure
        elif kind == "joint" or (kind == "tendon" and not any(wraps(file, i) for i in (first, second) if i >= 0)):
            yield _polynomial(file, equality, kind, first, second)


def _polynomial(file: MjcfFile, equality: int, kind: str, first: int, second: int) -> Equality:
    """MuJoCo's polynomial relates the changes of the two values since `qpos0`."""
    model, name = file.model, file.name("equality", equality)
    initial = model.qpos0[model.jnt_qposadr] if kind == "joint" else model.tendon_length0
    mobilities = model.dof_invweight0[model.jnt_dofadr] if kind == "joint" else model.tendon_invweight0
    spring = _spring(file, equality, sum(mobilities[each] for each in (first, second) if each >= 0))._asdict()
    if second < 0:
        constant = initial[first] + model.eq_data[equality, 0]
        return Equality(name, kind, file.name(kind, first), coefficients=constant, **spring)
    coefficients = shifted(model.eq_data[equality, :5], -float(initial[second]), float(initial[first]))
    return Equality(name, kind, file.name(kind, first), file.name(kind, second), coefficients=coefficients, **spring)


def _spring(file: MjcfFile, equality: int, mobility: float) -> Spring:
    return file.spring_of(file.model.eq_solref[equality], file.model.eq_solimp[equality], mobility)


def _loop_closure(file: MjcfFile, equality: int, kind: str, first: int, second: int) -> Equality | None:
    """None for two sites of one body, which nothing can move."""
    model, data = file.model, file.model.eq_data[equality]
    frames: list[Transform]
    if file.enum_name("mjtObj", model.eq_objtype[equality]) == "site":
        frames = [file.site_pose(first), file.site_pose(second)]
        first, second = model.site_bodyid[first], model.site_bodyid[second]
    elif kind == "connect":
        frames = [(data[:3], NO_ROTATION), (data[3:6], NO_ROTATION)]
    else:
        frames = [(data[3:6], from_wxyz(data[6:10])), (data[:3], NO_ROTATION)]
    if first == second:
        return None
    moving, turning = model.body_invweight0[first] + model.body_invweight0[second]
    springs, torque_scale = _spring(file, equality, moving)._asdict(), data[10]
    if kind == "connect" or torque_scale == 0:
        kind, frames = "connect", [(position, NO_ROTATION) for position, _ in frames]
    else:
        # MuJoCo's error is the torque scale times half the angle.
        spring = _spring(file, equality, turning / (torque_scale / 2) ** 2)
        springs |= {"turning_stiffness": spring.stiffness, "turning_damping": spring.damping}
    return Equality(
        file.name("equality", equality),
        kind,
        file.link_name(first),
        file.link_name(second),
        first_position=frames[0][0],
        first_quaternion=frames[0][1],
        second_position=frames[1][0],
        second_quaternion=frames[1][1],
        **springs,
    )
