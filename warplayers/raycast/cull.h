// The body of `boxes_entered` in cast_kernels.py, after ray.h: the meshes in one group of a scene that a ray may hit.

const Ray ray(origin, direction);
real entries[WIDTH];
const real* group_boxes = (const real*)boxes.data + (size_t)group * 6 * WIDTH;
return ray.enter(group_boxes, nearest, (real)farthest * (1 + ULP), entries);
