// The body of `split_triangles` in tree_kernels.py: a top-down build of a tree with eight children to a node, by the
// surface area heuristic over binned centres. It runs on the host only.
//
// It permutes `items`, one row to a triangle, so that every subtree owns a run of rows. For each slot of each node it
// writes that run to `spans`, and to `children` the child node, which stays 0 for a leaf. It returns the node count.

#if defined(__CUDA_ARCH__)
return 0;
#else
constexpr int BINS = 16;
// Below this depth runs are cut in halves, which takes 2^31 triangles down to leaves in ten levels. So the depth is
// bounded, and with it the traversal's stack and the number of passes over any triangle.
constexpr int HEURISTIC_DEPTH = MAX_DEPTH - 10;

typedef float point __attribute__((ext_vector_type(4), aligned(4), may_alias));
typedef int cell __attribute__((ext_vector_type(4)));

struct Box {
    point lower, upper;

    static Box empty() { return { (point)__builtin_inff(), (point)-__builtin_inff() }; }
    void grow(const Box& other)
    {
        lower = other.lower < lower ? other.lower : lower;
        upper = other.upper > upper ? other.upper : upper;
    }
    point centre() const { return lower + upper; }  // doubled, which changes no comparison
    float area() const
    {
        const point size = upper - lower;
        return size.x * size.y + size.y * size.z + size.z * size.x;
    }
};

struct Run {
    int begin, end;
    Box bounds, centres;

    int count() const { return end - begin; }
    void add(const Box& item)
    {
        bounds.grow(item);
        centres.grow({ item.centre(), item.centre() });
    }
};

Box* const item = (Box*)items.data;
int* const face = order.data;
const int face_count = faces.shape[0];

for (int i = 0; i < face_count; ++i) {
    Box box = Box::empty();
    for (int corner = 0; corner < 3; ++corner) {
        const wp::vec3 vertex = vertices.data[faces.data[i][corner]];
        const point at = { vertex[0], vertex[1], vertex[2], 0.0f };
        box.grow({ at, at });
    }
    item[i] = box;
    face[i] = i;
}

const auto measure = [&](int begin, int end) {
    Run run = { begin, end, Box::empty(), Box::empty() };
    for (int i = begin; i < end; ++i)
        run.add(item[i]);
    return run;
};

// Sorts a run into two sides by the cheapest plane, and returns where the second begins: 0 if no plane parts them.
const auto partition = [&](const Run& run) {
    const point extent = run.centres.upper - run.centres.lower;
    const point scale = extent > 1e-30f ? (BINS * 0.999f) / extent : (point)0.0f;
    const auto bin_of = [&](const Box& box) {
        return __builtin_convertvector((box.centre() - run.centres.lower) * scale, cell) & (BINS - 1);
    };

    Box bounds[3][BINS];
    int counts[3][BINS] = {};
    for (auto& row : bounds)
        for (Box& box : row)
            box = Box::empty();
    for (int i = run.begin; i < run.end; ++i) {
        const Box box = item[i];
        const cell bin = bin_of(box);
        for (int axis = 0; axis < 3; ++axis) {
            bounds[axis][bin[axis]].grow(box);
            ++counts[axis][bin[axis]];
        }
    }

    // A leaf is tested whole, so triangles are charged by the leaf.
    const auto cost_of = [](const Box& box, int count) { return box.area() * ((count + WIDTH - 1) / WIDTH); };
    float best_cost = __builtin_inff();
    int best_axis = -1, best_bin = 0;
    for (int axis = 0; axis < 3; ++axis) {
        float above[BINS];
        Box box = Box::empty();
        for (int bin = BINS - 1, count = 0; bin > 0; --bin) {
            box.grow(bounds[axis][bin]);
            count += counts[axis][bin];
            above[bin] = cost_of(box, count);
        }
        box = Box::empty();
        for (int bin = 1, count = 0; bin < BINS; ++bin) {
            box.grow(bounds[axis][bin - 1]);
            count += counts[axis][bin - 1];
            const float cost = cost_of(box, count) + above[bin];
            if ((count > 0) & (count < run.count()) & (cost < best_cost)) {
                best_cost = cost;
                best_axis = axis;
                best_bin = bin;
            }
        }
    }
    if (best_axis < 0)
        return 0;

    // Every item is swapped, wanted or not: a branch here would be mispredicted half of the time.
    int middle = run.begin;
    for (int i = run.begin; i < run.end; ++i) {
        const Box box = item[i];
        const int index = face[i];
        item[i] = item[middle], face[i] = face[middle];
        item[middle] = box, face[middle] = index;
        middle += bin_of(box)[best_axis] < best_bin;
    }
    return middle < run.end ? middle : 0;
};

struct Task {
    Run run;
    int node, depth;
};
Task stack[(WIDTH - 1) * MAX_DEPTH + 1];
int top = 0, node_count = 1;
stack[top++] = { measure(0, face_count), 0, 0 };

while (top > 0) {
    const Task task = stack[--top];
    const bool heuristic = task.depth < HEURISTIC_DEPTH;
    Run runs[WIDTH] = { task.run };
    int used = 1;
    for (; used < WIDTH; ++used) {
        int widest = -1;
        for (int slot = 0; slot < used; ++slot) {
            const Run& run = runs[slot];
            if (run.count() <= WIDTH)
                continue;
            if (widest < 0) {
                widest = slot;
                continue;
            }
            const float lead = heuristic ? run.bounds.area() - runs[widest].bounds.area() : 0.0f;
            if (lead > 0.0f || (lead == 0.0f && run.count() > runs[widest].count()))
                widest = slot;
        }
        if (widest < 0)
            break;
        const Run run = runs[widest];
        int middle = heuristic ? partition(run) : 0;
        if (middle <= run.begin)
            middle = run.begin + (run.count() + WIDTH - 1) / WIDTH / 2 * WIDTH;
        runs[widest] = measure(run.begin, middle);
        runs[used] = measure(middle, run.end);
    }
    for (int slot = 0; slot < used; ++slot) {
        const size_t place = (size_t)task.node * WIDTH + slot;
        spans.data[place] = wp::vec2i(runs[slot].begin, runs[slot].end);
        if (runs[slot].count() > WIDTH) {
            children.data[place] = node_count;
            stack[top++] = { runs[slot], node_count++, task.depth + 1 };
        }
    }
}
return node_count;
#endif
