# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type, call-arg"
"""Contacts in the solver. `law_kernels.py` has their law, and `solver_structs.py` the structs.

They come in one of two ways. Where spheres, capsules and boxes meet one plane and nothing else, the plane is z = 0, and
each *slot* of the state belongs to one of the spheres that those shapes come down to. Otherwise a list brings them,
from `collision.contacts`. Each contact of a list may have a second slot, for the friction against its spin.

A slot's velocity is that of its first node's point less that of its second's, or for a spin the like of their angular
velocities. Friction acts on the *sliding* `across * velocity + along * (normal . velocity) * normal`.

Newton's method overshoots wildly on friction that sticks, as its slope is nil until the very end. So each slot also
keeps a guess of the friction's *direction*, which is improved along with the velocity. That is the primal-dual method
of Chan, Golub and Mulet. The guess changes the Hessian alone, and so not the solution.
"""

import functools
from types import SimpleNamespace
from typing import Any

import warp as wp

from warplayers.dynamics.block_kernels import block_functions
from warplayers.dynamics.law_kernels import HALF, ONE, TWO, ZERO, Law, has_touched, last_push, push_of, relative_change
from warplayers.dynamics.tree_kernels import point_velocity

IDLE, NEAR, GRIPPING = range(3)
"""A slot that the solver passes over; one that may touch by the step's end; one that has touched at its start."""

SPIN_LEVER = wp.float64(0.1)
"""A spin that friction holds creeps as a point this many metres from its axis would."""

UP = wp.vec3d(0.0, 0.0, 1.0)


@wp.func
def contact_law(model: Any) -> Law:
    return Law(wp.float64(model.width), wp.float64(model.dissipation), wp.float64(model.memory))


@wp.func
def slots_per_contact(model: Any) -> int:
    """In a list: two if any pair has friction against its spin, and else one."""
    return model.is_spin.shape[0]


@wp.func
def contact_of(model: Any, c: int) -> int:
    """The index in the list of the contact that a slot belongs to."""
    return c // slots_per_contact(model)


@wp.func
def smooth_speed(model: Any, sliding: wp.vec3d):
    return wp.sqrt(wp.length_sq(sliding) + wp.float64(model.slip) * wp.float64(model.slip))


@wp.func
def offers(pairs: Any, pair: int, friction: wp.array[Any]):
    """The coefficients of friction that a pair's two sides offer, and the share of the first in the one that holds."""
    law = pairs.friction[pair]
    first = law[0] * friction[pairs.first[pair]] + law[1]
    second = law[2] * friction[pairs.second[pair]] + law[3]
    lead = wp.float64((first - second) * law[4])
    return wp.float64(first), wp.float64(second), wp.where(lead > ZERO, ONE, wp.where(lead < ZERO, ZERO, HALF))


@wp.func
def series_shares(pairs: Any, pair: int, stiffness: wp.array[Any]):
    """Two colliders are springs in series, each twice as stiff as on the ground. Returns that, and its derivatives."""
    first, second = wp.float64(stiffness[pairs.first[pair]]), wp.float64(stiffness[pairs.second[pair]])
    share = wp.where(first + second > ZERO, second, HALF) / wp.where(first + second > ZERO, first + second, ONE)
    return TWO * first * share, TWO * share * share, TWO * (ONE - share) * (ONE - share)


