// One ray's tests against boxes and triangles, which both forms of the search share. They are written over `lanes`,
// so this follows cpu_lanes.h or gpu_lanes.h.

struct Ray : Lanes {
    real start[3], rate[3];  // rate is the distance along the ray for each metre along an axis
    int entry_row[3];  // where a node keeps the walls that face the ray
    // The axes, turned so that the ray moves fastest along the last.
    int turned_row[3];
    real turned_start[3], shear[2];
    vec3 direction;

    static CUDA_CALLABLE double norm1(const wp::vec3d& v) { return wp::abs(v[0]) + wp::abs(v[1]) + wp::abs(v[2]); }

    // A distance as the bits of a float, which sort as integers do. The sign goes: a ray that starts on a surface hits
    // it at -0, whose bits would sort below all others.
    static CUDA_CALLABLE int key_of(real distance) { return wp::cast<int>((float)distance) & 0x7fffffff; }

    static CUDA_CALLABLE int pop_lowest(unsigned& mask)
    {
#if defined(__CUDA_ARCH__)
        const int slot = __ffs(mask) - 1;
#else
        const int slot = __builtin_ctz(mask);
#endif
        mask &= mask - 1;
        return slot;
    }

    // Returns false for a zero or non-finite ray.
    CUDA_CALLABLE bool aim(const vec3& from, const vec3& along)
    {
        const real size[3] = { wp::abs(along[0]), wp::abs(along[1]), wp::abs(along[2]) };
        const int second = size[1] > size[0], third = (size[2] > size[0]) & (size[2] > size[1]);
        // Without a branch: z is the axis of the largest size, and x and y are the next two in turn.
        const int z = (second & ~third) | (third << 1), x = (1 << z) & 3, y = (1 << x) & 3;
        const int turned[3] = { x, y, z };
        shear[0] = component(along, x) / component(along, z);
        shear[1] = component(along, y) / component(along, z);

        const vec3 scaled = along / wp::abs(component(along, z));  // whose square cannot overflow
        const real length = wp::length(scaled);
        direction = SINGLE ? along : scaled;
        for (int axis = 0; axis < 3; ++axis) {
            start[axis] = from[axis];
            rate[axis] = length / scaled[axis];
            entry_row[axis] = (rate[axis] < 0) * 3 * WIDTH;
            turned_row[axis] = turned[axis] * WIDTH;
            turned_start[axis] = component(from, turned[axis]);
        }
        // Zero times a number is zero just when the number is finite.
        return 0 * length + 0 * from[0] + 0 * from[1] + 0 * from[2] == 0;
    }

    // Where the ray enters and leaves the boxes from `slot` on, of (6, WIDTH). It touches those that it enters first.
    // A ray that runs inside a box's wall gets 0 * inf there, and ignoring that NaN counts the wall as inside.
    CUDA_CALLABLE void clip(rows slot, lanes& entry, lanes& exit) const
    {
        for (int axis = 0; axis < 3; ++axis) {
            const real* facing = advanced(slot, entry_row[axis]);
            const real* behind = advanced(slot, entry_row[axis] ^ (3 * WIDTH));  // the other of the two
            entry = larger((load(facing + axis * WIDTH) - start[axis]) * rate[axis], entry);
            exit = smaller((load(behind + axis * WIDTH) - start[axis]) * rate[axis], exit);
        }
        exit = exit * SLACK;
    }

    // The slots of `corners` (9, WIDTH) whose triangle the ray's line may cross. Seen along the ray, a triangle is
    // ruled out only if two of its edges have the ray on opposite sides by more than any rounding error. That bound
    // holds whether or not the compiler fuses products into sums, which a test of exact signs would not survive.
    CUDA_CALLABLE unsigned candidates(rows corners) const
    {
        unsigned mask = 0;
#pragma unroll 1  // Unrolled, it would hold all 72 coordinates in a GPU's registers at once.
        for (int slot = 0; slot < WIDTH; slot += LANES) {
            lanes u[3], v[3], across = 0, depth = 0;
            for (int corner = 0; corner < 3; ++corner) {
                const auto turned = [&](int axis) {
                    return load(advanced(corners + slot, turned_row[axis]) + 3 * corner * WIDTH) - turned_start[axis];
                };
                const lanes w = turned(2);
                u[corner] = turned(0) - w * shear[0];
                v[corner] = turned(1) - w * shear[1];
                const lanes offset = larger(magnitude(u[corner]), magnitude(v[corner]));
                across = corner ? larger(offset, across) : offset;
                depth = corner ? larger(magnitude(w), depth) : magnitude(w);
            }
            const lanes a = u[1] * v[2] - v[1] * u[2], b = u[2] * v[0] - v[2] * u[0], c = u[0] * v[1] - v[0] * u[1];
            const lanes reach = across + depth;
            const lanes error = (reach * (across + reach * (10 * ULP))) * (10 * ULP) + (real)1e-36;
            const auto outside = (smaller(a, smaller(b, c)) < -error) & (larger(a, larger(b, c)) > error);
            mask |= bits(~outside & (depth == depth)) << slot;  // empty slots hold NaN
        }
        return mask;
    }

    // The distance to the triangle in one slot, or -1, in double precision. The edges are widened by their rounding
    // error, so a ray cannot slip between two triangles.
    static CUDA_CALLABLE double distance(const real* corners, const real* start, const vec3& direction)
    {
        wp::vec3d first, second, offset, along;
        for (int axis = 0; axis < 3; ++axis) {
            const double apex = corners[axis * WIDTH];
            first[axis] = corners[(3 + axis) * WIDTH] - apex;
            second[axis] = corners[(6 + axis) * WIDTH] - apex;
            offset[axis] = apex - start[axis];
            along[axis] = direction[axis];
        }
        const wp::vec3d normal = wp::cross(first, second), moment = wp::cross(offset, along);
        const double facing = wp::dot(normal, along), area = wp::abs(facing), length = wp::length(along);
        const double sign = facing < 0.0 ? -1.0 : 1.0;
        const double u = sign * wp::dot(moment, second), v = -sign * wp::dot(moment, first);

        const double span = norm1(first) * norm1(second) * length;
        const double error = 0x1p-49 * (span + (norm1(first) + norm1(second)) * norm1(offset) * length);
        const bool inside = (u >= -error) & (v >= -error) & (u + v <= area + error);
        const bool has_area = area > 0x1p-40 * span;  // neither degenerate nor seen edge-on
        return (inside & has_area) ? wp::dot(normal, offset) / facing * length : -1.0;
    }
};
