// One ray's tests against boxes and triangles. Warp pastes this and the headers that follow it into the body of
// `first_hits` in cast_kernels.py, so they can declare local types only.

typedef decltype(+near.data[0]) real;
typedef wp::vec_t<3, real> vec3;
constexpr bool SINGLE = sizeof(real) == 4;
constexpr real ULP = SINGLE ? 0x1p-23 : 0x1p-52;
// Rounding must never make a ray miss a box that it touches, so the far end of every interval is stretched by this.
constexpr real SLACK = 1 + 8 * ULP;

// The tests are written once, over `lanes`: all eight slots at a time on a CPU, and one at a time on a GPU.
#if VECTORISED
constexpr int LANES = WIDTH;
typedef real lanes __attribute__((ext_vector_type(WIDTH), aligned(sizeof(real)), may_alias));
typedef bool flags __attribute__((ext_vector_type(WIDTH)));
struct Lanes {
    static lanes magnitude(const lanes& a) { return __builtin_elementwise_abs(a); }
    static unsigned bits(const decltype(lanes() < lanes())& mask)
    {
        return __builtin_bit_cast(unsigned char, __builtin_convertvector(mask, flags));
    }
};
#else
constexpr int LANES = 1;
typedef real lanes;
struct Lanes {
    static CUDA_CALLABLE lanes magnitude(lanes a) { return wp::abs(a); }
    static CUDA_CALLABLE unsigned bits(bool flag) { return flag; }
};
#endif

struct Ray : Lanes {
    real start[3], rate[3];  // rate is the distance along the ray for each metre along an axis
    int entry_row[3];  // where a node keeps the walls that face the ray
    // The axes, turned so that the ray moves fastest along the last.
    int turned_row[3];
    real turned_start[3], shear[2];
    vec3 direction;

    static CUDA_CALLABLE lanes load(const real* address) { return *(const lanes*)address; }
    // Both give `b` when `a` is NaN.
    static CUDA_CALLABLE lanes larger(const lanes& a, const lanes& b) { return a > b ? a : b; }
    static CUDA_CALLABLE lanes smaller(const lanes& a, const lanes& b) { return a < b ? a : b; }
    static CUDA_CALLABLE double norm1(const wp::vec3d& v) { return wp::abs(v[0]) + wp::abs(v[1]) + wp::abs(v[2]); }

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
        const int z = (second & ~third) | (third << 1), x = (1 << z) & 3, y = (1 << x) & 3;
        const int turned[3] = { x, y, z };
        shear[0] = along.c[x] / along.c[z];
        shear[1] = along.c[y] / along.c[z];

        const vec3 scaled = along / wp::abs(along.c[z]);  // whose square cannot overflow
        const real length = wp::length(scaled);
        direction = SINGLE ? along : scaled;
        for (int axis = 0; axis < 3; ++axis) {
            start[axis] = from[axis];
            rate[axis] = length / scaled[axis];
            entry_row[axis] = (rate[axis] < 0) * 3 * WIDTH;
            turned_row[axis] = turned[axis] * WIDTH;
            turned_start[axis] = from.c[turned[axis]];
        }
        // Zero times a number is zero just when the number is finite.
        return 0 * length + 0 * from[0] + 0 * from[1] + 0 * from[2] == 0;
    }

    // Where the ray enters and leaves the boxes from `slot` on, of (6, WIDTH). It touches those that it enters first.
    // A ray that runs inside a box's wall gets 0 * inf there, and ignoring that NaN counts the wall as inside.
    CUDA_CALLABLE void clip(const real* slot, lanes& entry, lanes& exit) const
    {
        for (int axis = 0; axis < 3; ++axis) {
            const real* walls = slot + axis * WIDTH;
            const size_t facing = (unsigned)entry_row[axis];
            entry = larger((load(walls + facing) - start[axis]) * rate[axis], entry);
            exit = smaller((load(walls + (facing ^ 3 * WIDTH)) - start[axis]) * rate[axis], exit);
        }
        exit *= SLACK;
    }

    // One bit for each of `boxes` that the ray touches between two distances.
    CUDA_CALLABLE unsigned touched(const real* boxes, real nearest, real farthest) const
    {
        unsigned mask = 0;
        for (int slot = 0; slot < WIDTH; slot += LANES) {
            lanes entry = nearest, exit = farthest;
            clip(boxes + slot, entry, exit);
            mask |= bits(entry <= exit) << slot;
        }
        return mask;
    }

    // The slots of `corners` (9, WIDTH) whose triangle the ray's line may cross. Seen along the ray, a triangle is
    // ruled out only if two of its edges have the ray on opposite sides by more than any rounding error. That bound
    // holds whether or not the compiler fuses products into sums, which a test of exact signs would not survive.
    CUDA_CALLABLE unsigned candidates(const real* corners) const
    {
        unsigned mask = 0;
        for (int slot = 0; slot < WIDTH; slot += LANES) {
            lanes u[3], v[3], across = 0, depth = 0;
            for (int corner = 0; corner < 3; ++corner) {
                const real* point = corners + 3 * corner * WIDTH + slot;
                const lanes w = load(point + turned_row[2]) - turned_start[2];
                u[corner] = load(point + turned_row[0]) - turned_start[0] - shear[0] * w;
                v[corner] = load(point + turned_row[1]) - turned_start[1] - shear[1] * w;
                const lanes offset = larger(magnitude(u[corner]), magnitude(v[corner]));
                across = corner ? larger(offset, across) : offset;
                depth = corner ? larger(magnitude(w), depth) : magnitude(w);
            }
            const lanes a = u[1] * v[2] - v[1] * u[2], b = u[2] * v[0] - v[2] * u[0], c = u[0] * v[1] - v[0] * u[1];
            const lanes reach = across + depth;
            const lanes error = (reach * (across + 10 * ULP * reach)) * (10 * ULP) + (real)1e-36;
            const auto outside = (smaller(a, smaller(b, c)) < -error) & (larger(a, larger(b, c)) > error);
            mask |= bits((outside == 0) & (depth == depth)) << slot;  // empty slots hold NaN
        }
        return mask;
    }

    // The distance to the triangle in one slot, or -1, in double precision. The edges are widened by their rounding
    // error, so a ray cannot slip between two triangles.
    CUDA_CALLABLE double distance(const real* corners) const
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
