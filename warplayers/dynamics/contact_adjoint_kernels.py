# mypy: disable-error-code="index, call-overload, misc, arg-type, no-untyped-def, operator, valid-type"
"""The contacts' part of the step's gradient. `contact_kernels.py` defines the words."""

import functools
from typing import Any

import warp as wp

from warplayers.dynamics.contact_kernels import (
    IDLE,
    SPIN_LEVER,
    contact_functions,
    contact_law,
    contact_of,
    offers,
    series_shares,
    slots_per_contact,
    smooth_speed,
)
from warplayers.dynamics.law_kernels import ONE, ZERO, last_push


@functools.cache
def contacts_adjoint_function(has_list: bool) -> Any:
    of = contact_functions(has_list)
    slot_count, pair_of, is_spin, place_of, weight_of = of.slot_count, of.pair_of, of.is_spin, of.place_of, of.weight_of
    block_count, block_of, velocity_of = of.block_count, of.block_of, of.velocity_of
    normal_of, along_normal, sliding_of = of.normal_of, of.along_normal, of.sliding_of
    push_at, contact_force, is_engaged = of.push_at, of.contact_force, of.is_engaged

    @wp.func
    def jacobian_adjoint(model: Any, inputs: Any, work: Any, back: Any, c: int, force: Any, by_end: Any, by_first: Any):
        """Takes the walk of `build_jacobian` again, and returns the gradient for the point.

        A node's column meets the force through its virtual rate, and the slot's two velocities through its own.
        """
        posed, adj, pair = work.posed, back.adj, pair_of(model, inputs, c)
        _depth, first_arm, second_arm = place_of(model, inputs, posed, c)
        first, second = int(model.pairs.first_node[pair]), int(model.pairs.second_node[pair])
        arm, other_arm = type(first_arm)(first_arm), type(first_arm)(second_arm)
        sign = wp.float64(1.0)
        by_point = type(first_arm)()
        while first != second:
            if wp.static(has_list):
                if first < second:
                    first, second, arm, other_arm, sign = second, first, other_arm, arm, -sign
            place = model.blocks.node_places[first]
            block, k = place[0], place[1]
            by_velocities = by_end * work.velocity[block][k] + by_first * work.first_velocity[block][k]
            by_column = type(arm)(sign * (by_velocities - force * work.system.x[block][k]))
            spin = posed.spin_axis[first]
            turn = wp.cross(spin, by_column)
            if not is_spin(model, c):
                by_point -= turn
                adj.position[first] += turn
                turn = wp.cross(spin, wp.cross(arm, by_column)) + wp.cross(posed.slide_axis[first], by_column)
            adj.turn[first] += turn
            arm += posed.offset[first]
            first = model.tree[first].parent
        return by_point

    @wp.func
    def contacts_adjoint(model: Any, inputs: Any, is_last: bool, seeds: Any, work: Any, back: Any, adj_inputs: Any):
        """As `rows_adjoint`."""
        state, pairs, real, dt = work.contacts, model.pairs, adj_inputs.dt, wp.float64(inputs.dt[0])
        count = slot_count(model, inputs)
        by_load = wp.float64(0.0)
        for visit in range(count):
            # A spin's slot goes before its contact's, to which it hands the gradient for their load.
            c = visit
            if wp.static(has_list):
                c = visit ^ (slots_per_contact(model) - 1)
            if work.modes[c] == IDLE:
                continue
            velocity, normal, pair = state.velocity[c], normal_of(state, c), pair_of(model, inputs, c)
            if not is_engaged(work, c, velocity, dt):
                continue
            force, resistance = contact_force(model, state, c, dt)
            moved = velocity_of(model, state, c, work.system.x)
            if is_last and seeds.shape[0] > 0:
                moved -= wp.vec3d(seeds[c])
            sliding = sliding_of(state, c, velocity)
            inverse = ONE / smooth_speed(model, sliding)
            by_grip = wp.dot(sliding_of(state, c, moved), sliding) * inverse
            by_end, by_first, by_normal = resistance * moved, wp.vec3d(), wp.vec3d()
            acceleration = velocity_of(model, state, c, work.a)
            by_dt = wp.dot(by_end, acceleration)
            by_depth = wp.float64(0.0)
            if is_spin(model, c):
                by_load = by_grip * wp.float64(wp.max(pairs.spin[pair])) / SPIN_LEVER
            else:
                stiffness = state.stiffness[c]
                push = push_at(model, state, c, velocity, dt)
                last = last_push(contact_law(model), state.depth[c], state.first_speed[c], dt)
                first, second, share = offers(pairs, pair, inputs.friction)
                by_load += by_grip * (share * first + (ONE - share) * second)
                by_friction = by_grip * stiffness * last.value
                law = pairs.friction[pair]
                adj_inputs.friction[pairs.first[pair]] += real.dtype(by_friction * share) * law[0]
                adj_inputs.friction[pairs.second[pair]] += real.dtype(by_friction * (ONE - share)) * law[2]

                by_push = -along_normal(state, c, moved)
                by_stiffness = by_push * push.value + by_load * last.value
                series, of_first, of_second = series_shares(pairs, pair, inputs.stiffness)
                by_series = by_stiffness * weight_of(model, inputs, c)
                adj_inputs.stiffness[pairs.first[pair]] += real.dtype(by_series * of_first)
                adj_inputs.stiffness[pairs.second[pair]] += real.dtype(by_series * of_second)

                by_depth = stiffness * (by_push * push.by_depth + by_load * last.by_depth)
                by_dt += stiffness * (by_push * push.by_dt + by_load * last.by_dt)
                by_first_speed = stiffness * (by_push * push.by_first_speed + by_load * last.by_speed)
                by_first = -by_first_speed * normal
                by_load = ZERO
                if wp.static(has_list):
                    adj_inputs.contacts.weight[contact_of(model, c)] += real.dtype(by_stiffness * series)
                    by_normal = -stiffness * (push.value * moved + by_push * push.by_speed * velocity)
                    by_normal -= by_first_speed * (velocity - dt * acceleration)
            adj_inputs.dt[0] += real.dtype(by_dt)
            for i in range(block_count(model, state, c)):
                back.adj_velocity[block_of(model, state, c, i)] += wp.mat33d(state.jacobian[c, i]) * (by_end + by_first)

            by_point = jacobian_adjoint(model, inputs, work, back, c, force, by_end, by_first)
            if wp.static(has_list):
                # The square of the sliding speed is `across^2 |velocity|^2 + bias * (normal . velocity)^2`.
                bias = state.along[c] * (state.along[c] + state.across[c] + state.across[c])
                rise = wp.dot(normal, velocity)
                turned = (wp.dot(normal, moved) - by_grip * inverse * rise) * velocity + rise * moved
                by_normal += (state.grip[c] * inverse * bias) * turned
                k = contact_of(model, c)
                adj_inputs.contacts.point[k] += by_point
                adj_inputs.contacts.normal[k] += type(by_point)(by_normal)
                adj_inputs.contacts.depth[k] += real.dtype(by_depth)
            else:
                node = pairs.first_node[c]
                by_point[2] = by_point[2] - real.dtype(by_depth)
                back.adj.position[node] += by_point
                back.adj.turn[node] += wp.cross(model.spheres[c].centre * work.posed.axes[node], by_point)

    return contacts_adjoint
