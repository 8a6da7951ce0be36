// The GPU's search: one ray through a lone mesh, or through the meshes of a scene in their order. It follows
// gpu_mesh.h, and finds the face that the CPU's search does.

// A scene's boxes come in groups of WIDTH, and a lone mesh has none.
const int group_count = world_boxes.shape[0];

// Moves on to the next mesh whose box the ray touches, if there is one.
const auto next_mesh = [&](real farthest) {
    if (group_count == 0)
        return ++tour.mesh == 0;
    int group = tour.mesh < 0 ? -1 : tour.mesh / WIDTH;
    Ray ray;
    if (!tour.meshes && group + 1 < group_count && ray.aim(*tour.origin, *tour.direction)) {
        while (!tour.meshes && ++group < group_count)
            tour.meshes = Slots::touched(ray, { tour.world_boxes, 6u * group }, nearest, farthest).mask;
    }
    if (!tour.meshes)
        return false;
    tour.mesh = group * WIDTH + Ray::pop_lowest(tour.meshes);
    return tour.mesh < tree.roots.shape[0];
};

const auto world_line = [&] {
    const Line line = { *tour.origin, *tour.direction };
    return SINGLE ? line.rescaled() : line;
};
const auto line_in_float64 = [&](int member) {
    ++float64_uses;
    return world_line().moved_in_float64(tour.positions[member], tour.rotations[member]);
};
const auto line_in = [&](int member) {
    if (group_count == 0)
        return world_line();
    Line local;
    if (SINGLE && world_line().move_in_float32(tour.positions[member], tour.rotations[member], local))
        return local;
    return line_in_float64(member);
};

// A tie goes to the lower mesh, which came first.
const auto beats_best = [&](const Hit& hit) {
    if (tour.best_mesh < 0 || Interval::around(hit.distance).high < Interval::around(tour.best.distance).low)
        return true;
    if (!SINGLE)
        return false;
    const double exact = distance_in_float64(hit.triangle, tour.line);
    return exact < distance_in_float64(tour.best.triangle, line_in_float64(tour.best_mesh));
};

while (nearest <= tour.best.distance) {
    const real farthest = tour.best_mesh < 0 ? tour.best.distance : Interval::around(tour.best.distance).high;
    if (!next_mesh(farthest))
        break;
    tour.line = line_in(tour.mesh).rescaled();
    const Hit hit = search_mesh(tour.roots[tour.mesh], farthest);
    tour.park();
    if (hit.triangle != NO_TRIANGLE && beats_best(hit)) {
        tour.best = hit;
        tour.best_mesh = tour.mesh;
    }
}

distance = tour.best.distance;
mesh = tour.best_mesh;
face = mesh < 0 ? -1 : tour.leaf_faces[tour.best.triangle];
