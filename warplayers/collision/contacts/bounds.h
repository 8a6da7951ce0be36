// The body of `place_block(all_bounds, nodes, dt, spare, rounding, all_placed, block)`.
// See bound_kernels.py for the rows. A CPU takes all SIZE slots in one vector, as in slots.h.
using Real = decltype(+dt);
#if defined(__CUDA_ARCH__)
using Row = Real;
constexpr int step = 1;
auto size_of = [](Row x) { return wp::abs(x); };
auto root_of = [](Row x) { return wp::sqrt(x); };
#else
using Row = Real __attribute__((ext_vector_type(SIZE)));
constexpr int step = SIZE;
auto size_of = [](Row x) { return __builtin_elementwise_abs(x); };
auto root_of = [](Row x) { return __builtin_elementwise_sqrt(x); };
#endif

// The first row of each field.
enum { BOUND_AXES = 0, BOUND_CENTRE = 9, BOUND_HALF = 12, BOUND_RADIUS = 15, BOUND_MARGIN = 16 };
enum { NODE_AXES = 0, NODE_POSITION = 9, NODE_VELOCITY = 12, NODE_SPIN = 15 };
enum { LOWER = 0, UPPER = 3, AXES = 6, CENTRE = 15, HALF = 18, RADIUS = 21, TRAVEL = 22, SWING = 25 };

const auto& bounds = all_bounds.data[block];
auto& placed = all_placed.data[block];
for (int first = 0; first < SIZE; first += step) {
    auto load = [&](const auto& rows, int row) {
        Row numbers;
        memcpy(&numbers, &rows.data[row][first], sizeof(Row));
        return numbers;
    };
    auto store = [&](int row, Row numbers) { memcpy(&placed.data[row][first], &numbers, sizeof(Row)); };
    // One coordinate, along the world's axes, of the vector that starts in this row of the bounds.
    auto turned = [&](int row, int axis) {
        const int first_row = NODE_AXES + axis;
        return load(bounds, row) * load(nodes, first_row) + load(bounds, row + 1) * load(nodes, first_row + 3)
            + load(bounds, row + 2) * load(nodes, first_row + 6);
    };

    Row arm[3], centre[3], spin[3], half[3], spin_square = {}, half_square = {}, largest = {};
    for (int axis = 0; axis < 3; ++axis) {
        arm[axis] = turned(BOUND_CENTRE, axis);
        centre[axis] = load(nodes, NODE_POSITION + axis) + arm[axis];
        spin[axis] = load(nodes, NODE_SPIN + axis);
        half[axis] = load(bounds, BOUND_HALF + axis);
        spin_square += spin[axis] * spin[axis];
        half_square += half[axis] * half[axis];
        largest = size_of(centre[axis]) > largest ? size_of(centre[axis]) : largest;
    }
    const Row radius = load(bounds, BOUND_RADIUS);
    const Row swing = dt * root_of(spin_square * half_square) + rounding * largest;

    Row extent[3], total = {};
    for (int axis = 0; axis < 3; ++axis) {
        const int next = (axis + 1) % 3, last = (axis + 2) % 3;
        const Row travel = dt * (load(nodes, NODE_VELOCITY + axis) + spin[next] * arm[last] - spin[last] * arm[next]);
        extent[axis] = radius + swing + load(bounds, BOUND_MARGIN) + spare + size_of(travel);
        for (int own = 0; own < 3; ++own) {
            const Row part = turned(BOUND_AXES + 3 * own, axis);
            extent[axis] += size_of(part) * half[own];
            store(AXES + 3 * own + axis, part);
        }
        total += centre[axis] + extent[axis];
        store(CENTRE + axis, centre[axis]);
        store(HALF + axis, half[axis]);
        store(TRAVEL + axis, travel);
    }
    store(RADIUS, radius);
    store(SWING, swing);
    const Row taint = total - total;  // Zero, or NaN if anything is not finite.
    for (int axis = 0; axis < 3; ++axis) {
        store(LOWER + axis, centre[axis] - extent[axis] + taint);
        store(UPPER + axis, centre[axis] + extent[axis] + taint);
    }
}
