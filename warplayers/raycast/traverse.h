// The body of `closest_hit` in cast_kernels.py, after ray.h: walks one tree, nearest child first.
// A tree can reach this through `jit` as plain arrays, so nothing that they hold may lead outside them or round a loop.

const Ray ray(origin, direction);
double best = farthest;
int best_face = -1;
if (!ray.valid)
    return wp::vec2d(best, -1.0);

const unsigned node_count = children.shape[0], leaf_count = leaf_faces.shape[0];
unsigned visits_left = node_count;
real limit = (real)farthest * (1 + ULP);

struct Pending {
    real entry;
    int child;  // a node's index, or the complement of a leaf's
};
constexpr int CAPACITY = (WIDTH - 1) * MAX_DEPTH + 1;
Pending stack[CAPACITY];
int top = 0;

for (int current = root;;) {
    if ((unsigned)current < node_count) {
        if (visits_left-- == 0 || top > CAPACITY - WIDTH)
            break;
        const int* slots = children.data + (size_t)current * WIDTH;
        real entries[WIDTH];
        unsigned mask = ray.enter((const real*)boxes.data + (size_t)current * 6 * WIDTH, nearest, limit, entries);
        if (mask) {
            int slot = Ray::pop_lowest(mask);
            Pending closest = { entries[slot], slots[slot] };
            for (const int bottom = top; mask;) {
                slot = Ray::pop_lowest(mask);
                const Pending next = { entries[slot], slots[slot] };
                const bool closer = next.entry < closest.entry;
                const Pending later = { closer ? closest.entry : next.entry, closer ? closest.child : next.child };
                closest = { closer ? next.entry : closest.entry, closer ? next.child : closest.child };
                int place = top++;
                for (; place > bottom && stack[place - 1].entry < later.entry; --place)
                    stack[place] = stack[place - 1];
                stack[place] = later;
            }
            current = closest.child;
            continue;
        }
    } else if ((unsigned)~current < leaf_count) {
        const real* leaf = (const real*)corners.data + (size_t)~current * 9 * WIDTH;
        for (unsigned mask = ray.candidates(leaf); mask;) {
            const int slot = Ray::pop_lowest(mask);
            const double distance = ray.distance(leaf + slot);
            const int face = leaf_faces.data[(size_t)~current * WIDTH + slot];
            // A tie goes to the lower face, so that the result does not depend on the tree's shape.
            if (distance >= nearest && (distance < best || (distance == best && (unsigned)face < (unsigned)best_face))) {
                best = distance;
                best_face = face;
                limit = (real)distance * (1 + ULP);
            }
        }
    }
    while (top > 0 && stack[top - 1].entry > limit)
        --top;
    if (top == 0)
        break;
    current = stack[--top].child;
}
return wp::vec2d(best, (double)best_face);
