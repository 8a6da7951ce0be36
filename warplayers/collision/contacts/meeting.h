// The body of `int meeting(blocks, index, lower, upper)`. See bound_kernels.py, and slots.h for the vectors.
const auto& block = blocks.data[index];
#if defined(__CUDA_ARCH__)
int found = 0;
for (int slot = 0; slot < SIZE; ++slot) {
    bool meets = true;
    for (int axis = 0; axis < 3; ++axis)
        meets = meets && block.data[axis][slot] <= upper[axis] && block.data[3 + axis][slot] >= lower[axis];
    found |= (meets ? 1 : 0) << slot;
}
return found;
#else
using Row = decltype(+lower[0]) __attribute__((ext_vector_type(SIZE)));
using Flags = bool __attribute__((ext_vector_type(SIZE)));
auto meets = [&](int axis) {
    Row low, high;
    __builtin_memcpy(&low, block.data[axis], sizeof(Row));
    __builtin_memcpy(&high, block.data[3 + axis], sizeof(Row));
    return (low <= upper[axis]) & (high >= lower[axis]);
};
return (int)__builtin_bit_cast(unsigned _BitInt(SIZE), __builtin_convertvector(meets(0) & meets(1) & meets(2), Flags));
#endif
