// One ray's tests against boxes and triangles. Warp pastes this into the body of a function whose arguments include
// `origin`, so it can declare local types only.

typedef decltype(+origin[0]) real;
constexpr bool SINGLE = sizeof(real) == 4;
constexpr real ULP = SINGLE ? 0x1p-23 : 0x1p-52;

// The tests are written once, over `lanes`: all eight slots at a time on a CPU, and one at a time on a GPU.
#if defined(__CUDA_ARCH__) || defined(WARPLAYERS_ONE_LANE)
constexpr int LANES = 1;
typedef real lanes;
struct Lanes {
    static CUDA_CALLABLE lanes magnitude(lanes a) { return wp::abs(a); }
    static CUDA_CALLABLE unsigned bits(bool flag) { return flag; }
};
#else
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
#endif

struct Ray : Lanes {
    double exact_origin[3], exact_direction[3], length;
    bool valid;
    real start[3], entry_rate[3], exit_rate[3];
    int entry_row[3], exit_row[3];
    int x, y, z;  // z is the axis along which the ray moves fastest
    real shear_x, shear_y;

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

    CUDA_CALLABLE Ray(const wp::vec_t<3, real>& from, const wp::vec_t<3, real>& along)
    {
        const real size[3] = { wp::abs(along[0]), wp::abs(along[1]), wp::abs(along[2]) };
        const int second = size[1] > size[0], third = (size[2] > size[0]) & (size[2] > size[1]);
        z = (second & ~third) | (third << 1);
        x = (1 << z) & 3;
        y = (1 << x) & 3;
        shear_x = along.c[x] / along.c[z];
        shear_y = along.c[y] / along.c[z];

        double squared = 0.0;
        for (int axis = 0; axis < 3; ++axis) {
            start[axis] = from[axis];
            exact_origin[axis] = from[axis];
            // The square of a float32 always fits a double. That of a float64 needs scaling first.
            exact_direction[axis] = SINGLE ? along[axis] : along[axis] / size[z];
            squared += exact_direction[axis] * exact_direction[axis];
        }
        length = wp::sqrt(squared);
        // Zero times a number is zero just when the number is finite.
        valid = (length > 0.0) & (0.0 * length + 0 * from[0] + 0 * from[1] + 0 * from[2] == 0.0);

        for (int axis = 0; axis < 3; ++axis) {
            const real rate = (real)length / (real)exact_direction[axis];
            // Rounding must never make the ray miss a box that it touches.
            entry_rate[axis] = rate * (1 - 4 * ULP);
            exit_rate[axis] = rate * (1 + 4 * ULP);
            const int backwards = rate < 0;
            entry_row[axis] = (axis + 3 * backwards) * WIDTH;
            exit_row[axis] = (axis + 3 - 3 * backwards) * WIDTH;
        }
    }

    // The slots of `boxes` (6, WIDTH) that the ray touches between two distances, and how far it goes to reach each.
    // A ray that runs inside a box's wall gets 0 * inf there, and ignoring that NaN counts the wall as inside.
    CUDA_CALLABLE unsigned enter(const real* boxes, real nearest, real farthest, real* entries) const
    {
        unsigned mask = 0;
        for (int slot = 0; slot < WIDTH; slot += LANES) {
            lanes entry = nearest, exit = farthest;
            for (int axis = 0; axis < 3; ++axis) {
                entry = larger((load(boxes + entry_row[axis] + slot) - start[axis]) * entry_rate[axis], entry);
                exit = smaller((load(boxes + exit_row[axis] + slot) - start[axis]) * exit_rate[axis], exit);
            }
            *(lanes*)(entries + slot) = entry;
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
                const lanes w = load(point + z * WIDTH) - start[z];
                u[corner] = load(point + x * WIDTH) - start[x] - shear_x * w;
                v[corner] = load(point + y * WIDTH) - start[y] - shear_y * w;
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
            offset[axis] = apex - exact_origin[axis];
            along[axis] = exact_direction[axis];
        }
        const wp::vec3d normal = wp::cross(first, second), moment = wp::cross(offset, along);
        const double facing = wp::dot(normal, along), sign = facing < 0.0 ? -1.0 : 1.0, area = wp::abs(facing);
        const double u = sign * wp::dot(moment, second), v = -sign * wp::dot(moment, first);

        const double span = norm1(first) * norm1(second) * length;
        const double error = 0x1p-49 * (span + (norm1(first) + norm1(second)) * norm1(offset) * length);
        const bool inside = (u >= -error) & (v >= -error) & (u + v <= area + error);
        const bool has_area = area > 0x1p-40 * span;  // neither degenerate nor seen edge-on
        return (inside & has_area) ? wp::dot(normal, offset) / facing * length : -1.0;
    }
};
