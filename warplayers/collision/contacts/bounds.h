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
        return load(bounds, row) * load(nodes, axis) + load(bounds, row + 1) * load(nodes, 3 + axis)
            + load(bounds, row + 2) * load(nodes, 6 + axis);
    };

    Row arm[3], centre[3], spin[3], half[3], spin_square = {}, half_square = {}, largest = {};
    for (int axis = 0; axis < 3; ++axis) {
        arm[axis] = turned(9, axis);
        centre[axis] = load(nodes, 9 + axis) + arm[axis];
        spin[axis] = load(nodes, 15 + axis);
        half[axis] = load(bounds, 12 + axis);
        spin_square += spin[axis] * spin[axis];
        half_square += half[axis] * half[axis];
        largest = size_of(centre[axis]) > largest ? size_of(centre[axis]) : largest;
    }
    const Row radius = load(bounds, 15), swing = dt * root_of(spin_square * half_square) + rounding * largest;

    Row extent[3], total = {};
    for (int axis = 0; axis < 3; ++axis) {
        const int next = (axis + 1) % 3, last = (axis + 2) % 3;
        const Row travel = dt * (load(nodes, 12 + axis) + spin[next] * arm[last] - spin[last] * arm[next]);
        extent[axis] = radius + swing + load(bounds, 16) + spare + size_of(travel);
        for (int own = 0; own < 3; ++own) {
            const Row part = turned(3 * own, axis);
            extent[axis] += size_of(part) * half[own];
            store(6 + 3 * own + axis, part);
        }
        total += centre[axis] + extent[axis];
        store(15 + axis, centre[axis]);
        store(18 + axis, half[axis]);
        store(22 + axis, travel);
    }
    store(21, radius);
    store(25, swing);
    const Row taint = total - total;  // Zero, or NaN if anything is not finite.
    for (int axis = 0; axis < 3; ++axis) {
        store(axis, centre[axis] - extent[axis] + taint);
        store(3 + axis, centre[axis] + extent[axis] + taint);
    }
}
