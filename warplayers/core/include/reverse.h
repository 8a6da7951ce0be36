// What generated adjoints build on: copies of overwritten values, and the checkpoints of loops.
#pragma once

namespace wl {

// A copy of a variable's value, to be put back where it came from.
template <typename T> struct Saved {
    T value;
    CUDA_CALLABLE void save(const T& variable) { value = variable; }
    CUDA_CALLABLE void restore(T& variable) const { variable = value; }
};

template <typename T> struct Saved<T&> : Saved<T> { };

template <int Size, typename T> struct Saved<wp::fixedarray_t<Size, T>> {
    T items[Size];
    CUDA_CALLABLE void save(const wp::fixedarray_t<Size, T>& array)
    {
        for (int i = 0; i < Size; ++i)
            items[i] = array.storage[i];
    }
    CUDA_CALLABLE void restore(wp::fixedarray_t<Size, T>& array) const
    {
        for (int i = 0; i < Size; ++i)
            array.storage[i] = items[i];
    }
};

// All that was written to the logged arrays since can be taken back.
template <> struct Saved<Log> {
    wp::int64 mark;
    CUDA_CALLABLE void save(const Log& log) { mark = log.size; }
    CUDA_CALLABLE void restore(Log& log) const { log.rewind(mark); }
};

#if BVH_SHARED_STACK
// On CUDA a query keeps its stack outside itself.
template <typename Query> struct SavedQuery {
    Query value;
    int stack[BVH_QUERY_STACK_SIZE];
    CUDA_CALLABLE void save(const Query& query)
    {
        value = query;
        for (int i = 0; i < query.count; ++i)
            stack[i] = query.stack[i];
    }
    CUDA_CALLABLE void restore(Query& query) const
    {
        query = value;
        for (int i = 0; i < query.count; ++i)
            query.stack[i] = stack[i];
    }
};
template <> struct Saved<wp::bvh_query_t> : SavedQuery<wp::bvh_query_t> { };
template <> struct Saved<wp::mesh_query_aabb_t> : SavedQuery<wp::mesh_query_aabb_t> { };
#endif

#if WL_USES_TILES
template <typename T, typename Layout> struct Saved<wp::tile_shared_t<T, Layout, true>> {
    wp::tile_register_t<T, wp::tile_layout_register_t<typename Layout::Shape>> value;
    CUDA_CALLABLE void save(const wp::tile_shared_t<T, Layout, true>& tile)
    {
        value = tile.copy_to_register();
        WP_TILE_SYNC();
    }
    CUDA_CALLABLE void restore(wp::tile_shared_t<T, Layout, true>& tile) const
    {
        WP_TILE_SYNC();
        tile.assign(value);
    }
};

template <typename T, typename Layout> struct Saved<wp::tile_shared_t<T, Layout, false>> {
    T *data, *grad;
    CUDA_CALLABLE void save(const wp::tile_shared_t<T, Layout, false>& view)
    {
        data = view.data.ptr;
        grad = view.grad.ptr;
    }
    CUDA_CALLABLE void restore(wp::tile_shared_t<T, Layout, false>& view) const
    {
        view.data.ptr = data;
        view.grad.ptr = grad;
    }
};
#endif

// The union keeps the constructors from filling it with zeros.
template <typename T, int Count> struct Copies {
    union {
        Saved<T> at[Count];
    };
    CUDA_CALLABLE Copies() { }
};

// Says which states of a loop to save, so as to hand them back from the last trip to the first in constant memory.
//
// A loop of up to `slots` trips keeps every state. A longer one keeps some, and runs trips again to reach the others,
// on Griewank's binomial schedule: with c slots, running no trip more than r times reaches C(c + r, r) states. So 64
// slots serve 2,145 trips with r = 2 and 47,905 with r = 3.
template <int slots> struct Schedule {
    using Held = Copies<int, slots>;  // The trip whose state each slot holds.

    int target = 0;  // Counts the trips up while the loop first runs, and then down.
    int top = 0, position = 0, stop = 0;

    // Called as each trip of the first run begins. Returns the slot in which to save the state, or -1.
    CUDA_CALLABLE int record(Held& held)
    {
        const int trip = target++;
        top = trip < slots ? trip : 0;
        if (trip >= slots)
            return -1;
        held.at[trip].value = trip;
        return trip;
    }

    // Aims at the last trip that is not yet undone. Returns the slot of the nearest state before it, or -1 at the end.
    CUDA_CALLABLE int rewind(const Held& held)
    {
        if (target-- == 0)
            return -1;
        if (held.at[top].value > target)
            --top;
        position = held.at[top].value;
        if (is_early())
            plan();
        return top;
    }

    CUDA_CALLABLE bool is_early() const { return position < target; }

    // Called after a trip has run again. Returns the slot in which to save the state, or -1.
    CUDA_CALLABLE int advance(Held& held)
    {
        if (++position != stop || !is_early())
            return -1;
        held.at[++top].value = position;
        plan();
        return top;
    }

    CUDA_CALLABLE void plan()
    {
        const wp::int64 free = slots - 1 - top, states = target - position + 1;
        if (free == 0 || states <= free + 2) {
            stop = free == 0 ? target : position + 1;
            return;
        }
        // How many states r - 2, r - 1 and r repeats reach.
        wp::int64 before = 0, last = 1, reach = free + 2;
        for (int r = 2; reach < states; ++r) {
            before = last;
            last = reach;
            reach = reach * (free + 1 + r) / r;
        }
        const wp::int64 least = states - (reach - last);
        stop = position + static_cast<int>(least > before ? least : before);
    }
};

template <typename T> WL_INLINE void add_to(T& total, const T& part) { total += part; }

template <int Size, typename T>
WL_INLINE void add_to(wp::fixedarray_t<Size, T>& total, const wp::fixedarray_t<Size, T>& part)
{
    for (int i = 0; i < Size; ++i)
        total.storage[i] += part.storage[i];
}

// Makes a local array's gradient travel as its `grad`, like that of any other array.
template <int Size, typename T>
WL_INLINE void attach(wp::fixedarray_t<Size, T>& array, wp::fixedarray_t<Size, T>& adjoint)
{
    array.grad = adjoint.storage;
    adjoint.data = nullptr;
}

// The adjoint of an atomic minimum or maximum. Warp's gives each of several tied values the whole gradient.
template <typename Number, typename Scalar, typename T>
WL_INLINE void claim(int flags, T* gradient, const T& winner, const T& value, T& adj_value)
{
    for (int i = 0; i < count_of<Number, T>; ++i)
        if (numbers<Number>(value)[i] == numbers<Number>(winner)[i])
            numbers<Number>(adj_value)[i] += take<Scalar>(flags, reinterpret_cast<Number*>(gradient) + i);
}

}  // namespace wl
