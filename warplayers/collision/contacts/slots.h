// The body of `int slots_in(block, lower, upper, radius, normal, height)`. See slot_kernels.py.
// A CPU takes all SIZE slots in one vector, which Clang does not manage for the same loop written in Warp.
using Real = decltype(+radius);
#if defined(__CUDA_ARCH__)
using Row = Real;
constexpr int step = 1;
auto load = [&](int row, int first) { return block.data[row][first]; };
auto bits = [](bool flag) { return flag ? 1 : 0; };
#else
using Row = Real __attribute__((ext_vector_type(SIZE)));
using Flags = bool __attribute__((ext_vector_type(SIZE)));
constexpr int step = SIZE;
auto load = [&](int row, int) {
    Row numbers;
    __builtin_memcpy(&numbers, block.data[row], sizeof(Row));
    return numbers;
};
auto bits = [](auto flags) {
    return (int)__builtin_bit_cast(unsigned _BitInt(SIZE), __builtin_convertvector(flags, Flags));
};
#endif
// Both give their second operand if one is NaN.
auto least = [](Row a, Row b) { return a < b ? a : b; };
auto most = [](Row a, Row b) { return a > b ? a : b; };

int found = 0;
for (int first = 0; first < SIZE; first += step) {
    Row squares = {}, heights[3] = {};
    for (int axis = 0; axis < 3; ++axis) {
        Row low = load(axis, first), high = load(3 + axis, first);
        if (POINTS == 3) {
            const Row third = load(3 * (POINTS - 1) + axis, first), second = high;
            heights[0] += low * normal[axis];
            heights[1] += second * normal[axis];
            heights[2] += third * normal[axis];
            high = most(most(low, second), third);
            low = least(least(low, second), third);
        } else {
            heights[0] += (normal[axis] > 0 ? high : low) * normal[axis];
        }
        const Row gap = most(Row {}, most(low - upper[axis], lower[axis] - high));
        squares += gap * gap;
    }
    int slots = bits(squares <= radius * radius);
    slots &= bits((POINTS == 3 ? most(most(heights[0], heights[1]), heights[2]) : heights[0]) > height);
    found |= slots << first;
}
return found;
