// The children that one ray has yet to visit on a CPU, with the nearest on top. It follows ray.h.
//
// An entry's key is that of the distance to its box. The lowest bits are given up to the slot's number, so that sorting
// keys alone also says where the children go.

struct Stack {
    enum : int {
        FLOOR = WIDTH - 1,  // with room below it, so that the top WIDTH entries can always be read at once
        CAPACITY = FLOOR + 1 + WIDTH * MAX_DEPTH,
        NOTHING = 0x7fffffff,  // what an empty stack gives: neither a node nor a leaf
    };
    int keys[CAPACITY];
    int targets[CAPACITY];  // a node's index, or the complement of a leaf's

    // The index of the top entry lives outside, where it can share a cache line with the ray.
    int clear()
    {
        for (int place = 0; place <= FLOOR; ++place)
            keys[place] = 0;
        targets[FLOOR] = NOTHING;
        return FLOOR;
    }

    typedef int words __attribute__((ext_vector_type(WIDTH), aligned(4), may_alias));
    typedef float floats __attribute__((ext_vector_type(WIDTH)));

    // Drops entries from the top that begin beyond `farthest`. A few may stay, which costs only a wasted visit.
    int prune(int top, real farthest) const
    {
        const auto is_kept = *(const words*)(keys + top - FLOOR) <= (Ray::key_of(farthest * SLACK) | (WIDTH - 1));
        const unsigned kept = __builtin_bit_cast(unsigned char, __builtin_convertvector(is_kept, flags));
        // The top entry has the highest bit, so the leading zeros are those to drop. The lowest entry always stays.
        return top - __builtin_clz((kept << 24) | (1 << 24));
    }

    // Pushes the slots of a node that the ray touches, without a branch.
    int push(int top, const Ray& ray, const real* boxes, const int* slots, real nearest, real farthest)
    {
        lanes entry = nearest, exit = farthest;
        ray.clip(boxes, entry, exit);
        const words number = { 0, 1, 2, 3, 4, 5, 6, 7 };
        words key = (__builtin_bit_cast(words, __builtin_convertvector(entry, floats)) & -WIDTH) | number;
        key = __builtin_convertvector(entry <= exit, words) ? key : (words)-1;

        // A bitonic network, into falling order. In each stage, lane i meets lane i ^ partner.
#define STAGE(partner, high_bit)                                                                                       \
    {                                                                                                                  \
        const words other = __builtin_shufflevector(key, number ^ partner);                                            \
        const words low = __builtin_elementwise_min(key, other), high = __builtin_elementwise_max(key, other);         \
        key = (number & high_bit) != 0 ? low : high;                                                                   \
    }
        STAGE(1, 1) STAGE(3, 2) STAGE(1, 1) STAGE(7, 4) STAGE(2, 2) STAGE(1, 1)
#undef STAGE

        *(words*)(keys + top + 1) = key;
        *(words*)(targets + top + 1) = __builtin_shufflevector(*(const words*)slots, key);
        return top + __builtin_popcount(Ray::bits(entry <= exit));
    }
};