@functools.cache
def contact_functions(has_list: bool) -> SimpleNamespace:
    couple = block_functions(has_list).couple

    @wp.func
    def slot_count(model: Any, inputs: Any):
        if wp.static(has_list):
            return wp.min(inputs.contacts.count[0], inputs.contacts.row.shape[0]) * slots_per_contact(model)
        else:
            return model.spheres.shape[0]

    @wp.func
    def pair_of(model: Any, inputs: Any, c: int):
        if wp.static(has_list):
            return inputs.contacts.row[contact_of(model, c)]
        else:
            return c

    @wp.func
    def is_spin(model: Any, c: int):
        if wp.static(has_list):
            return model.is_spin[c % slots_per_contact(model)]
        else:
            return False

    @wp.func
    def block_count(model: Any, state: Any, c: int):
        """Of the slot's Jacobian."""
        if wp.static(has_list):
            return state.block_count[c]
        else:
            return model.pairs.block_count[c]

    @wp.func
    def block_of(model: Any, state: Any, c: int, i: int):
        if wp.static(has_list):
            return state.blocks[c, i]
        else:
            return model.sphere_blocks[c, i]

    @wp.func
    def normal_of(state: Any, c: int):
        if wp.static(has_list):
            return state.normal[c]
        else:
            return UP

    @wp.func
    def along_normal(state: Any, c: int, vector: wp.vec3d):
        if wp.static(has_list):
            return wp.dot(state.normal[c], vector)
        else:
            return vector[2]

    @wp.func
    def sliding_of(state: Any, c: int, velocity: wp.vec3d):
        if wp.static(has_list):
            normal = state.normal[c]
            return state.across[c] * velocity + (state.along[c] * wp.dot(normal, velocity)) * normal
        else:
            return wp.vec3d(velocity[0], velocity[1], ZERO)

    @wp.func
    def velocity_of(model: Any, state: Any, c: int, rates: wp.array[wp.vec3d]):
        total = wp.vec3d()
        for i in range(block_count(model, state, c)):
            total += rates[block_of(model, state, c, i)] * wp.mat33d(state.jacobian[c, i])
        return total

    @wp.func
    def is_engaged(work: Any, c: int, velocity: wp.vec3d, dt: wp.float64):
        return work.modes[c] == GRIPPING or work.contacts.depth[c] > dt * along_normal(work.contacts, c, velocity)

    @wp.func
    def place_of(model: Any, inputs: Any, posed: Any, c: int):
        """The depth, and the arms from the two nodes' origins to the point."""
        if wp.static(has_list):
            k = contact_of(model, c)
            pair, point = inputs.contacts.row[k], inputs.contacts.point[k]
            first, second = model.pairs.first_node[pair], model.pairs.second_node[pair]
            return inputs.contacts.depth[k], point - posed.position[first], point - posed.position[second]
        else:
            sphere = model.spheres[c]
            node = model.pairs.first_node[c]
            arm = sphere.centre * posed.axes[node]
            arm[2] = arm[2] - sphere.radius
            return sphere.margin - posed.position[node][2] - arm[2], arm, arm

    @wp.func
    def column_of(posed: Any, node: int, arm: Any, spins: bool):
        """The slot's velocity for a unit of the node's."""
        if spins:
            return posed.spin_axis[node]
        return wp.cross(posed.spin_axis[node], arm) + posed.slide_axis[node]

    @wp.func
    def build_jacobian(model: Any, posed: Any, state: Any, c: int, pair: int, first_arm: Any, second_arm: Any):
        """Walks from the two nodes to where their branches meet. A row of a block is one velocity's column.

        The blocks are stored from the root on, so that examples whose contacts differ still agree on the first few.
        """
        first, second = int(model.pairs.first_node[pair]), int(model.pairs.second_node[pair])
        arm, other_arm = type(first_arm)(first_arm), type(first_arm)(second_arm)
        sign = first_arm.dtype(1.0)
        block, i, columns = int(-1), int(model.pairs.block_count[pair]), wp.outer(first_arm, first_arm)
        if wp.static(has_list):
            i = wp.where(is_spin(model, c), model.pairs.spin_block_count[pair], i)
            state.block_count[c] = i
        while first != second:
            if wp.static(has_list):
                if first < second:
                    first, second, arm, other_arm, sign = second, first, other_arm, arm, -sign
            place = model.blocks.node_places[first]
            if place[0] != block:
                if wp.static(has_list) and i == 0:
                    break
                block = place[0]
                i -= 1
                columns = type(columns)()
            column = sign * column_of(posed, first, arm, is_spin(model, c))
            for k in range(3):
                columns[k] = wp.where(place[1] == k, columns[k] + column, columns[k])
            arm += posed.offset[first]
            first = model.tree[first].parent
            if first == second or model.blocks.node_places[wp.max(first, second)][0] != block:
                state.jacobian[c, i] = columns
                if wp.static(has_list):
                    state.blocks[c, i] = block

    @wp.func
    def is_near(model: Any, inputs: Any, work: Any, c: int, depth: Any, arm: Any, margin: wp.float64):
        if wp.static(has_list):
            if not is_spin(model, c):
                return True
            return work.modes[c - 1] == GRIPPING and wp.max(model.pairs.spin[pair_of(model, inputs, c)]) > 0.0
        else:
            node, dt = model.pairs.first_node[c], wp.float64(inputs.dt[0])
            rising = wp.float64(point_velocity(work.first_twist, node, arm)[2])
            gained = dt * wp.float64(point_velocity(work.twist_change, node, arm)[2])
            touches = wp.float64(depth) > dt * (rising + gained - margin)
            return touches or has_touched(contact_law(model), wp.float64(depth), -rising, dt)

    @wp.func
    def weight_of(model: Any, inputs: Any, c: int):
        if wp.static(has_list):
            return wp.float64(inputs.contacts.weight[contact_of(model, c)])
        else:
            return ONE

    @wp.func
    def set_up_slot(
        model: Any, inputs: Any, work: Any, c: int, depth: Any, arm: Any, second_arm: Any, last_load: wp.float64
    ):
        """Returns the last step's push, which the next slot takes as `last_load` if it is this one's spin."""
        state, law, dt = work.contacts, contact_law(model), wp.float64(inputs.dt[0])
        load = wp.float64(0.0)
        pair = pair_of(model, inputs, c)
        build_jacobian(model, work.posed, state, c, pair, arm, second_arm)
        if wp.static(has_list):
            # The tree itself couples the blocks on the way from one node to the world, and a spin's are its contact's.
            if not is_spin(model, c) and wp.min(model.pairs.first_node[pair], model.pairs.second_node[pair]) > 0:
                couple(model.blocks, work.system, state.blocks, c, state.block_count[c])
            state.normal[c] = wp.vec3d(inputs.contacts.normal[contact_of(model, c)])
            state.across[c] = ONE
            state.along[c] = -ONE
        if is_spin(model, c):
            spin = wp.vec2d(model.pairs.spin[pair])
            lever = SPIN_LEVER / wp.max(spin)
            state.across[c] = lever * spin[1]
            state.along[c] = lever * (spin[0] - spin[1])
            state.grip[c] = last_load / lever
            state.stiffness[c] = ZERO
            state.depth[c] = ZERO
            state.first_speed[c] = ZERO
            work.modes[c] = GRIPPING
        else:
            speed = -along_normal(state, c, velocity_of(model, state, c, work.first_velocity))
            stiffness, _by_first, _by_second = series_shares(model.pairs, pair, inputs.stiffness)
            stiffness *= weight_of(model, inputs, c)
            load = stiffness * last_push(law, wp.float64(depth), speed, dt).value
            first, second, share = offers(model.pairs, pair, inputs.friction)
            state.grip[c] = (share * first + (ONE - share) * second) * load
            state.stiffness[c] = stiffness
            state.depth[c] = wp.float64(depth)
            state.first_speed[c] = speed
            work.modes[c] = wp.where(has_touched(law, wp.float64(depth), speed, dt), GRIPPING, NEAR)
        return load

    @wp.func
    def activate_contacts(model: Any, inputs: Any, margin: wp.float64, is_afresh: bool, work: Any):
        """As `activate_rows`. A sphere gets a slot if `margin` more speed would engage it."""
        state = work.contacts
        count = int(0)
        load = wp.float64(0.0)
        for c in range(slot_count(model, inputs)):
            if work.modes[c] == IDLE:
                depth, arm, second_arm = place_of(model, inputs, work.posed, c)
                if not is_near(model, inputs, work, c, depth, arm, margin):
                    continue
                load = set_up_slot(model, inputs, work, c, depth, arm, second_arm, load)
            elif not is_afresh:
                continue
            count += 1
            velocity = velocity_of(model, state, c, work.velocity)
            sliding = sliding_of(state, c, velocity)
            state.velocity[c] = velocity
            state.direction[c] = sliding / smooth_speed(model, sliding)
        return count

    @wp.func
    def push_at(model: Any, state: Any, c: int, velocity: wp.vec3d, dt: wp.float64):
        return push_of(contact_law(model), state.depth[c], state.first_speed[c], -along_normal(state, c, velocity), dt)

    @wp.func
    def contact_force(model: Any, state: Any, c: int, dt: wp.float64):
        """The force, and minus its Jacobian by the velocity, which is exact if the guess of the direction is."""
        velocity, normal, stiffness = state.velocity[c], normal_of(state, c), state.stiffness[c]
        push = push_at(model, state, c, velocity, dt)
        sliding = sliding_of(state, c, velocity)
        inverse = ONE / smooth_speed(model, sliding)
        drag = state.grip[c] * inverse
        pull = sliding_of(state, c, sliding) * drag
        turning = wp.outer(sliding_of(state, c, state.direction[c]), pull * (HALF * inverse))
        firmness = stiffness * push.by_speed
        if wp.static(has_list):
            across, along = state.across[c], state.along[c]
            resistance = wp.outer(normal, normal * (firmness + drag * along * (across + across + along)))
            resistance += wp.diag(wp.vec3d(drag * across * across))
        else:
            resistance = wp.diag(wp.vec3d(drag, drag, firmness))
        return normal * (stiffness * push.value) - pull, resistance - turning - wp.transpose(turning)

    @wp.func
    def linearise_contacts(model: Any, inputs: Any, is_forward: bool, is_last: bool, seeds: wp.array[Any], work: Any):
        """As `linearise_rows`."""
        state, system, dt = work.contacts, work.system, wp.float64(inputs.dt[0])
        for c in range(slot_count(model, inputs)):
            if work.modes[c] == IDLE:
                continue
            state.force[c] = wp.vec3d()
            if not is_engaged(work, c, state.velocity[c], dt):
                continue
            force, resistance = contact_force(model, state, c, dt)
            resistance *= dt
            if not is_forward:
                force = wp.vec3d()
                if is_last and seeds.shape[0] > 0:
                    force = resistance * wp.vec3d(seeds[c])
            state.force[c] = force
            for i in range(block_count(model, state, c)):
                block = block_of(model, state, c, i)
                jacobian = wp.mat33d(state.jacobian[c, i])
                system.x[block] += jacobian * force
                response = jacobian * resistance
                for j in range(i + 1):
                    column = block_of(model, state, c, j)
                    product = response * wp.transpose(wp.mat33d(state.jacobian[c, j]))
                    # Mimic joints can put a slot's blocks out of order, and repeat them.
                    if j < i and column >= block:
                        product = wp.where(column == block, product, wp.mat33d()) + wp.transpose(product)
                    system.hessian[model.blocks.sparsity.address[block, column]] += product

    @wp.func
    def measure_contacts(model: Any, inputs: Any, work: Any):
        """As `measure_rows`, over the slots that are engaged before the update or after it."""
        state, dt = work.contacts, wp.float64(inputs.dt[0])
        largest = wp.float64(-1.0)
        for c in range(slot_count(model, inputs)):
            if work.modes[c] == IDLE:
                continue
            change = dt * velocity_of(model, state, c, work.system.x)
            state.change[c] = change
            velocity = state.velocity[c]
            if is_engaged(work, c, velocity, dt) or is_engaged(work, c, velocity + change, dt):
                slip = wp.float64(model.slip)
                largest = wp.max(largest, relative_change(wp.length_sq(change), wp.length_sq(velocity), slip, dt))
        return largest

    @wp.func
    def contacts_along(model: Any, inputs: Any, length: wp.float64, work: Any):
        """As `rows_along`."""
        state, dt = work.contacts, wp.float64(inputs.dt[0])
        total = wp.vec2d()
        for c in range(slot_count(model, inputs)):
            if work.modes[c] == IDLE:
                continue
            change = state.change[c]
            velocity = state.velocity[c] + length * change
            if is_engaged(work, c, velocity, dt):
                push, rise = push_at(model, state, c, velocity, dt), along_normal(state, c, change)
                sliding, slid = sliding_of(state, c, velocity), sliding_of(state, c, change)
                inverse = ONE / smooth_speed(model, sliding)
                faster = wp.dot(sliding, slid) * inverse
                total += wp.vec2d(-push.value, push.by_speed * rise) * (state.stiffness[c] * rise)
                total += wp.vec2d(faster, (wp.length_sq(slid) - faster * faster) * inverse) * state.grip[c]
        return total

    @wp.func
    def advance_contacts(model: Any, inputs: Any, length: wp.float64, work: Any):
        state = work.contacts
        for c in range(slot_count(model, inputs)):
            if work.modes[c] == IDLE:
                continue
            velocity, change = state.velocity[c], length * state.change[c]
            state.velocity[c] = velocity + change
            if work.modes[c] == GRIPPING:
                sliding, slid = sliding_of(state, c, velocity), sliding_of(state, c, change)
                inverse = ONE / smooth_speed(model, sliding)
                guess = (sliding + slid - state.direction[c] * (wp.dot(sliding, slid) * inverse)) * inverse
                state.direction[c] = guess * (ONE / wp.sqrt(wp.max(wp.length_sq(guess), ONE)))

    return SimpleNamespace(
        # For the solver.
        activate_contacts=activate_contacts,
        linearise_contacts=linearise_contacts,
        measure_contacts=measure_contacts,
        contacts_along=contacts_along,
        advance_contacts=advance_contacts,
        # For `contact_adjoint_kernels.py`.
        slot_count=slot_count,
        pair_of=pair_of,
        is_spin=is_spin,
        place_of=place_of,
        weight_of=weight_of,
        block_count=block_count,
        block_of=block_of,
        velocity_of=velocity_of,
        normal_of=normal_of,
        along_normal=along_normal,
        sliding_of=sliding_of,
        push_at=push_at,
        contact_force=contact_force,
        is_engaged=is_engaged,
    )
