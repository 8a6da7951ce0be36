// The CPU's search: a block of rays through a mesh or a scene, each to its nearest child first. It follows cpu_stack.h.
//
// One ray alone would keep a CPU waiting: each step needs the last one's result, and ends in a branch that cannot be
// predicted. So the rays take turns, one step each, and queue for the kind of step that they need next. Steps then
// overlap, and hardly branch. That is also why conditions are joined with `&` and `|` here, and added as numbers.
//
// A tree can come through `jit` as plain arrays, so nothing that they hold may lead outside them or round a loop.

struct Queue {
    int* ring;
    unsigned head, tail;

    bool is_waiting() const { return head != tail; }
    int pop() { return ring[head++ % BLOCK]; }
    void push_if(bool is_wanted, int ray)
    {
        ring[tail % BLOCK] = ray;
        tail += is_wanted;
    }
};

struct alignas(64) Walk {
    real nearest, farthest;
    int top;
    int current;  // the node or leaf that it is at
    Ray ray;  // in the frame of `mesh`
    unsigned triangles;  // the slots of the current leaf that are still to be tested
    int mesh;
    double best;
    wp::uint64 best_place;  // the mesh, then the face: a tie goes to the lower, whatever the tree's shape
};

// A ray's progress through the meshes of a scene, whose boxes come in groups of WIDTH.
struct Tour {
    Ray ray;
    int next_group;
    unsigned meshes;
};

Walk walks[BLOCK];
Stack stacks[BLOCK];
Tour tours[BLOCK];
int queued[3][BLOCK];
Queue at_node = { queued[0] }, at_leaf = { queued[1] }, at_triangle = { queued[2] };

const unsigned node_count = tree.children.shape[0], leaf_count = tree.leaf_faces.shape[0];
const int group_count = world_boxes.shape[0];
const auto of_ray = [&](const auto& array, int i) { return array.data[array.shape[0] == 1 ? 0 : first + i]; };
const auto corners_of = [&](int child) { return (const real*)tree.corner_bits.data + (size_t)~child * 9 * WIDTH; };

// Sends a ray on to `child`, unless it is not to move.
const auto visit = [&](int i, int child, bool moves) {
    at_node.push_if(moves & ((unsigned)child < node_count), i);
    at_leaf.push_if(moves & ((unsigned)~child < leaf_count), i);
};

const auto begin = [&](int i, int mesh, const vec3& origin, const vec3& direction) {
    Walk& walk = walks[i];
    const bool is_valid = walk.ray.aim(origin, direction) & (walk.nearest <= walk.farthest);
    walk.mesh = mesh, walk.top = stacks[i].clear(), walk.current = tree.roots.data[mesh];
    visit(i, walk.current, is_valid);
};

// Returns false once the ray has been to every mesh whose box it touches.
const auto begin_next_mesh = [&](int i) {
    Tour& tour = tours[i];
    while (!tour.meshes && tour.next_group < group_count) {
        const real* group = (const real*)world_boxes.data + (size_t)tour.next_group++ * 6 * WIDTH;
        lanes entry = walks[i].nearest, exit = walks[i].farthest;
        tour.ray.clip(group, entry, exit);
        tour.meshes = Ray::bits(entry <= exit);
    }
    if (!tour.meshes)
        return false;
    const int mesh = wp::min((tour.next_group - 1) * WIDTH + Ray::pop_lowest(tour.meshes), tree.roots.shape[0] - 1);
    const wp::mat33d rotation(frames.rotations.data[mesh]);
    const wp::vec3d origin = wp::vec3d(of_ray(rays.origins, i)) - wp::vec3d(frames.positions.data[mesh]);
    const wp::vec3d direction(of_ray(rays.directions, i));
    begin(i, mesh, vec3(wp::mul(origin, rotation)), vec3(wp::mul(direction, rotation)));
    return true;
};

// Queues a ray for the next triangle of its leaf, or else for the top of its stack.
const auto leave_leaf = [&](int i) {
    Walk& walk = walks[i];
    const bool stays = walk.triangles != 0;
    const int top = stacks[i].prune(walk.top, walk.farthest), child = stacks[i].targets[top];
    walk.top = top - !stays, walk.current = stays ? walk.current : child;
    at_triangle.push_if(stays, i);
    visit(i, child, !stays);
};

for (int i = 0; i < count; ++i) {
    Walk& walk = walks[i];
    walk.nearest = of_ray(rays.near, i) <= 0 ? 0 : of_ray(rays.near, i);  // only positive keys sort, and -0 is not one
    walk.best = walk.farthest = of_ray(rays.far, i);
    walk.best_place = ~(wp::uint64)0;
    if (group_count == 0) {
        begin(i, 0, of_ray(rays.origins, i), of_ray(rays.directions, i));
    } else {
        const bool is_valid = tours[i].ray.aim(of_ray(rays.origins, i), of_ray(rays.directions, i));
        tours[i].next_group = is_valid ? 0 : group_count;
        tours[i].meshes = 0;
    }
}

for (bool is_touring = true; is_touring;) {
    is_touring = false;
    for (int i = 0; i < count && group_count > 0; ++i)
        is_touring |= begin_next_mesh(i);

    wp::int64 visits_left = (wp::int64)count * node_count;
    while (at_node.is_waiting() | at_leaf.is_waiting() | at_triangle.is_waiting()) {
        while (at_node.is_waiting()) {
            const int i = at_node.pop();
            Walk& walk = walks[i];
            if (--visits_left < 0 || walk.top >= Stack::CAPACITY - WIDTH)
                continue;
            const size_t node = (unsigned)walk.current;
            const real* node_boxes = (const real*)tree.box_bits.data + node * 6 * WIDTH;
            const int* slots = (const int*)tree.children.data + node * WIDTH;
            const int top = stacks[i].push(walk.top, walk.ray, node_boxes, slots, walk.nearest, walk.farthest);
            const int child = stacks[i].targets[top];
            walk.top = top - 1, walk.current = child;
            visit(i, child, true);
        }
        while (at_leaf.is_waiting()) {
            const int i = at_leaf.pop();
            walks[i].triangles = walks[i].ray.candidates(corners_of(walks[i].current));
            leave_leaf(i);
        }
        while (at_triangle.is_waiting()) {
            const int i = at_triangle.pop();
            Walk& walk = walks[i];
            const int slot = Ray::pop_lowest(walk.triangles);
            const double distance = Ray::distance(corners_of(walk.current) + slot, walk.ray.start, walk.ray.direction);
            const unsigned face = tree.leaf_faces.data[(size_t)~walk.current * WIDTH + slot];
            const wp::uint64 place = ((wp::uint64)walk.mesh << 32) | face;
            const bool is_nearer = (distance < walk.best) | ((distance == walk.best) & (place < walk.best_place));
            if (is_nearer & (distance >= walk.nearest)) {
                walk.farthest = walk.best = distance;
                walk.best_place = place;
            }
            leave_leaf(i);
        }
    }
}

wp::mat_t<BLOCK, 3, double> found;
for (int i = 0; i < count; ++i) {
    found.data[i][0] = walks[i].best;
    found.data[i][1] = (int)walks[i].best_place;
    found.data[i][2] = (int)(walks[i].best_place >> 32);
}
return found;
