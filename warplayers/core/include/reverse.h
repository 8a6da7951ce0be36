// What generated adjoints build on: copies of overwritten values, checkpoints of loops, and rules that Warp lacks.
#ifndef WL_REVERSE
#define WL_REVERSE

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

#if defined(WL_USES_TILES)
template <typename T, typename Layout> struct Saved<wp::tile_shared_t<T, Layout, true>> {
    wp::tile_register_t<T, wp::tile_layout_register_t<typename Layout::Shape>> value;
    CUDA_CALLABLE void save(const wp::tile_shared_t<T, Layout, true>& tile) { value = tile.copy_to_register(); }
    CUDA_CALLABLE void restore(wp::tile_shared_t<T, Layout, true>& tile) const { tile.assign(value); }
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

// Hands back the states in which a loop began its trips, from the last trip to the first, in constant memory.
//
// A loop of up to `slots` trips keeps every state. A longer one keeps some, and runs trips again to reach the others,
// on Griewank's binomial schedule: with c slots, running no trip more than r times reaches C(c + r, r) states. So 64
// slots serve 2,145 trips with r = 2 and 47,905 with r = 3.
template <typename State> struct Checkpoints {
    static constexpr int slots = sizeof(State) <= 64 ? 64 : sizeof(State) <= 256 ? 32 : sizeof(State) <= 8192 ? 16 : 4;

    // Apart from the counters below, so that those can live in registers.
    struct Room {
        union {
            State states[slots];
        };
        int trips[slots];
        CUDA_CALLABLE Room() { }
    };

    Room& room;
    int target = 0;  // Counts the trips up while the loop first runs, and then down.
    int top = 0, position = 0, stop = 0;

    // Called as each trip of the first run begins. Returns where to save the state, if anywhere.
    CUDA_CALLABLE State* record()
    {
        const int trip = target++;
        top = trip < slots ? trip : 0;
        if (trip >= slots)
            return nullptr;
        room.trips[trip] = trip;
        return &room.states[trip];
    }

    // Aims at the last trip that is not yet undone. Returns the nearest state before it, or null at the end.
    CUDA_CALLABLE const State* rewind()
    {
        if (target-- == 0)
            return nullptr;
        top -= room.trips[top] > target;
        position = room.trips[top];
        if (is_early())
            plan();
        return &room.states[top];
    }

    CUDA_CALLABLE bool is_early() const { return position < target; }

    // Called after a trip has run again. Returns where to save the state, if anywhere.
    CUDA_CALLABLE State* advance()
    {
        if (++position != stop || !is_early())
            return nullptr;
        room.trips[++top] = position;
        plan();
        return &room.states[top];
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

// A thread's copy of an element of a result. The adjoint repeats the thread's writes in it, and never in the array.
template <typename T, bool StartsAtZero> struct Element {
    const T* address = nullptr;
    T value = {};

    CUDA_CALLABLE void store(const T* element, const T& stored)
    {
        address = element;
        value = stored;
    }

    CUDA_CALLABLE T& open(const T* element)
    {
        if (address != element)
            store(element, StartsAtZero ? T {} : *element);
        return value;
    }

    template <typename Part> CUDA_CALLABLE Part& part(const T* element, const Part* within)
    {
        const auto offset = reinterpret_cast<const char*>(within) - reinterpret_cast<const char*>(element);
        return *reinterpret_cast<Part*>(reinterpret_cast<char*>(&open(element)) + offset);
    }

    template <typename Part> CUDA_CALLABLE Part load(const T* element, const Part* within) const
    {
        Element copy = *this;
        return copy.part(element, within);
    }
};

template <typename T> WL_INLINE void clear(T& adjoint) { adjoint = T {}; }

WL_INLINE void clear(wp::tuple_t<>&) { }

template <typename Head, typename... Tail> WL_INLINE void clear(wp::tuple_t<Head, Tail...>& adjoint)
{
    clear(adjoint.head);
    clear(adjoint.tail);
}

template <int Size, typename T> WL_INLINE void clear(wp::fixedarray_t<Size, T>& adjoint)
{
    for (int i = 0; i < Size; ++i)
        adjoint.storage[i] = T {};
}

template <int Index, typename Tuple> WL_INLINE auto& item(Tuple& tuple)
{
    if constexpr (Index == 0)
        return tuple.head;
    else
        return item<Index - 1>(tuple.tail);
}

// Warp's `+=` on arrays and on tuples of structs drops both operands.
template <typename T> WL_INLINE void add_to(T& total, const T& part) { total += part; }

WL_INLINE void add_to(wp::tuple_t<>&, const wp::tuple_t<>&) { }

template <typename... Items> WL_INLINE void add_to(wp::tuple_t<Items...>& total, const wp::tuple_t<Items...>& part)
{
    add_to(total.head, part.head);
    add_to(total.tail, part.tail);
}

template <int Size, typename T>
WL_INLINE void add_to(wp::fixedarray_t<Size, T>& total, const wp::fixedarray_t<Size, T>& part)
{
    for (int i = 0; i < Size; ++i)
        total.storage[i] += part.storage[i];
}

// Adds to a gradient that may be shared between threads, or be on the stack, where CUDA has no atomics.
template <typename T> WL_INLINE void add_at(T* total, const T& part)
{
#if defined(__CUDA_ARCH__)
    if (__isGlobal(total)) {
        using wp::adj_atomic_add;
        return adj_atomic_add(total, part);
    }
#endif
    *total += part;
}

// Makes a local array's gradient travel as its `grad`, like that of any other array.
template <int Size, typename T>
WL_INLINE void attach(wp::fixedarray_t<Size, T>& array, wp::fixedarray_t<Size, T>& adjoint)
{
    array.grad = adjoint.storage;
    adjoint.data = nullptr;
}

// a % b is a - n * b, for a whole n.
template <typename T> WL_INLINE void adj_mod(const T& a, const T& b, T& adj_a, T& adj_b, const T& adj_result)
{
    adj_a += adj_result;
    adj_b = adj_b - wp::round((a - wp::mod(a, b)) / b) * adj_result;
}

template <unsigned Length, typename T>
WL_INLINE void adj_mod(
    const wp::vec_t<Length, T>& a,
    const wp::vec_t<Length, T>& b,
    wp::vec_t<Length, T>& adj_a,
    wp::vec_t<Length, T>& adj_b,
    const wp::vec_t<Length, T>& adj_result)
{
    for (unsigned i = 0; i < Length; ++i)
        wl::adj_mod(a.c[i], b.c[i], adj_a.c[i], adj_b.c[i], adj_result.c[i]);
}

// Returns a number and leaves zero in its place, so that only one of several threads gets it.
template <typename T> WL_INLINE T take(T& number)
{
    T taken = number;
#if defined(__CUDA_ARCH__)
    if (__isGlobal(&number)) {
        // Adding the negative would do for one thread. Two would both succeed.
        if constexpr (alignof(T) % 8 == 0) {
            for (int i = 0; i < sizeof(T) / 8; ++i)
                reinterpret_cast<unsigned long long*>(&taken)[i]
                    = atomicExch(reinterpret_cast<unsigned long long*>(&number) + i, 0ull);
        } else if constexpr (alignof(T) % 4 == 0) {
            for (int i = 0; i < sizeof(T) / 4; ++i)
                reinterpret_cast<unsigned*>(&taken)[i] = atomicExch(reinterpret_cast<unsigned*>(&number) + i, 0u);
        } else {
            for (int i = 0; i < sizeof(T) / 2; ++i) {
                unsigned short& word = reinterpret_cast<unsigned short*>(&taken)[i];
                word = atomicCAS(reinterpret_cast<unsigned short*>(&number) + i, word, static_cast<unsigned short>(0));
            }
        }
        return taken;
    }
#endif
    number = T {};
    return taken;
}

struct Whole {
    template <typename T> CUDA_CALLABLE T& operator()(T& element) const { return element; }
};

// The adjoint of a store to a part of an element. Warp's reads the gradient and then clears it, so on a GPU each of
// several threads that stored there could get all of it.
template <typename T, typename Value, typename Part, typename... Indices>
WL_INLINE void undo_store(
    const wp::array_t<T>& array, const wp::array_t<T>& adj_array, Value& adj_value, Part part, Indices... indices)
{
    if (adj_array.data || !array.grad || (array.flags & wp::ARRAY_FLAG_RETAIN_GRAD))
        wp::adj_array_store_slot(array, adj_array, adj_value, part, indices...);
    else
        adj_value += take(part(wp::index_grad(array, indices...)));
}

// The adjoint of an atomic minimum or maximum. Warp's gives each of several tied values the whole gradient.
template <typename Scalar, typename T> WL_INLINE void claim(const T& winner, const T& value, T* gradient, T& adj_value)
{
    for (unsigned i = 0; i < sizeof(T) / sizeof(Scalar); ++i)
        if (reinterpret_cast<const Scalar*>(&value)[i] == reinterpret_cast<const Scalar*>(&winner)[i])
            reinterpret_cast<Scalar*>(&adj_value)[i] += take(reinterpret_cast<Scalar*>(gradient)[i]);
}

}  // namespace wl

#endif
