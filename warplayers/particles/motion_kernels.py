# mypy: disable-error-code="index, call-overload, misc, arg-type, valid-type, operator, attr-defined"
"""The second half of a substep: forces and contacts move the particles."""

import functools

import warp as wp

from warplayers.core import Op, kernel_op

# A vector shorter than a nanometre has no direction. Powers of its inverse length would overflow float32.
TINY_SQUARED = 1e-18


@functools.cache
def integrate_op(real: type, has_colliders: bool) -> Op:
    """The op that applies forces and contacts and moves the particles, for `wp.float32` or `wp.float64`."""
    vec3, vec4 = wp.types.vector(3, real), wp.types.vector(4, real)

    @wp.struct
    class Model:
        """What has no gradient."""

        pinned: wp.array[wp.bool]
        colliders: wp.array[vec4]  # Planes, as a normal and an offset, and then spheres, as a centre and a radius.
        plane_count: int
        gravity: vec3
        drag: real

    @wp.struct
    class Particles:
        x: wp.array[vec3]
        v: wp.array[vec3]
        force: wp.array[vec3]
        mass: wp.array[real]
        friction: wp.array[real]

    @wp.struct
    class State:
        x: wp.array[vec3]
        v: wp.array[vec3]

    @wp.func
    def surface(model: Model, index: int, x: vec3) -> tuple[real, vec3, real]:
        """The signed distance to a collider, its outward normal, and its curvature at that distance."""
        collider = model.colliders[index]
        head = vec3(collider[0], collider[1], collider[2])  # A plane's normal, or a sphere's centre.
        if index < model.plane_count:
            return wp.dot(head, x) - collider[3], head, real(0.0)
        outward = x - head
        squared = wp.dot(outward, outward)
        if squared <= real(TINY_SQUARED):
            return -collider[3], vec3(real(0.0), real(0.0), real(1.0)), real(0.0)
        distance = wp.sqrt(squared)
        return distance - collider[3], outward / distance, real(1.0) / distance

    @wp.func
    def normal_kick(v: vec3, gap: real, normal: vec3, dt: real) -> real:
        """The change of normal velocity that makes the substep end on the surface. Negative if none is needed."""
        if gap > real(0.0):
            return -gap / dt - wp.dot(v, normal)
        return -wp.dot(v, normal)

    @wp.func
    def collide(x: vec3, v: vec3, gap: real, normal: vec3, kick: real, friction: real) -> tuple[vec3, vec3]:
        """An inelastic impulse with Coulomb friction. A particle that is inside is moved out and gains no speed."""
        x_after = x
        v_after = v
        if gap < real(0.0):
            x_after = x - gap * normal
        if kick > real(0.0):
            slip = v - wp.dot(v, normal) * normal
            squared = wp.dot(slip, slip)
            grip = friction * kick  # The most speed that friction can take.
            braking = real(1.0)  # The share of the slip that it does take.
            if squared > grip * grip + real(TINY_SQUARED):
                braking = grip / wp.sqrt(squared)
            elif friction == real(0.0):
                braking = real(0.0)
            v_after = v + kick * normal - braking * slip
        return x_after, v_after

    @wp.func
    def collide_backward(
        v: vec3,
        gap: real,
        normal: vec3,
        curvature: real,
        friction: real,
        dt: real,
        adj_x_after: vec3,
        adj_v_after: vec3,
    ) -> tuple[vec3, vec3, real, real]:
        """The adjoint of `surface`, `normal_kick` and `collide` together: for x, v, friction and dt."""
        adj_v = adj_v_after
        adj_normal = vec3()
        adj_gap = real(0.0)
        adj_friction = real(0.0)
        adj_dt = real(0.0)
        if gap < real(0.0):
            adj_gap = -wp.dot(adj_x_after, normal)
            adj_normal = -gap * adj_x_after
        kick = normal_kick(v, gap, normal, dt)
        if kick > real(0.0):
            approach = wp.dot(v, normal)
            slip = v - approach * normal
            squared = wp.dot(slip, slip)
            grip = friction * kick
            adj_kick = wp.dot(adj_v_after, normal)
            adj_slip = -adj_v_after
            if squared > grip * grip + real(TINY_SQUARED):
                inverse = real(1.0) / wp.sqrt(squared)
                adj_grip = -wp.dot(adj_v_after, slip) * inverse
                adj_slip = -(grip * inverse) * (adj_v_after + (adj_grip * inverse) * slip)
                adj_kick += adj_grip * friction
                adj_friction = adj_grip * kick
            elif friction == real(0.0):
                adj_slip = vec3()
            adj_approach = -adj_kick - wp.dot(adj_slip, normal)
            adj_v += adj_slip + adj_approach * normal
            adj_normal += kick * adj_v_after - approach * adj_slip + adj_approach * v
            if gap > real(0.0):
                adj_gap = -adj_kick / dt
                adj_dt = adj_kick * gap / (dt * dt)
        adj_x = adj_x_after + adj_gap * normal + curvature * (adj_normal - wp.dot(adj_normal, normal) * normal)
        return adj_x, adj_v, adj_friction, adj_dt

    @wp.kernel
    def integrate(model: Model, particles: Particles, dt: real, after: State) -> None:
        i = wp.tid()
        position = particles.x[i]
        velocity = vec3()
        if not model.pinned[i]:
            acceleration = particles.force[i] * (real(1.0) / particles.mass[i]) + model.gravity
            velocity = (particles.v[i] + dt * acceleration) * (real(1.0) / (real(1.0) + dt * model.drag))
            if wp.static(has_colliders):
                for index in range(model.colliders.shape[0]):
                    gap, normal, _curvature = surface(model, index, position)
                    kick = normal_kick(velocity, gap, normal, dt)
                    position, velocity = collide(position, velocity, gap, normal, kick, particles.friction[i])
        after.x[i] = position + dt * velocity
        after.v[i] = velocity

    @wp.kernel
    def integrate_backward(
        model: Model,
        particles: Particles,
        dt: real,
        after: State,
        adj_after: State,
        adj_particles: Particles,
        adj_dt: wp.array[real],
    ) -> None:
        i = wp.tid()
        adj_position = adj_after.x[i]
        if not model.pinned[i]:
            inverse_mass = real(1.0) / particles.mass[i]
            kept = real(1.0) / (real(1.0) + dt * model.drag)
            pushed = particles.force[i] * inverse_mass
            free_velocity = (particles.v[i] + dt * (pushed + model.gravity)) * kept
            adj_velocity = adj_after.v[i] + dt * adj_position
            adj_duration = wp.dot(adj_position, after.v[i])

            if wp.static(has_colliders):
                # Contacts are undone from the last to the first. Few touch at once, so each is found by a replay.
                pending = model.colliders.shape[0]
                while pending > 0:
                    position = particles.x[i]
                    velocity = free_velocity
                    last = int(-1)
                    last_position = position
                    last_velocity = velocity
                    for index in range(pending):
                        gap, normal, _curvature = surface(model, index, position)
                        kick = normal_kick(velocity, gap, normal, dt)
                        if gap < real(0.0) or kick > real(0.0):
                            last = index
                            last_position = position
                            last_velocity = velocity
                            position, velocity = collide(position, velocity, gap, normal, kick, particles.friction[i])
                    if last >= 0:
                        gap, normal, curvature = surface(model, last, last_position)
                        adj_position, adj_velocity, by_friction, by_dt = collide_backward(
                            last_velocity, gap, normal, curvature, particles.friction[i], dt, adj_position, adj_velocity
                        )
                        adj_particles.friction[i] += by_friction
                        adj_duration += by_dt
                    pending = last

            adj_start = kept * adj_velocity
            adj_particles.v[i] += adj_start
            adj_particles.force[i] += (dt * inverse_mass) * adj_start
            adj_particles.mass[i] += -dt * inverse_mass * wp.dot(adj_start, pushed)
            wp.atomic_add(
                adj_dt, 0, adj_duration + wp.dot(adj_start, pushed + model.gravity - model.drag * free_velocity)
            )
        adj_particles.x[i] += adj_position

    return kernel_op(
        integrate,
        outputs="after",
        dim=lambda particles: particles.x.shape,
        nondiff="model",
        backward=integrate_backward,
        check_bounds=False,
    )
